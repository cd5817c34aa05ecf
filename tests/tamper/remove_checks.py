"""Shows that the tests have teeth: each check in checks.toml is removed, and a test must fail.

A copy of the source is built once, with a switch around each check. With --list, this only confirms
that each check is where the list says, and prints its name. With --compile, it confirms that the
copy compiles, in CARGO_TARGET_DIR.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
VARIABLE = "VEILQL_REMOVED_CHECK"
# In this order, by the name of the test binary. The enclave image is not rebuilt.
TESTS = [
    ("suite", ["tamper::", "--skip", "emulated", "--skip", "at_random", "--skip", "listed"]),
    ("suite", ["commits::", "upkeep::", "format::", "records::past"]),
    ("veilql", []),
    ("veilql_cryptoboxes", []),
    ("veilql_protocol", []),
]


@dataclass
class Check:
    name: str
    file: str
    # An expression, and what takes its place when the check is removed.
    code: str
    without: str

    def apply(self, root: Path) -> str:
        source = (root / self.file).read_text()
        pattern = r"\s*".join(map(re.escape, self.code.split()))
        removed = f'std::env::var("{VARIABLE}").is_ok_and(|it| it == "{self.name}")'
        switch = f"(if {removed} {{ {self.without} }} else {{ {self.code} }})"
        changed, count = re.subn(pattern, lambda _: switch, source)
        if count != 1:
            raise SystemExit(f"{self.name}: its code is in {self.file} {count} times")
        return changed


def with_switches(checks: list[Check], work: Path) -> Path:
    """Returns the path of the copy."""
    source = work / "source"
    shutil.rmtree(source, ignore_errors=True)
    skipped = shutil.ignore_patterns(".git", "target")
    shutil.copytree(ROOT, source, ignore=skipped, copy_function=shutil.copy)
    for check in checks:
        (source / check.file).write_text(check.apply(source))
    return source


def build(source: Path, target: Path) -> dict[str, str]:
    """Returns the path of each test binary."""
    command = ["cargo", "test", "--locked", "--workspace", "--no-run", "--message-format=json"]
    environment = os.environ | {"CARGO_TARGET_DIR": str(target)}
    built = subprocess.run(
        command, cwd=source, env=environment, stdout=subprocess.PIPE, text=True, check=False
    )
    messages = [json.loads(line) for line in built.stdout.splitlines()]
    if built.returncode != 0:
        raise SystemExit("".join(it["message"]["rendered"] for it in messages if "message" in it))
    tests = [it for it in messages if it.get("executable") and it["profile"]["test"]]
    return {it["target"]["name"]: it["executable"] for it in tests}


def failures(binaries: dict[str, str], removed: str) -> Iterator[str]:
    for binary, arguments in TESTS:
        with subprocess.Popen(
            [binaries[binary], *arguments],
            env=os.environ | {VARIABLE: removed},
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            start_new_session=True,
        ) as run:
            try:
                for line in run.stdout or []:
                    if line.endswith(" ... FAILED\n"):
                        yield line.split()[1]
                if run.wait() != 0:
                    yield f"{binary} itself"
            finally:
                if run.poll() is None:
                    os.killpg(run.pid, signal.SIGKILL)


def main(arguments: list[str]) -> None:
    listed = tomllib.loads(Path(__file__).with_name("checks.toml").read_text())
    checks = [Check(name, **fields) for name, fields in listed.items()]
    if arguments == ["--list"]:
        for check in checks:
            check.apply(ROOT)
            print(check.name)
        return

    caches = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    cache = Path(os.environ.get("VEILQL_CACHE") or Path(caches) / "veilql")
    source = with_switches(checks, cache / "removed-checks")
    if arguments == ["--compile"]:
        command = ["cargo", "check", "--locked", "--workspace", "--all-targets"]
        sys.exit(subprocess.run(command, cwd=source, check=False).returncode)

    binaries = build(source, cache / "removed-checks" / "target")
    if failed := next(failures(binaries, "none"), None):
        raise SystemExit(f"{failed} fails with every check in place")
    unnoticed = 0
    for check in checks:
        if not arguments or check.name in arguments:
            failed = next(failures(binaries, check.name), None)
            print(f"{check.name}: {failed or 'NO TEST FAILS'}", flush=True)
            unnoticed += failed is None
    sys.exit(1 if unnoticed else 0)


if __name__ == "__main__":
    main(sys.argv[1:])
