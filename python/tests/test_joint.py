"""Grants, agreements and receipts, with a keyring for each party."""

import datetime
import os
import runpy
import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest

import veilql
from veilql import joint

REPOSITORY = Path(__file__).parents[2]


def files(party: str) -> dict[str, Any]:
    return {"keyring": f"{party}.keys", "state": f"{party}.pins"}


@pytest.fixture
def enclave(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    """The image, and a `veilql` command to load it, as the wheel would install."""
    command = tmp_path / "veilql"
    package = str(Path(veilql.__file__).parents[1])
    command.write_text(f'#!/bin/sh\nPYTHONPATH={package} exec {sys.executable} -m veilql "$@"\n')
    command.chmod(0o700)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    if "VEILQL_ENCLAVE_IMAGE" not in os.environ:
        build = [str(REPOSITORY / "edp-runner/build-enclave"), "--quick"]
        monkeypatch.setenv(
            "VEILQL_ENCLAVE_IMAGE", subprocess.check_output(build, text=True).strip()
        )


@pytest.mark.usefixtures("enclave")
def test_the_guides_study_runs(capsys: pytest.CaptureFixture[str]) -> None:
    for party, table in [("north", "visits"), ("south", "labs")]:
        with veilql.connect(f"{party}.db", create=True, **files(party)) as db:
            db.sql(f"create table {table} as select n as member, n / 7 as dx from range(10) r(n)")
            db.sql("alter table labs rename dx to level" if table == "labs" else "select 1")
    guide = (REPOSITORY / "docs/joint.md").read_text()
    Path("study.py").write_text(guide.split("```python\n")[1].split("```")[0])
    names = runpy.run_path("study.py")
    assert names["result"].arrow().to_pylist() == [{"dx": 0, "n": 7}]
    assert "It reads     visits.dx, visits.member" in capsys.readouterr().out

    keys = [owner.public_key for _, owner in names["owners"].values()]
    receipt = joint.SignedReceipt.read("study.receipt")
    with pytest.raises(veilql.VerificationError, match="proves nothing"):
        receipt.verify(keys)
    assert receipt.verify(keys, danger_trust_emulated=True).rows == names["result"].arrow()


@pytest.mark.usefixtures("enclave")
def test_a_delegated_search_keeps_to_its_policy(db: veilql.Connection) -> None:
    db.sql("create table t as select n from range(10) r(n)")
    owner, reader = veilql.Identity(), veilql.Identity(**files("reader"))
    agreement = joint.propose(
        "select n from t where n = $n",
        [db.source("own", "t", owner)],
        reader.public_key,
        types={"n": "int"},
        allow={"n": [3, 4]},
        expires=datetime.timedelta(days=1),
        enclave="emulated",
    )
    review = db.review(agreement, owner)
    with pytest.raises(veilql.ProgrammingError, match="danger_trust_emulated"):
        review.approve()
    query = joint.Query(agreement, [review.approve(danger_trust_emulated=True)], reader)
    assert query.run({"n": 3}).arrow().to_pylist() == [{"n": 3}]
    with pytest.raises(veilql.ProgrammingError, match="only these: 3, 4"):
        query.run({"n": 5})


@pytest.mark.filterwarnings("ignore:no pin")
def test_a_reader_has_its_columns_until_it_is_revoked(db: veilql.Connection) -> None:
    db.sql("create table t as select 1 as shown, 2 as hidden")
    key = veilql.Identity(**files("reader")).public_key
    db.grant(key, "t(shown)").write("grant")
    reader = veilql.connect("db", grant="grant", **files("reader"))
    assert reader.sql("select * from t").arrow().to_pylist() == [{"shown": 1}]
    assert db.readers() == {key: "t(shown)"}
    db.revoke(key)
    with pytest.raises(veilql.KeyringError, match="the grant has ended"):
        reader.sql("select * from t")


def test_an_owner_signs_a_result(db: veilql.Connection) -> None:
    owner = veilql.Identity()
    receipt = db.sign("select $n + 1 as n", owner, {"n": 1}).signed_receipt
    assert receipt.verify(owner.public_key).rows.to_pylist() == [{"n": 2}]
    with pytest.raises(veilql.VerificationError, match="signature"):
        joint.SignedReceipt(receipt.text.replace("+ 1", "+ 2")).verify(owner.public_key)
