"""Each test has a folder and keys of its own."""

from collections.abc import Iterator
from pathlib import Path

import pytest

import veilql


@pytest.fixture(autouse=True)
def home(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VEILQL_PASSPHRASE", "a passphrase for tests")
    monkeypatch.setenv("VEILQL_KEYRING", "keys")
    monkeypatch.setenv("VEILQL_STATE", "pins")
    monkeypatch.delenv("VEILQL_KEY_COMMAND", raising=False)


@pytest.fixture
def db(home: None) -> Iterator[veilql.Connection]:
    with veilql.connect("db", create=True) as connection:
        yield connection
