"""Opening a database, and running statements and loads on it."""

import contextlib
import os
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, Self

import pyarrow as pa

from . import _native, joint
from ._credentials import with_passphrase
from ._cursor import Cursor
from ._errors import InterfaceError, Warning
from ._result import Result
from ._types import Parameters, parameter_batch

Path = str | os.PathLike[str]
Names = str | Sequence[str]


def connect(location: Path, *, create: bool = False, **options: Any) -> "Connection":
    """Opens a folder, s3://BUCKET/PREFIX, or a host's grpc:// or grpc+tls:// address.

    With create, it makes an empty database there, and adds its key to your keyring. Keys are found
    as the command finds them, and at a terminal or in a notebook the passphrase is asked for.

    The options are passphrase, key_command, keyring, state, author, token, tls_ca, policy, threads,
    grant, joint_token, enclave, enclave_image, enclave_runner, sgx_policy, danger_trust_emulated and
    danger_plain_token.
    """
    database = _native.Database(location, create, with_passphrase(options, twice=create))
    if database.trusted_on_first_use():
        first_use = "no pin for this database yet, so its present state is trusted"
        warnings.warn(f"{first_use}; a rollback is caught from now on", Warning, stacklevel=2)
    return Connection(database)


class Connection:
    """One session on a database. Outside a transaction, sql and load commit at once."""

    def __init__(self, database: _native.Database) -> None:
        self._open: _native.Database | None = database

    def sql(self, statement: str, parameters: Parameters | None = None) -> Result:
        """Runs a statement, with a list of values for its ?, or a dict for its $names.

        With no parameters it may be several, and gives the result of the last.
        """
        if parameters is not None:
            return self._run(statement, [parameters])
        *earlier, last = _native.statements(statement) or [statement]
        for each in earlier:
            self._run(each, [()])
        return self._run(last, [()])

    def load(
        self,
        table: str,
        source: object,
        *,
        protect: str | Mapping[str, str] | None = None,
        cluster_by: Names = (),
        mode: Literal["append", "replace", "upsert"] = "append",
        key: Names = (),
        **options: Any,
    ) -> Result:
        """Loads a pandas or Polars frame, Arrow data, a path or a list of paths, all or nothing.

        A new table's columns are SEALED, but for those in protect, such as "member=DET,age=OPE".
        The other options are the flags of `veilql load`, such as sheet, batch_id and dry_run, and
        temporary.
        """
        options |= {
            "protect": _protections(protect or {}),
            "cluster_by": _names(cluster_by),
            "mode": mode,
            "key": _names(key),
        }
        paths: list[Any] = [*source] if isinstance(source, list | tuple) else [source]
        if all(isinstance(path, str | os.PathLike) for path in paths):
            return _reported(self._database.load_files(table, paths, options))
        return _reported(self._database.load_stream(table, _stream(source), options))

    def grant(self, reader: str, columns: str | None = None) -> joint.Grant:
        """Lets the reader with this public key query columns, such as "visits(day, dx)"."""
        return joint.Grant(self._database.grant(reader, columns))

    def readers(self) -> dict[str, str]:
        """The columns of each reader, by its public key."""
        return dict(self._database.readers())

    def revoke(self, reader: str) -> None:
        """Rotates every key. That ends all grants, so each other reader needs a new one."""
        self._database.revoke(reader)

    def source(self, name: str, columns: str, owner: joint.Identity) -> joint.Source:
        """Offers columns, as they are now, to whoever proposes an agreement."""
        return joint.Source(self._database.source(name, columns, owner._keys))

    def review(self, agreement: joint.Agreement, owner: joint.Identity) -> joint.Review:
        """Checks an agreement against this database. The review's approve then signs it."""
        return joint.Review(self._database.review(agreement.text, owner._keys))

    def sign(
        self, query: str, signer: joint.Identity, parameters: joint.Values | None = None
    ) -> joint.SignedResult:
        """Runs a query on the newest commit, and signs that it gave these rows."""
        values = joint.as_texts(parameters)
        return joint.SignedResult(*self._database.sign(query, values, signer._keys))

    @contextlib.contextmanager
    def transaction(self) -> Iterator["Connection"]:
        """Commits all that the block does, or on an exception none of it."""
        self.sql("BEGIN")
        try:
            yield self
        except BaseException:
            self.rollback()
            raise
        self.commit()

    @property
    def in_transaction(self) -> bool:
        return self._database.is_in_transaction()

    def commit(self) -> Result | None:
        """Ends the open transaction, if there is one, and gives its receipt."""
        return self.sql("COMMIT") if self.in_transaction else None

    def rollback(self) -> None:
        if self.in_transaction:
            self.sql("ROLLBACK")

    def cursor(self) -> Cursor:
        if self._open is None:
            raise InterfaceError("the connection is closed")
        return Cursor(self._run_for_cursor)

    def session(self) -> "Connection":
        """Another connection, with its own settings and transactions, that shares the cache."""
        return Connection(self._database.session())

    def cancel(self) -> None:
        """Stops what other threads are running on this connection."""
        self._database.cancel()

    def close(self) -> None:
        """Rolls back any open transaction."""
        if self._open is not None and self._open.is_in_transaction():
            warnings.warn("the open transaction is rolled back", Warning, stacklevel=2)
        self._open = None

    def __del__(self) -> None:
        self.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        """Commits any open transaction, unless the block failed, and closes."""
        with contextlib.closing(self):
            if self._open is not None:
                (self.rollback if failure else self.commit)()

    @property
    def _database(self) -> _native.Database:
        if self._open is None:
            raise InterfaceError("the connection is closed")
        return self._open

    def _run(self, statement: str, sets: list[Parameters]) -> Result:
        return _reported(self._database.sql(statement, *parameter_batch(sets)))

    def _run_for_cursor(self, statement: str, sets: list[Parameters]) -> Result:
        if not self.in_transaction and self._database.is_write(statement):
            self.sql("BEGIN")
        return self._run(statement, sets)


def _reported(answer: _native.Answer) -> Result:
    result = Result(answer)
    for notice in result.notices:
        if notice.startswith("warning: "):
            warnings.warn(notice.removeprefix("warning: "), Warning, stacklevel=3)
    return result


def _stream(source: Any) -> pa.RecordBatchReader:
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(source, pandas.DataFrame):
        # An index with a name is data, and one without only numbers the rows.
        is_data = any(name is not None for name in source.index.names)
        source = pa.Table.from_pandas(source.reset_index(drop=not is_data), preserve_index=False)
    if not hasattr(source, "__arrow_c_stream__"):
        raise TypeError(f"load takes a frame, Arrow data or paths, and not {type(source).__name__}")
    return pa.RecordBatchReader.from_stream(source)


def _names(names: Names) -> list[str]:
    return [name.strip() for name in names.split(",")] if isinstance(names, str) else list(names)


def _protections(protect: str | Mapping[str, str]) -> list[tuple[str, str]]:
    if not isinstance(protect, str):
        return list(protect.items())
    pairs = [item.rpartition("=") for item in _names(protect)]
    if not all(column for column, _, _ in pairs):
        raise ValueError("write protect as COLUMN=PROTECTION, such as 'age=OPE'")
    return [(column.strip(), protection) for column, _, protection in pairs]
