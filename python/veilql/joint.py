"""What involves another party: identities, grants, agreements and signed receipts.

An owner's calls are those of a connection: grant, revoke, source, review and sign.
"""

import dataclasses
import datetime
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Self

import pyarrow as pa

from . import _native
from ._credentials import with_passphrase
from ._result import Result

Path = str | os.PathLike[str]
Values = Mapping[str, object]


class Identity:
    """Your keyring's key pair, which is made if there is none. It takes the options of connect."""

    def __init__(self, **options: Any) -> None:
        is_new = not _native.Identity.exists(options)
        self._keys = _native.Identity(with_passphrase(options, twice=is_new))
        #: To give to other parties.
        self.public_key = self._keys.public_key()

    def __repr__(self) -> str:
        return f"Identity({self.public_key})"


@dataclasses.dataclass(frozen=True)
class Document:
    """What one party sends another. The command reads and writes the same files."""

    text: str = dataclasses.field(repr=False)

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls(_native.document(cls.__name__, path, None))

    def write(self, path: Path) -> None:
        _native.document(type(self).__name__, path, self.text)

    def __str__(self) -> str:
        return self.text


class Grant(Document):
    """Some columns' keys, sealed to one reader, who gives its file to connect as grant."""


class Source(Document):
    """Some columns of one owner's database, at one commit. It has no key and no value."""


class Agreement(Document):
    """The terms of one statement over the tables of one or more owners."""


class Approval(Document):
    """An owner's signature of an agreement, with its columns' keys sealed to one enclave."""


@dataclasses.dataclass(frozen=True)
class Checked:
    """What a receipt has shown."""

    text: str
    sql: str
    pins: list[str]
    rows: pa.Table

    def __repr__(self) -> str:
        return self.text


class SignedReceipt(Document):
    """That some SQL, on some pins, gave some rows. It has those in the clear."""

    def verify(self, owners: str | Iterable[str], **options: Any) -> Checked:
        """Checks it by the public keys of the owners that it rests on, and no secret."""
        text, sql, pins, rows = _native.verify_receipt(self.text, _listed(owners), options)
        return Checked(text, sql, pins, rows.read_all())


class SignedResult(Result):
    """A result with a receipt that others can check."""

    def __init__(self, answer: _native.Answer, receipt: str) -> None:
        super().__init__(answer)
        self.signed_receipt = SignedReceipt(receipt)


class Review:
    """What an agreement asks of one owner. Print it before you approve."""

    def __init__(self, review: _native.Review) -> None:
        self._review = review
        self.columns_read = review.columns_read()
        self.warnings = review.warnings()

    def approve(self, *, danger_trust_emulated: bool = False) -> Approval:
        """Attests the enclave, seals the keys to it, and signs. That cannot be taken back."""
        return Approval(self._review.approve(danger_trust_emulated))

    def __repr__(self) -> str:
        return self._review.text()


class Query:
    """An agreement with its approvals, which a recipient can run any number of times.

    The options are those of connect, with joint_token and stores.
    """

    def __init__(
        self,
        agreement: Agreement,
        approvals: Iterable[Approval],
        identity: Identity,
        **options: Any,
    ) -> None:
        texts = [approval.text for approval in approvals]
        self._query = _native.Query(agreement.text, texts, identity._keys, options)

    def run(self, parameters: Values | None = None) -> SignedResult:
        return SignedResult(*self._query.run(as_texts(parameters)))


def propose(
    sql: str,
    sources: Iterable[Source],
    to: str | Iterable[str],
    *,
    min_group: int | None = None,
    subject: str | Iterable[str] = (),
    types: Mapping[str, str] | None = None,
    allow: Mapping[str, Sequence[object]] | None = None,
    max_rows: int | None = None,
    expires: datetime.datetime | datetime.timedelta | None = None,
    enclave: Literal["sgx", "emulated"] = "sgx",
    host: str | None = None,
    threads: int | None = None,
    memory_mib: int | None = None,
    allow_spills: bool = False,
) -> Agreement:
    """Plans the SQL, and writes an agreement. The terms are the flags of `veilql joint propose`."""
    if isinstance(expires, datetime.timedelta):
        expires = datetime.datetime.now(datetime.UTC) + expires
    if any(isinstance(values, str) or not values for values in (allow or {}).values()):
        raise ValueError("allow takes a list of one value or more for each parameter")
    terms: dict[str, object] = {
        "sources": [source.text for source in sources],
        "to": _listed(to),
        "min_group": min_group,
        "subject": _listed(subject),
        "types": list((types or {}).items()),
        "allow": [(name, str(it)) for name, values in (allow or {}).items() for it in values],
        "max_rows": max_rows,
        "expires": expires and expires.astimezone(datetime.UTC),
        "enclave": enclave,
        "host": host,
        "threads": threads,
        "memory_mib": memory_mib,
        "allow_spills": allow_spills,
    }
    return Agreement(_native.propose(sql, terms))


def run(
    agreement: Agreement,
    approvals: Iterable[Approval],
    identity: Identity,
    parameters: Values | None = None,
    **options: Any,
) -> SignedResult:
    """Runs a Query once."""
    return Query(agreement, approvals, identity, **options).run(parameters)


def as_texts(parameters: Values | None) -> list[tuple[str, str]]:
    """A receipt has its parameters as text."""
    if any(value is None for value in (parameters or {}).values()):
        raise ValueError("a signed query's parameter cannot be None")
    return [(name, str(value)) for name, value in (parameters or {}).items()]


def _listed(texts: str | Iterable[str]) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts)
