"""Raw memory: allocating it, copying it, and going between views and addresses."""

from __future__ import annotations

import os
import sys
from functools import cache
from typing import Any

_LARGE = 256 * 1024  # from here on, clearing a bytearray costs more than numpy's overhead
#: The sizes at which `copy` looks at addresses. Smaller ones don't repay the look, and glibc
#: copies larger ones in another way.
_PRONE_TO_STALL = range(8192, 1 << 20)


def allocate(nbytes: int) -> memoryview:
    """Return writable, aligned bytes, with any contents."""
    if nbytes < _LARGE:
        return memoryview(bytearray(nbytes))
    import numpy as np  # here, to keep start-up short

    return np.empty(nbytes, np.uint8).data


def copy(source: memoryview, target: memoryview) -> None:
    """Copy flat bytes to as many others.

    On AMD's Zen 3, glibc copies 15 times slower to a place that is 1 to 31 bytes further into
    its page than the source. That is just where the second of two arrays often lies.
    """
    if len(source) in _PRONE_TO_STALL and 0 < (address_of(target) - address_of(source)) % 4096 < 32:
        target[:] = source.tobytes()
    else:
        target[:] = source


def at_address(address: int, nbytes: int, readonly: bool = False, owner: Any = None) -> memoryview:
    """Return a view of the bytes at an address, which keeps `owner` alive."""
    # One array type serves every size, because ctypes never frees the types that it makes.
    anywhere = _unbounded().from_address(address)
    anywhere.owner = owner
    view = memoryview(anywhere).cast("B")[:nbytes]
    return view.toreadonly() if readonly else view


def address_of(view: memoryview) -> int:
    """Return the address of a view's first element."""
    import ctypes  # here, to keep start-up short

    if view.c_contiguous and view.nbytes and not view.readonly:
        return ctypes.addressof(ctypes.c_char.from_buffer(view))
    described = (ctypes.c_void_p * 16)()  # room for a Py_buffer, which starts with the address
    strided_read_only = 0x18
    python_api("PyObject_GetBuffer", ctypes.c_int, ctypes.py_object, ctypes.c_void_p, ctypes.c_int)(
        view, described, strided_read_only
    )
    address = described[0] or 0
    python_api("PyBuffer_Release", None, ctypes.c_void_p)(described)
    return address


def is_readable(view: memoryview) -> bool:
    """Tell whether the CPU can read both ends of a view, without the crash of trying.

    The kernel does the reading, and reports a bad address as an error.
    """
    if not view.nbytes:
        return True
    reader, writer = os.pipe()
    try:
        os.write(writer, view[:1])
        os.write(writer, view[-1:])
    except OSError:
        return False
    finally:
        os.close(reader)
        os.close(writer)
    return True


@cache
def python_api(name: str, result: Any, *arguments: Any) -> Any:
    """Return a function of Python's C API, leaving the shared `ctypes.pythonapi` as it is."""
    import ctypes  # here, to keep start-up short

    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


@cache
def _unbounded() -> Any:
    import ctypes  # here, to keep start-up short

    return type("Memory", (ctypes.c_ubyte * sys.maxsize,), {})
