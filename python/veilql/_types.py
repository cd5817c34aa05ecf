"""DB-API 2.0's names for types, and Python's values as Arrow's."""

import datetime
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from ._errors import DataError, ProgrammingError

Parameters = Sequence[Any] | Mapping[str, Any]

Binary = bytes
Date = datetime.date
Time = datetime.time
Timestamp = datetime.datetime
DateFromTicks = datetime.date.fromtimestamp
TimestampFromTicks = datetime.datetime.fromtimestamp


def TimeFromTicks(ticks: float) -> datetime.time:
    return TimestampFromTicks(ticks).time()


class _Kind:
    """Equal to each Arrow type of one kind."""

    def __init__(self, *tests: Callable[[pa.DataType], bool]) -> None:
        self._tests = tests

    def __eq__(self, other: object) -> bool:
        return isinstance(other, pa.DataType) and any(test(other) for test in self._tests)

    __hash__ = object.__hash__


STRING = _Kind(pa.types.is_string, pa.types.is_large_string, pa.types.is_string_view)
BINARY = _Kind(pa.types.is_binary, pa.types.is_large_binary, pa.types.is_binary_view)
NUMBER = _Kind(pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
DATETIME = _Kind(pa.types.is_temporal)
ROWID = _Kind()


def parameter_batch(sets: Iterable[Parameters]) -> tuple[pa.RecordBatch | None, bool]:
    """A row for each set of values, and whether they go by name."""
    rows = list(sets)
    if any(isinstance(row, str | bytes) for row in rows):
        raise ProgrammingError("parameters are a list or a dict: write [value]")
    named: list[Mapping[Any, Any]] = [
        row if isinstance(row, Mapping) else dict(enumerate(row)) for row in rows
    ]
    if any(row.keys() != named[0].keys() for row in named):
        raise ProgrammingError("every set of parameters must have the same number or names")
    if not named[0]:
        return None, False
    try:
        columns = {str(name): [row[name] for row in named] for name in named[0]}
        return pa.record_batch(columns), isinstance(rows[0], Mapping)
    except (pa.ArrowException, OverflowError) as error:
        raise DataError(f"a parameter has no SQL type: {error}") from error
