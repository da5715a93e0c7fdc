"""Letting a Python class export its memory through `__buffer__`, which is native from 3.12 on."""

from __future__ import annotations

import sys
from functools import cache
from typing import Any

from .memory import python_api

_WORDS_BEFORE_BUFFER_SLOTS = 18  # in PyTypeObject, between the object header and tp_as_buffer


def export_buffers(cls: type) -> None:
    """Make `memoryview` call `cls.__buffer__`. Call this before each instance is handed out.

    Before 3.12 this fills the class's buffer slot through ctypes. That is done on first use, and
    not by a base class, so that programs that never need it do not import ctypes.
    """
    if sys.version_info < (3, 12) and "_exports_buffers" not in vars(cls):
        import ctypes  # here, to keep start-up short

        word = ctypes.sizeof(ctypes.c_void_p)
        field = id(cls) + object.__basicsize__ + _WORDS_BEFORE_BUFFER_SLOTS * word
        slots = ctypes.c_void_p.from_address(field).value or 0
        # A class made by a `class` statement holds its slots within itself.
        if not id(cls) < slots < id(cls) + type.__basicsize__:
            raise RuntimeError(f"{cls.__name__} cannot be a buffer on this build of Python")
        getbuffer = ctypes.cast(_getbuffer(), ctypes.c_void_p).value
        ctypes.c_void_p.from_address(slots).value = getbuffer
        cls._exports_buffers = True  # type: ignore[attr-defined]


@cache
def _getbuffer() -> Any:
    import ctypes  # here, to keep start-up short

    signature = ctypes.c_int, ctypes.py_object, ctypes.c_void_p, ctypes.c_int
    get_buffer = python_api("PyObject_GetBuffer", *signature)

    def getbuffer(exporter: Any, view: int, flags: int) -> int:
        try:
            return int(get_buffer(exporter.__buffer__(flags), view, flags))
        except Exception:
            # A ctypes callback cannot leave an exception set. Callers that ask for writable
            # memory and fall back, or that raise their own error, only need the failure.
            return -1

    callback = ctypes.PYFUNCTYPE(*signature)(getbuffer)
    python_api("Py_IncRef", None, ctypes.py_object)(callback)  # classes outlive this module
    return callback
