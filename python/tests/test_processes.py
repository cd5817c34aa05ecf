"""Threads, signals, forks, a host, and the command."""

import os
import signal
import subprocess
import sys
import threading

import pytest

import veilql

ENDLESS = "select sum(a.v * b.v) from range(1000000) a(v), range(1000000) b(v)"
COMMAND = [sys.executable, "-m", "veilql"]


def test_another_thread_runs_meanwhile_and_can_cancel(db: veilql.Connection) -> None:
    threading.Timer(0.5, db.cancel).start()
    with pytest.raises(veilql.CancelledError):
        db.sql(ENDLESS)


def test_ctrl_c_cancels_a_query(db: veilql.Connection) -> None:
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        db.sql(ENDLESS)
    signal.signal(signal.SIGINT, before)
    assert db.sql("select 1").fetchone() == (1,)


def test_a_forked_child_gets_an_error_and_does_not_hang(db: veilql.Connection) -> None:
    if (child := os.fork()) == 0:
        try:
            db.sql("select 1")
        finally:
            os._exit(7 if sys.exc_info()[0] is veilql.InterfaceError else 0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7


def test_the_command_serves_a_host_and_shares_the_keys(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("VEILQL_TOKEN", "a-token-for-the-host")
    arguments = [*COMMAND, "host", "store", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as host:
        try:
            assert host.stdout
            address = host.stdout.readline().strip()
            veilql.connect(address, create=True).sql("create table t as select 42 as v")
            query = [*COMMAND, "sql", address, "--format", "csv", "-c"]
            assert subprocess.check_output([*query, "from t"], text=True) == "v\n42\n"
            assert subprocess.run([*query, "from absent"], check=False).returncode == 1
        finally:
            host.terminate()
    assert host.returncode == 0
