"""DB-API 2.0, transactions and exceptions."""

from pathlib import Path

import pandas as pd
import pytest

import veilql


def count(db: veilql.Connection) -> int:
    total: int = db.session().sql("select count(*) from t").fetchall()[0][0]
    return total


@pytest.mark.filterwarnings("ignore:pandas only supports SQLAlchemy")
def test_pandas_reads_through_a_cursor(db: veilql.Connection) -> None:
    frame = pd.read_sql("select v, v * 2 as w from range(5) r(v) where v > ?", db, params=[2])
    assert frame.to_dict("list") == {"v": [3, 4], "w": [6, 8]}


def test_a_cursor_fetches_and_describes(db: veilql.Connection) -> None:
    cursor = db.cursor().execute("select v, 'a' as w from range(4) r(v)")
    assert [it[:2] for it in cursor.description or []] == [
        ("v", veilql.NUMBER),
        ("w", veilql.STRING),
    ]
    assert (cursor.rowcount, cursor.fetchone(), len(cursor.fetchmany(2))) == (4, (0, "a"), 2)
    assert (cursor.fetchall(), cursor.fetchone(), db.in_transaction) == ([(3, "a")], None, False)
    assert cursor.execute("create table t (v int)").description is None
    with pytest.raises(veilql.InterfaceError):
        cursor.fetchone()


def test_a_cursors_writes_wait_for_commit(db: veilql.Connection) -> None:
    db.sql("create table t (v int primary key)")
    for end, kept in ((db.rollback, 0), (db.commit, 2)):
        assert db.cursor().executemany("insert into t values (?)", [(1,), (2,)]).rowcount == 2
        assert count(db) == 0
        end()
        assert count(db) == kept
    with pytest.raises(veilql.IntegrityError, match="t_pkey"), db.transaction():
        db.sql("insert into t values (3); insert into t values (1)")
    forgetful = db.session()
    forgetful.cursor().execute("delete from t")
    with pytest.warns(veilql.Warning, match="rolled back"):
        forgetful.close()
    assert count(db) == 2
    with pytest.raises(veilql.InterfaceError):
        forgetful.sql("select 1")


def test_conflicts_tampering_and_wrong_keys_have_their_own_exceptions(
    db: veilql.Connection,
) -> None:
    db.sql("create table t as select 1 as v")
    with pytest.raises(veilql.ConflictError), db.transaction():
        db.sql("update t set v = 2")
        db.session().sql("update t set v = 3")
    for split in Path("db/data").glob("*.sealed"):
        split.write_bytes(bytes(byte ^ 1 for byte in split.read_bytes()))
    with pytest.raises(veilql.VerificationError):
        veilql.connect("db").sql("from t")
    with pytest.raises(veilql.KeyringError):
        veilql.connect("db", passphrase="another passphrase")
