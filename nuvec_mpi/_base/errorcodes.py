"""The table of error codes: the class and the meaning of each."""

from __future__ import annotations

from _thread import allocate_lock

from . import constants as c

LARGEST = 2**31 - 1

_MEANINGS = {
    c.SUCCESS: "No error",
    c.ERR_ABI: "Incompatible ABI",
    c.ERR_ACCESS: "Permission denied",
    c.ERR_AMODE: "Invalid access mode",
    c.ERR_ARG: "Invalid argument",
    c.ERR_ASSERT: "Invalid assertion",
    c.ERR_BAD_FILE: "Invalid file name",
    c.ERR_BASE: "Invalid base address",
    c.ERR_BUFFER: "Invalid buffer",
    c.ERR_COMM: "Invalid communicator",
    c.ERR_CONVERSION: "Data conversion failed",
    c.ERR_COUNT: "Invalid count",
    c.ERR_DIMS: "Invalid dimensions",
    c.ERR_DISP: "Invalid displacement",
    c.ERR_DUP_DATAREP: "Data representation already defined",
    c.ERR_ERRHANDLER: "Invalid error handler",
    c.ERR_FILE: "Invalid file handle",
    c.ERR_FILE_EXISTS: "File exists",
    c.ERR_FILE_IN_USE: "File in use",
    c.ERR_GROUP: "Invalid group",
    c.ERR_INFO: "Invalid info object",
    c.ERR_INFO_KEY: "Invalid info key",
    c.ERR_INFO_NOKEY: "No such info key",
    c.ERR_INFO_VALUE: "Invalid info value",
    c.ERR_INTERN: "Internal error",
    c.ERR_IN_STATUS: "The error code is in the status",
    c.ERR_IO: "I/O error",
    c.ERR_KEYVAL: "Invalid attribute key",
    c.ERR_LASTCODE: "Last predefined error code",
    c.ERR_LOCKTYPE: "Invalid lock type",
    c.ERR_NAME: "No such service name",
    c.ERR_NOT_SAME: "Ranks disagree on a collective call",
    c.ERR_NO_MEM: "Out of memory",
    c.ERR_NO_SPACE: "No space left",
    c.ERR_NO_SUCH_FILE: "No such file",
    c.ERR_OP: "Invalid operation",
    c.ERR_OTHER: "Other error",
    c.ERR_PENDING: "Request still pending",
    c.ERR_PORT: "Invalid port name",
    c.ERR_PROC_ABORTED: "A process has aborted",
    c.ERR_PROC_FAILED: "A process has failed",
    c.ERR_PROC_FAILED_PENDING: "A possible sender has failed",
    c.ERR_QUOTA: "Quota exceeded",
    c.ERR_RANK: "Invalid rank",
    c.ERR_READ_ONLY: "Read-only file",
    c.ERR_REQUEST: "Invalid request",
    c.ERR_REVOKED: "Communicator revoked",
    c.ERR_RMA_ATTACH: "Memory cannot be attached",
    c.ERR_RMA_CONFLICT: "Conflicting accesses to a window",
    c.ERR_RMA_FLAVOR: "Wrong flavor of window",
    c.ERR_RMA_RANGE: "Access outside the window",
    c.ERR_RMA_SHARED: "Memory cannot be shared",
    c.ERR_RMA_SYNC: "Wrong synchronization of one-sided calls",
    c.ERR_ROOT: "Invalid root",
    c.ERR_SERVICE: "Invalid service name",
    c.ERR_SESSION: "Invalid session",
    c.ERR_SIZE: "Invalid size",
    c.ERR_SPAWN: "Processes could not be spawned",
    c.ERR_TAG: "Invalid tag",
    c.ERR_TOPOLOGY: "Invalid topology",
    c.ERR_TRUNCATE: "Message truncated",
    c.ERR_TYPE: "Invalid datatype",
    c.ERR_UNKNOWN: "Unknown error",
    c.ERR_UNSUPPORTED_DATAREP: "Unsupported data representation",
    c.ERR_UNSUPPORTED_OPERATION: "Unsupported operation",
    c.ERR_VALUE_TOO_LARGE: "Value too large",
    c.ERR_WIN: "Invalid window",
}

_lock = allocate_lock()
# What the program has added. A class is a code that is its own class.
added_classes: dict[int, int] = {}
added_strings: dict[int, str] = {}


def class_of(code: int) -> int:
    """Return the class of a code, or ERR_UNKNOWN if there is no such code."""
    return code if code in _MEANINGS else added_classes.get(code, c.ERR_UNKNOWN)


def string_of(code: int) -> str:
    """Return what a code means. One that the program added means nothing until it is told."""
    if code in added_classes:
        return added_strings.get(code, "")
    return _MEANINGS.get(code) or f"Unknown error code {code}"


def last_used() -> int:
    """Return the largest error class: the value of the attribute LASTUSEDCODE."""
    return max([c.ERR_LASTCODE, *added_classes.values()])


def add(errorclass: int | None) -> int:
    """Return a new code of a class, or a new class."""
    with _lock:
        code = max(added_classes, default=c.ERR_LASTCODE) + 1
        added_classes[code] = code if errorclass is None else errorclass
    return code
