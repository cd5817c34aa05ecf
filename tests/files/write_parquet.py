"""Writes Parquet files as other programs do, into the folder that is given."""

import base64
import os
import sys
from datetime import datetime

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pyarrow.parquet.encryption as pe

os.chdir(sys.argv[1])


def int96(name: str, store_schema: bool = False, **columns: object) -> None:
    table = pa.table(columns)
    pq.write_table(table, name, use_deprecated_int96_timestamps=True, store_schema=store_schema)


times = [datetime(9999, 12, 31, 23, 59, 59, 999999), datetime(1, 1, 1), None]
int96(
    "spark.parquet",
    n=[1, 2, 3],
    nested=[{"note": "x", "all": [time]} for time in times],
    named=pa.array([[("k", time)] for time in times], pa.map_(pa.string(), pa.timestamp("us"))),
    at=times,
)
int96("nanoseconds.parquet", store_schema=True, at=pa.array([1_000_000_001], pa.timestamp("ns")))

for name, count in [("zero", 0), ("fewer", 2), ("more", 4)]:
    path = f"{name}.parquet"
    pq.write_table(pa.table({"n": [1, 2, 3]}), path, row_group_size=2)
    with open(path, "r+b") as file:
        # In Thrift: the count of rows, zigzag-encoded, and then a list of two row groups.
        file.seek(file.read().rindex(b"\x16\x06\x19\x2c") + 1)
        file.write(bytes([count * 2]))
pq.write_table(pa.table({"n": pa.array([], pa.int64())}), "empty.parquet")

for name, value in [("months", "14 months"), ("days", "2 days"), ("both", "1 month 2 days")]:
    duckdb.sql(f"COPY (SELECT INTERVAL '{value}' AS span) TO '{name}.parquet'")

# 8,192 rows of it are over 2 GiB.
body = pa.DictionaryArray.from_arrays(pa.array([0] * 8192, pa.int32()), ["x" * 270_000])
pq.write_table(pa.table({"body": body}), "long.parquet", store_schema=False)


class Keys(pe.KmsClient):  # type: ignore[misc]
    def wrap_key(self, key: bytes, _master: str) -> bytes:
        return base64.b64encode(key)


for name, is_readable in [("sealed_footer", False), ("plain_footer", True)]:
    how = pe.EncryptionConfiguration("f", column_keys={"c": ["n"]}, plaintext_footer=is_readable)
    factory = pe.CryptoFactory(lambda _: Keys())
    keys = factory.file_encryption_properties(pe.KmsConnectionConfig(), how)
    pq.write_table(pa.table({"n": [1], "m": [2]}), f"{name}.parquet", encryption_properties=keys)
