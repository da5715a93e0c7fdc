"""Reading another process's memory with process_vm_readv: one copy instead of two."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from struct import Struct

from .._data.memory import address_of

_IOVEC = Struct("PN")
_BYTES_PER_CALL = 1 << 30


@cache
def _system_call() -> Callable[..., int] | None:
    import ctypes

    call = getattr(ctypes.CDLL(None), "process_vm_readv", None)
    if call is not None:
        call.restype = ctypes.c_ssize_t
        count, vector = ctypes.c_ulong, ctypes.c_char_p
        call.argtypes = [ctypes.c_int, vector, count, vector, count, count]
    return call


def read(pid: int, spans: Sequence[tuple[int, int]], targets: list[memoryview]) -> bool:
    """Fill each target from the start of its span. Return False if the kernel refuses."""
    call = _system_call()
    if call is None:
        return False
    for (source, _), target in zip(spans, targets, strict=True):
        address, left = address_of(target), len(target)
        while left:
            count = min(left, _BYTES_PER_CALL)
            count = call(pid, _IOVEC.pack(address, count), 1, _IOVEC.pack(source, count), 1, 0)
            if count <= 0:
                return False
            address, source, left = address + count, source + count, left - count
    return True
