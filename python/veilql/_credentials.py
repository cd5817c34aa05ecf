"""Asks for the passphrase, where nothing else gives it."""

import getpass
import os
import sys
from typing import Any

from ._errors import InterfaceError

CREDENTIALS = ("passphrase", "key_command")
CREDENTIAL_VARIABLES = ("VEILQL_PASSPHRASE", "VEILQL_KEY_COMMAND", "VEILQL_RECOVERY_KEY")


def with_passphrase(options: dict[str, Any], twice: bool) -> dict[str, Any]:
    is_given = any(options.get(name) is not None for name in CREDENTIALS)
    is_set = any(os.environ.get(name) for name in CREDENTIAL_VARIABLES)
    is_interactive = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
    if is_given or is_set or not is_interactive:
        return options
    passphrase = getpass.getpass("Passphrase: ")
    if twice and getpass.getpass("Again: ") != passphrase:
        raise InterfaceError("the two passphrases differ")
    return options | {"passphrase": passphrase}
