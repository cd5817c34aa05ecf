"""SQL over encrypted tables on machines that you do not trust, with every answer verified.

    import veilql
    db = veilql.connect("claims", create=True)
    db.load("visits", frame, protect="member=DET")
    db.sql("select dx, count(*) from visits where member = ? group by dx", [17]).df()

A connection also follows DB-API 2.0.
"""

from . import joint
from ._connection import Connection, connect
from ._cursor import Cursor
from ._errors import (
    CancelledError,
    ConflictError,
    DatabaseError,
    DataError,
    Error,
    IntegrityError,
    InterfaceError,
    InternalError,
    KeyringError,
    NotSupportedError,
    OperationalError,
    ProgrammingError,
    VerificationError,
    Warning,
)
from ._result import Receipt, Result
from ._types import (
    BINARY,
    DATETIME,
    NUMBER,
    ROWID,
    STRING,
    Binary,
    Date,
    DateFromTicks,
    Time,
    TimeFromTicks,
    Timestamp,
    TimestampFromTicks,
)
from .joint import Identity

apilevel = "2.0"
# Threads may share a connection, and not a cursor.
threadsafety = 2
paramstyle = "qmark"

__all__ = [
    "BINARY",
    "DATETIME",
    "NUMBER",
    "ROWID",
    "STRING",
    "Binary",
    "CancelledError",
    "ConflictError",
    "Connection",
    "Cursor",
    "DataError",
    "DatabaseError",
    "Date",
    "DateFromTicks",
    "Error",
    "Identity",
    "IntegrityError",
    "InterfaceError",
    "InternalError",
    "KeyringError",
    "NotSupportedError",
    "OperationalError",
    "ProgrammingError",
    "Receipt",
    "Result",
    "Time",
    "TimeFromTicks",
    "Timestamp",
    "TimestampFromTicks",
    "VerificationError",
    "Warning",
    "apilevel",
    "connect",
    "joint",
    "paramstyle",
    "threadsafety",
]
