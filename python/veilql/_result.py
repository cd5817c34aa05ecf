"""What a statement gives."""

import contextlib
import html
import itertools
import json
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from . import _native

if TYPE_CHECKING:
    import pandas
    import polars

SHOWN_ROWS = 20
SHOWN_CHARACTERS = 80


class Receipt(Mapping[str, Any]):
    """How an answer came about. Its fields are both keys and attributes."""

    integrity: str
    enclave: str
    snapshot: int

    def __init__(self, fields: str, line: str) -> None:
        self._fields: dict[str, Any] = json.loads(fields)
        self._line = line
        vars(self).update(self._fields)

    def __getitem__(self, name: str) -> Any:
        return self._fields[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __repr__(self) -> str:
        return self._line


class Result:
    """Rows that have been verified, and can be read any number of times, with their receipt."""

    def __init__(self, answer: _native.Answer) -> None:
        self._answer = answer
        self.receipt = Receipt(*answer.receipt())
        #: None for a statement that returns no rows.
        self.num_rows = answer.num_rows()
        #: How many rows were added, changed or deleted.
        self.rows_written = answer.rows_written()
        #: What was assumed on your behalf.
        self.notices = answer.notices()

    @property
    def schema(self) -> pa.Schema:
        return self.batches().schema

    def batches(self) -> pa.RecordBatchReader:
        """One batch at a time, for a result that does not fit in memory."""
        return self._answer.reader()

    def arrow(self) -> pa.Table:
        return self.batches().read_all()

    def df(self, **options: Any) -> "pandas.DataFrame":
        """Options go to pyarrow's to_pandas. Integers with a NULL stay exact, in nullable types."""
        import pandas

        table = self.arrow()
        table = pa.Table.from_arrays([*map(_narrowed, table.columns)], table.column_names)
        gappy = {c.type for c in table.columns if c.null_count and pa.types.is_integer(c.type)}
        names = {kind: str(kind).replace("uint", "UInt").replace("int", "Int") for kind in gappy}
        nullable = {kind: pandas.api.types.pandas_dtype(name) for kind, name in names.items()}
        frame: pandas.DataFrame = table.to_pandas(**{"types_mapper": nullable.get, **options})
        return frame

    def pl(self) -> "polars.DataFrame":
        import polars

        return polars.DataFrame(self.arrow())

    def fetchall(self) -> list[tuple[Any, ...]]:
        return list(self)

    def fetchone(self) -> tuple[Any, ...] | None:
        """The first row."""
        return next(iter(self), None)

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        for batch in self.batches():
            yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.batches().__arrow_c_stream__(requested_schema)

    def __repr__(self) -> str:
        table = self._shown()
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        rows = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)
        return "\n".join([*rows, *self._footer()])

    def _repr_html_(self) -> str:
        def row(tag: str, cells: list[str]) -> str:
            return f"<tr>{''.join(f'<{tag}>{html.escape(it)}</{tag}>' for it in cells)}</tr>"

        rows = [row("td" if at else "th", cells) for at, cells in enumerate(self._shown())]
        lines = "<br>".join(map(html.escape, self._footer()))
        # The classes keep a notebook from typesetting text between dollar signs.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><table>{"".join(rows)}</table>'
            f"<small>{lines}</small></div>"
        )

    def _shown(self) -> list[list[str]]:
        """The header and the first rows."""
        if self.num_rows is None:
            return []
        firsts = (batch.slice(0, SHOWN_ROWS).columns for batch in self.batches())
        rows = (row for columns in firsts for row in zip(*columns, strict=True))
        cells = [[_cell(value) for value in row] for row in itertools.islice(rows, SHOWN_ROWS)]
        return [[_printable(name) for name in self.schema.names], *cells]

    def _footer(self) -> list[str]:
        lines = [_printable(notice) for notice in self.notices]
        if self.num_rows is not None and self.num_rows > SHOWN_ROWS:
            lines.append(f"the first {SHOWN_ROWS} of {self.num_rows} rows")
        if self.rows_written is not None:
            lines.append(f"rows written: {self.rows_written}")
        return [*lines, f"receipt: {self.receipt!r}"]


def _narrowed(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A sum of integers is a decimal with no places, which pandas would hold as objects."""
    if pa.types.is_decimal(column.type) and column.type.scale == 0:
        with contextlib.suppress(pa.ArrowInvalid):
            return column.cast(pa.int64())
    return column


def _cell(value: pa.Scalar) -> str:
    text = _printable(str(value)) if value.is_valid else "NULL"
    return text if len(text) <= SHOWN_CHARACTERS else text[: SHOWN_CHARACTERS - 1] + "…"


def _printable(text: str) -> str:
    """With an escape for each character that would drive a terminal, or reorder text."""
    return "".join(it if it.isprintable() else ascii(it)[1:-1] for it in text)
