"""Runs each statement on standard input in DuckDB, and prints its seconds."""

import json
import sys
import time

import duckdb


def main() -> None:
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    database.execute("SET enable_progress_bar = false")
    print(duckdb.__version__, flush=True)
    for line in sys.stdin:
        statement = json.loads(line)
        start = time.perf_counter()
        database.execute(statement).fetchall()
        print(time.perf_counter() - start, flush=True)


if __name__ == "__main__":
    main()
