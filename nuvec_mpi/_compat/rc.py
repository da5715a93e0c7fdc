"""mpi4py's start-up options: `mpi4py.rc`, and the MPI4PY_RC_* variables that override it."""

from __future__ import annotations

import os
import sys
from typing import Any

DEFAULTS: dict[str, Any] = {
    "initialize": True,
    "threads": True,
    "thread_level": "multiple",
    "finalize": None,
    "fast_reduce": True,
    "recv_mprobe": True,
    "irecv_bufsz": 32768,
    "errors": "exception",
}
_CHOICES = {
    "thread_level": ("single", "funneled", "serialized", "multiple"),
    "errors": ("default", "exception", "abort", "fatal"),
}
_SWITCHES = dict.fromkeys(("1", "y", "yes", "on", "true", "enable"), True)
_SWITCHES |= dict.fromkeys(("0", "n", "no", "off", "false", "disable"), False)


def option(name: str) -> Any:
    """Return an option's value: a bool for a switch, else a word or a number.

    `finalize` follows `initialize` unless it is set. A value that means nothing draws a
    warning and counts as unset.
    """
    value = _given(name)
    if name in _CHOICES:
        if value in _CHOICES[name]:
            return value
    elif name == "irecv_bufsz":
        if type(value) is int and value >= 0:
            return value
    elif value in (True, False, "yes", "no"):
        return value in (True, "yes")
    elif name == "finalize" and value is None:
        return option("initialize")

    import warnings  # here, to keep start-up short

    warnings.warn(f"mpi4py.rc.{name}: unexpected value {value!r}", RuntimeWarning, stacklevel=2)
    return True if name == "finalize" else DEFAULTS[name]


def _given(name: str) -> Any:
    rc = getattr(sys.modules.get("mpi4py"), "rc", None)
    text = os.environ.get(f"MPI4PY_RC_{name.upper()}")
    if text is None:
        return getattr(rc, name, DEFAULTS[name])
    text = text.lower()
    value = int(text) if name == "irecv_bufsz" and text.isdecimal() else _SWITCHES.get(text, text)
    if rc is not None:
        setattr(rc, name, value)  # programs read back what took effect
    return value
