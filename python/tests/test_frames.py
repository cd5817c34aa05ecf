"""Frames and files in, and frames out."""

import datetime
import re
import runpy
from decimal import Decimal
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import veilql

ROWS = {"member": [17, 17, 18], "dx": ["J45", None, "E11"]}


def test_the_readmes_example_runs(capsys: pytest.CaptureFixture[str]) -> None:
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    Path("example.py").write_text(re.findall(r"```python\n(.*?)```", readme, re.DOTALL)[0])
    runpy.run_path("example.py")
    assert re.search(r"J45 +2\n.*verified", capsys.readouterr().out, re.DOTALL)


def test_every_source_gives_the_same_table(db: veilql.Connection) -> None:
    frame = pd.DataFrame(ROWS)
    frame.to_csv("in.csv", sep=";", index=False)
    sources = [
        frame,
        frame.set_index("member"),
        frame.astype({"dx": "category"}).sample(frac=1),
        pl.DataFrame(ROWS),
        pl.DataFrame(ROWS).with_columns(pl.col("dx").cast(pl.Categorical)),
        pa.table(ROWS),
        pa.table(ROWS).to_reader(1),
        "in.csv",
        [Path("in.csv")],
    ]
    for number, source in enumerate(sources):
        assert db.load(f"t{number}", source).rows_written == 3
        result = db.sql(f"select * from t{number} order by all")
        assert result.arrow().to_pydict() == ROWS, number
    assert result.pl().to_dict(as_series=False) == ROWS
    assert result.df()["member"].tolist() == ROWS["member"]
    assert pa.table(result).to_pydict() == ROWS


def test_a_load_takes_the_commands_options(db: veilql.Connection) -> None:
    with pytest.warns(veilql.Warning, match="gives column member away"):
        db.load("t", pa.table(ROWS), protect="member=OPE")
    db.load("t", pa.table(ROWS), mode="upsert", key="member", last_wins=True)
    assert db.sql("from t order by 1").fetchall() == [(17, None), (18, "E11")]
    assert db.sql("describe t").fetchall()[0][-1] == "OPE"
    with pytest.raises(veilql.ProgrammingError, match="protcet is no option"):
        db.load("u", pa.table(ROWS), protcet="member=DET")
    with pytest.raises(TypeError, match="not int"):
        db.load("u", 7)


def test_values_come_back_as_they_went(db: veilql.Connection) -> None:
    moment = datetime.datetime(2026, 2, 3, 4, 5, 6, 7, tzinfo=datetime.UTC)
    values = (2**63 - 1, 0.1, Decimal("1.50"), "é'; --", b"\0", True, moment, moment.date(), None)
    assert db.sql(f"select {', '.join('?' * len(values))}", values).fetchone() == values
    assert db.sql("select $b - $a", {"a": 1, "b": 3}).fetchone() == (2,)
    exact = db.sql("select * from (values (9007199254740993), (null))").df()
    assert exact.iloc[0, 0] == 9007199254740993
    sums = db.sql("select sum(v), sum(v) * 9223372036854775807 from range(3) r(v)").df()
    assert (sums.dtypes.iloc[0], sums.iloc[0, 1]) == ("int64", 3 * (2**63 - 1))
    for wrong, error in [("ab", veilql.ProgrammingError), ([object()], veilql.DataError)]:
        with pytest.raises(error):
            db.sql("select ?", wrong)


def test_a_result_is_not_copied(db: veilql.Connection) -> None:
    result = db.sql("from range(1000)")
    first, second = (result.arrow().column(0).chunk(0).buffers()[1] for _ in range(2))
    assert first.address == second.address


def test_a_notebook_shows_values_as_text(db: veilql.Connection) -> None:
    result = db.sql('select ? as "<b>" from range(30)', ["<script>\x1b[2J"])
    page = result._repr_html_()
    assert "<script>" not in page and "<b>" not in page and "&lt;script&gt;" in page
    for shown in (page, repr(result)):
        assert "\x1b" not in shown and "20 of 30 rows" in shown and "receipt: verified" in shown
