"""DB-API 2.0's cursor."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

import pyarrow as pa

from ._errors import InterfaceError
from ._result import Result
from ._types import Parameters

Row = tuple[Any, ...]
Column = tuple[str, pa.DataType, None, None, int | None, int | None, bool]


class Cursor:
    """A write through a cursor begins a transaction, which the connection's commit ends."""

    arraysize = 1

    def __init__(self, run: Callable[[str, list[Parameters]], Result]) -> None:
        self._run = run
        self._is_closed = False
        self._rows: Iterator[Row] | None = None
        #: That of the last statement, with its receipt.
        self.result: Result | None = None

    @property
    def description(self) -> list[Column] | None:
        if self.result is None or self.result.num_rows is None:
            return None
        return [_described(field) for field in self.result.schema]

    @property
    def rowcount(self) -> int:
        counts = (self.result.rows_written, self.result.num_rows) if self.result else ()
        return next((count for count in counts if count is not None), -1)

    def execute(self, statement: str, parameters: Parameters | None = None) -> "Cursor":
        return self.executemany(statement, [() if parameters is None else parameters])

    def executemany(self, statement: str, sets: Iterable[Parameters]) -> "Cursor":
        if self._is_closed:
            raise InterfaceError("the cursor is closed")
        self.result = self._rows = None
        if given := list(sets):
            self.result = self._run(statement, given)
            self._rows = None if self.result.num_rows is None else iter(self.result)
        return self

    def fetchone(self) -> Row | None:
        return next(iter(self), None)

    def fetchmany(self, size: int | None = None) -> list[Row]:
        return list(itertools.islice(self, self.arraysize if size is None else size))

    def fetchall(self) -> list[Row]:
        return list(self)

    def setinputsizes(self, sizes: object) -> None:
        """DB-API asks for this, and lets it do nothing."""

    def setoutputsize(self, size: int, column: int | None = None) -> None:
        """DB-API asks for this, and lets it do nothing."""

    def close(self) -> None:
        self._is_closed = True
        self.result = self._rows = None

    def __iter__(self) -> Iterator[Row]:
        if self._rows is None:
            raise InterfaceError("there are no rows to fetch: run a query first")
        return self._rows

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()


def _described(field: pa.Field) -> Column:
    digits, scale = (getattr(field.type, name, None) for name in ("precision", "scale"))
    return (field.name, field.type, None, None, digits, scale, field.nullable)
