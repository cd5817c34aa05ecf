"""DB-API 2.0's exceptions, and VeilQL's own among them."""

import builtins


class Warning(builtins.UserWarning):
    """Something that you should know, such as tokens that give a column away."""


class Error(Exception):
    """Any failure of VeilQL's."""


class InterfaceError(Error):
    """The package was misused, as by a call on a closed connection."""


class DatabaseError(Error):
    """A statement or a load failed."""


class ProgrammingError(DatabaseError):
    """The statement, file or option is wrong, or a value cannot be computed."""


class DataError(DatabaseError):
    """A Python value has no SQL type."""


class IntegrityError(DatabaseError):
    """A statement's row broke a constraint, such as a primary key."""


class VerificationError(DatabaseError):
    """What the host holds or sent is not what was written: damage, tampering or a rollback.

    It is no IntegrityError, so that code which forgives a duplicate key does not hide it.
    """


class OperationalError(DatabaseError):
    """A file, the store or the enclave could not be used, or memory ran out."""


class ConflictError(OperationalError):
    """Another writer got there first. Nothing was changed, and it is safe to try again."""


class KeyringError(OperationalError):
    """The keyring is missing or damaged, or lacks the key, or the passphrase is wrong."""


class CancelledError(OperationalError):
    """Connection.cancel stopped it."""


class InternalError(DatabaseError):
    """A bug in VeilQL."""


class NotSupportedError(DatabaseError):
    """DB-API's name for a call that a database lacks."""
