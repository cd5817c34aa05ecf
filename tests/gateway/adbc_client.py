"""Drives the gateway with Python's ADBC driver. Arguments: the gateway's address, and a token."""

import datetime
import json
import sys
from decimal import Decimal
from typing import Any

import pyarrow as pa
from adbc_driver_flightsql import dbapi

ADDRESS, TOKEN = sys.argv[1:]
SESSION_OPTION = "adbc.flight.sql.session.option."
NUMBER = 7312905518224617
DAY = datetime.date(2001, 2, 3)
LOOK_UP = "SELECT zq9x_note, zq9x_pay FROM zq9x_staff WHERE zq9x_name = ? AND zq9x_id <= ?"


def connect(**options: str) -> Any:
    return dbapi.connect(ADDRESS, db_kwargs=options, autocommit=True)


def table_of(cursor: Any, sql: str, *parameters: object) -> Any:
    cursor.execute(sql, parameters or None)
    return cursor.fetch_arrow_table()


def rows_of(cursor: Any, sql: str, *parameters: object) -> list[tuple[Any, ...]]:
    return [tuple(row.values()) for row in table_of(cursor, sql, *parameters).to_pylist()]


def uses_host(cursor: Any) -> bool:
    metadata = table_of(cursor, LOOK_UP, "zq9x one", NUMBER).schema.metadata
    receipt = json.loads(metadata[b"veilql.receipt"])
    assert (receipt["enclave"], receipt["integrity"]) == ("emulated", "host-trusted"), receipt
    return bool(receipt["host_operators"])


def refusal_of(action: Any) -> str:
    try:
        action()
    except dbapi.Error as error:
        return str(error)
    raise AssertionError("it was not refused")


def check_writes(cursor: Any) -> None:
    cursor.execute(
        """CREATE TABLE zq9x_staff (zq9x_name TEXT NOT NULL ENCRYPTED WITH DET,
        zq9x_id BIGINT ENCRYPTED WITH OPE, zq9x_note TEXT, zq9x_pay DECIMAL(12,2), zq9x_day DATE,
        zq9x_site TEXT PLAIN) WITH (compression = false)"""
    )
    first = ("zq9x one", NUMBER, "zq9x né'e", Decimal("10.25"), DAY, "in the open")
    others = [(f"zq9x {n}", n, None, Decimal(n), None, None) for n in range(200)]
    cursor.executemany("INSERT INTO zq9x_staff VALUES (?, ?, ?, ?, ?, ?)", [first, *others])
    assert cursor.rowcount == 201

    more = pa.table({"zq9x_id": [-1, -2], "zq9x_name": ["zq9x two", "zq9x two"]})
    assert cursor.adbc_ingest("zq9x_staff", more, mode="append") == 2
    assert cursor.adbc_ingest("zq9x_new", more, mode="create") == 2
    assert "exists already" in refusal_of(lambda: cursor.adbc_ingest("zq9x_new", more))
    assert "no table" in refusal_of(lambda: cursor.adbc_ingest("absent", more, mode="append"))
    totals = "SELECT count(*), sum(zq9x_pay) FROM zq9x_staff"
    assert rows_of(cursor, totals) == [(203, Decimal("19910.25"))]


def check_queries(cursor: Any) -> None:
    assert rows_of(cursor, LOOK_UP, "zq9x one", NUMBER) == [("zq9x né'e", Decimal("10.25"))]
    assert rows_of(cursor, LOOK_UP, "' OR ''='", NUMBER) == []
    # A parameter keeps its own type, and is not rounded to the column's.
    below = "SELECT count(*) FROM zq9x_staff WHERE zq9x_id >= 0 AND zq9x_id < $1"
    assert rows_of(cursor, below, 2.5) == [(3,)]
    assert rows_of(cursor, below, None) == [(0,)]
    assert rows_of(cursor, "SELECT zq9x_id FROM zq9x_new ORDER BY 1 LIMIT ?", 1) == [(-2,)]
    assert "No field named" in refusal_of(lambda: cursor.execute("SELECT absent FROM zq9x_new"))

    for sql in [
        "SELECT * FROM zq9x_staff",
        "SELECT * FROM zq9x_staff WHERE zq9x_id < -5",
        "SELECT zq9x_name, count(*), avg(zq9x_pay), array_agg(zq9x_note) FROM zq9x_staff GROUP BY 1",
        "SELECT zq9x_id FROM zq9x_new UNION ALL SELECT 0.5",
        "SELECT named_struct('a', zq9x_name), map([zq9x_name], [1]), NULL FROM zq9x_new",
        "DESCRIBE zq9x_staff",
        "EXPLAIN SELECT 1",
    ]:
        advertised, streamed = cursor.adbc_execute_schema(sql), table_of(cursor, sql).schema
        assert advertised.equals(streamed), (advertised, streamed)
    types = table_of(cursor, LOOK_UP, "", 0).schema.types
    assert types == [pa.string(), pa.decimal128(12, 2)], types


def check_parameters_as_constants(cursor: Any) -> None:
    cursor.execute("CREATE TABLE zq9x_floats (x DOUBLE ENCRYPTED WITH OPE)")
    floats = [(1e-20,), (0.0,), (0.1 + 0.2,), (float("nan"),)]
    cursor.executemany("INSERT INTO zq9x_floats VALUES (?)", floats)
    equal = "SELECT count(*) FROM zq9x_floats WHERE x = ?"
    for value, count in [(Decimal("0.0"), 1), (Decimal("0.3"), 0), (-0.0, 1), (0.1 + 0.2, 1)]:
        assert rows_of(cursor, equal, value) == [(count,)], value

    named = "SELECT ?, 1 + ?"
    assert table_of(cursor, named, 1, 2).schema.names == cursor.adbc_execute_schema(named).names
    assert rows_of(cursor, "SELECT ?", {'a"b': 1}) == [({'a"b': 1},)]
    assert rows_of(cursor, "SELECT CAST(? AS INT), sum(?)", 2.75, 5) == [(3, 5)]
    nested = "SELECT (SELECT count(*) FROM zq9x_floats WHERE x IN ($1, $2)) + $3"
    assert rows_of(cursor, nested, 0, 1e-20, 10) == [(12,)]


def check_catalog(connection: Any) -> None:
    assert connection.adbc_get_info()["vendor_name"] == "VeilQL"
    assert connection.adbc_get_table_types() == ["TABLE", "VIEW"]
    schema = connection.adbc_get_table_schema("zq9x_staff")
    assert [field.nullable for field in schema][:2] == [False, True]
    [catalog] = connection.adbc_get_objects().read_all().to_pylist()
    [public] = catalog["catalog_db_schemas"]
    tables = {table["table_name"]: table for table in public["db_schema_tables"]}
    assert len(tables["zq9x_new"]["table_columns"]) == 2


def check_settings(cursor: Any) -> None:
    with connect(username="any", password=TOKEN) as other, other.cursor() as second:
        for session in (cursor, second):
            session.execute("SET veilql.host_filters = 'always'")
        cursor.execute("SET veilql.integrity = 'strict'")
        assert (uses_host(cursor), uses_host(second)) == (False, True)
        cursor.execute("SET veilql.integrity = 'default'")
        second.executescript("SET veilql.integrity = 'strict'")
        assert (uses_host(cursor), uses_host(second)) == (True, False)


def check_transactions(cursor: Any) -> None:
    count = "SELECT count(*) FROM zq9x_kept"
    cursor.execute("CREATE TABLE zq9x_kept (id BIGINT PRIMARY KEY)")
    login = {"username": "any", "password": TOKEN}
    with dbapi.connect(ADDRESS, db_kwargs=login) as other, other.cursor() as second:
        for end, kept in ((other.rollback, 0), (other.commit, 3)):
            second.executemany("INSERT INTO zq9x_kept VALUES (?)", [(1,), (2,)])
            second.adbc_ingest("zq9x_kept", pa.table({"id": [3]}), mode="append")
            assert (rows_of(second, count), rows_of(cursor, count)) == ([(3,)], [(0,)])
            end()
            assert rows_of(cursor, count) == [(kept,)]
        second.execute("DELETE FROM zq9x_kept")
    assert rows_of(cursor, count) == [(3,)]


def check_one_commit(cursor: Any) -> None:
    def snapshot() -> int:
        receipt = table_of(cursor, "SELECT 1").schema.metadata[b"veilql.receipt"]
        return int(json.loads(receipt)["snapshot"])

    before, batches = snapshot(), pa.table({"v": range(30)}).to_reader(7)
    assert cursor.adbc_ingest("zq9x_kept", batches, mode="replace") == 30
    cursor.executemany("INSERT INTO zq9x_kept VALUES (?)", [(number,) for number in range(300)])
    assert rows_of(cursor, "SELECT count(v) FROM zq9x_kept") == [(330,)]
    assert snapshot() == before + 2


def check_session_options(connection: Any, cursor: Any) -> None:
    def choose(name: str, value: str) -> None:
        connection.adbc_connection.set_options(**{SESSION_OPTION + name: value})

    choose("veilql.integrity", "strict")
    assert not uses_host(cursor)
    assert connection.adbc_connection.get_option(SESSION_OPTION + "veilql.integrity") == "strict"
    assert "invalid value" in refusal_of(lambda: choose("veilql.integrity", "'; --"))
    assert "invalid name" in refusal_of(lambda: choose("absent", "1"))
    choose("veilql.integrity", "default")
    assert (connection.adbc_current_catalog, uses_host(cursor)) == ("datafusion", True)


def main() -> None:
    assert "token is wrong" in refusal_of(lambda: connect(username="any", password="wrong"))
    header = {"adbc.flight.sql.authorization_header": f"Bearer {TOKEN}"}
    with connect(**header) as connection, connection.cursor() as cursor:
        check_writes(cursor)
        check_queries(cursor)
        check_parameters_as_constants(cursor)
        check_catalog(connection)
        check_settings(cursor)
        check_transactions(cursor)
        check_one_commit(cursor)
        check_session_options(connection, cursor)
    print("ADBC passed")


main()
