"""Puts statements to DuckDB and to a PostgreSQL server of its own, until its input ends.

A line of input is a JSON array of one statement as each engine spells it. A line of output has
their two answers: an array of rows, or the text of an error. A write's one row is its count.
`value.rs` reads the values.
"""

import json
import signal
import struct
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any

import duckdb
import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import Loader
from psycopg.pq import Format

Answer = list[list[object]] | str

DAY = 86_400 * 10**9
NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
POSTGRES_EPOCH = 10_957 * DAY
LOSSY_IN_PYTHON = ["float4", "interval", "json", "time", "date", "timestamp", "timestamptz"]


def tagged(kind: str, value: object) -> dict[str, str]:
    return {kind: str(value)}


def interval(months: int, days: int, nanoseconds: int) -> dict[str, str]:
    return tagged("interval", f"{months} {days * DAY + nanoseconds}")


def of_python(value: object) -> object:
    match value:
        case None | bool() | str() | dict():
            return value
        case int():
            return tagged("exact", value)
        case Decimal() if value.is_finite():
            return tagged("exact", f"{value:f}")
        case float() | Decimal():
            return tagged("double", value)
        case bytes():
            return tagged("bytes", value.hex())
        case list() | tuple():
            return [of_python(item) for item in value]
    return str(value)


def of_arrow(scalar: Any) -> object:
    """Times are read as numbers, since Python's own end at the year 9999 and have no months."""
    if not scalar.is_valid:
        return None
    match type(scalar).__name__.removesuffix("Scalar"):
        case "Float":
            return tagged("real", scalar.as_py())
        case "Date32":
            return tagged("instant", scalar.value * DAY)
        case "Timestamp":
            return tagged("instant", scalar.value * NANOSECONDS[scalar.type.unit])
        case "Time64":
            return tagged("time", scalar.value * NANOSECONDS[scalar.type.unit])
        case "MonthDayNanoInterval":
            return interval(*scalar.as_py())
        case "List" | "FixedSizeList" | "Map":
            return [of_arrow(item) for item in scalar.values]
        case "Struct":
            return [of_arrow(scalar[index]) for index in range(len(scalar))]
    return of_python(scalar.as_py())


def of_postgres(kind: str, data: Buffer) -> object:
    """Reads the binary form of a type of which Python's would lose something."""
    if kind == "json":
        return bytes(data).decode()
    if kind == "float4":
        return tagged("real", *struct.unpack("!f", data))
    if kind == "interval":
        microseconds, days, months = struct.unpack("!qii", data)
        return interval(months, days, microseconds * 1000)
    number = int.from_bytes(data, signed=True)
    if kind == "time":
        return tagged("time", number * 1000)
    return tagged("instant", POSTGRES_EPOCH + number * (DAY if kind == "date" else 1000))


def loader(kind: str) -> type[Loader]:
    class Lossless(Loader):
        format = Format.BINARY

        def load(self, data: Buffer) -> object:
            return of_postgres(kind, data)

    return Lossless


def connect(server: subprocess.Popen[bytes], folder: str) -> psycopg.Connection | None:
    while server.poll() is None:
        try:
            return psycopg.connect(
                host=folder, port=5432, user="postgres", autocommit=True, prepare_threshold=None
            )
        except psycopg.OperationalError:
            time.sleep(0.05)
    return None


@contextmanager
def postgres() -> Iterator[psycopg.Connection]:
    script = Path(__file__).parents[2] / "scripts/postgres"
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as log:
        server = subprocess.Popen(
            [script, folder], stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
        try:
            connection = connect(server, folder)
            if connection is None:
                log.seek(0)
                sys.exit(f"PostgreSQL did not start:\n{log.read().decode()}")
            for kind in LOSSY_IN_PYTHON:
                connection.adapters.register_loader(kind, loader(kind))
            with connection:
                yield connection
        finally:
            server.send_signal(signal.SIGQUIT)
            server.wait()


def ask_duckdb(database: duckdb.DuckDBPyConnection, statement: str) -> Answer:
    try:
        table = database.execute(statement).to_arrow_table()
    except (duckdb.Error, OSError) as error:
        return str(error).partition("\n")[0]
    assert table is not None
    return [[of_arrow(cell) for cell in row] for row in zip(*table.columns, strict=True)]


def ask_postgres(connection: psycopg.Connection, statement: str) -> Answer:
    try:
        cursor = connection.execute(statement.encode(), binary=True)
    except psycopg.Error as error:
        if connection.broken:
            raise
        return str(error).partition("\n")[0]
    rows = cursor.fetchall() if cursor.description else [(cursor.rowcount,)]
    return [[of_python(cell) for cell in row] for row in rows]


def main() -> None:
    # The relational API, which this warning recommends, takes twice as long for a few rows.
    warnings.filterwarnings("ignore", "Arrow output on a DB-API result")
    database = duckdb.connect(
        config={
            "threads": 1,
            "autoinstall_known_extensions": False,
            # A bug of DuckDB's own then costs one answer, and not the tables.
            "disable_database_invalidation": True,
        }
    )
    with postgres() as connection:
        for line in sys.stdin.buffer:
            for_duckdb, for_postgres = json.loads(line)
            answers = [ask_duckdb(database, for_duckdb), ask_postgres(connection, for_postgres)]
            print(json.dumps(answers), flush=True)


if __name__ == "__main__":
    main()
