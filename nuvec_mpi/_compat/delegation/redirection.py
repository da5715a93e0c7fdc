"""Telling the compiled recorder what it needs to know of a library, as it has no MPI header."""

from __future__ import annotations

import ctypes
from ctypes import Structure, c_char, c_int64
from types import ModuleType
from typing import Any

from ..._core.active import Recorder
from ..._data.atoms import atom
from ..._data.reduce import NAMES
from .functions import ARGUMENTS, FUNCTIONS, Function
from .record import NAME, numbers

#: The functions that the recorder calls for itself.
_HELPERS = """
    Type_size_x Comm_size Comm_rank Comm_test_inter Comm_group Group_translate_ranks Group_free
    Comm_remote_size Comm_remote_group Allreduce Abort Iprobe Comm_create_keyval Comm_set_attr"""
#: The datatypes whose elements are compared between ranks, by numpy's letter for their kind.
_TYPED = {
    "i": "SHORT INT LONG LONG_LONG INT8_T INT16_T INT32_T INT64_T AINT COUNT OFFSET",
    "u": "UNSIGNED_SHORT UNSIGNED UNSIGNED_LONG UNSIGNED_LONG_LONG UINT16_T UINT32_T UINT64_T",
    "f": "FLOAT DOUBLE LONG_DOUBLE",
    "c": "C_FLOAT_COMPLEX C_DOUBLE_COMPLEX",
    "b": "C_BOOL",
    "V": "BYTE CHAR",
}


class _Function(Structure):
    _fields_ = (
        ("name", c_char * NAME),
        *numbers("role traits code handle_kind made_kind"),
        *numbers(" ".join(ARGUMENTS)),
    )


class _Library(Structure):
    _fields_ = (
        *numbers("handle_bytes status_bytes status_source status_tag status_ignore"),
        *numbers("any_source any_tag proc_null"),
        *numbers("world world_group comm_null type_null request_null int64 max sum in_place"),
        *numbers("check type_check trace"),
        *numbers("comm_self finalizes_together"),
        ("ops", c_int64 * 16),
        *numbers(_HELPERS),
    )


def redirect(recorder: Recorder, mpi: ModuleType, type_check: bool) -> None:
    """Have all calls of a started library pass through the recorder, or raise OSError."""
    library = _Library(
        handle_bytes=mpi._sizeof(mpi.Comm),
        any_source=mpi.ANY_SOURCE,
        any_tag=mpi.ANY_TAG,
        proc_null=mpi.PROC_NULL,
        type_check=type_check,
    )

    def handle(value: Any) -> int:
        return int(mpi._handleof(value)) % (1 << 8 * int(library.handle_bytes))

    vendor = mpi.get_vendor()[0]
    status = mpi.Status()
    status.source, status.tag = 123456, 12345
    fields = (ctypes.c_int * (mpi._sizeof(mpi.Status) // 4)).from_address(mpi._addressof(status))
    library.status_bytes = ctypes.sizeof(fields)
    library.status_source = 4 * list(fields).index(status.source)
    library.status_tag = 4 * list(fields).index(status.tag)
    # MPICH's family has ints for handles, and ignores a status at address 1. The others use 0.
    library.status_ignore = int(library.handle_bytes == 4)
    if library.status_bytes > 64 or (library.handle_bytes == 4 and library.status_source != 8):
        raise OSError(f"the calls of {vendor} can't be recorded")
    library.world, library.comm_null = handle(mpi.COMM_WORLD), handle(mpi.COMM_NULL)
    library.type_null, library.request_null = handle(mpi.DATATYPE_NULL), handle(mpi.REQUEST_NULL)
    library.int64, library.max = handle(mpi.INT64_T), handle(mpi.MAX)
    library.comm_self, library.finalizes_together = handle(mpi.COMM_SELF), vendor == "Open MPI"
    library.sum, library.in_place = handle(mpi.SUM), int(mpi.IN_PLACE)
    library.world_group = handle(mpi.COMM_WORLD.Get_group())
    library.ops[: len(NAMES)] = [handle(getattr(mpi, name)) for name in NAMES]
    symbols = ctypes.CDLL(mpi.__file__)
    for name in _HELPERS.split():
        if not hasattr(symbols, f"PMPI_{name}"):
            raise OSError(f"{vendor} lacks PMPI_{name}")
        setattr(library, name, ctypes.cast(symbols[f"PMPI_{name}"], ctypes.c_void_p).value)
    types = [
        (handle(each), each.size, atom(kind, each.size).code)
        for kind, names in _TYPED.items()
        for each in filter(None, (getattr(mpi, name) for name in names.split()))
    ]
    recorder.redirect(
        bytes(library),
        b"".join(map(_encode, FUNCTIONS)),
        b"".join(bytes((c_int64 * 3)(*each)) for each in types),
    )


def _encode(function: Function) -> bytes:
    encoded = _Function(function.name.encode(), function.role, function.traits, function.kind)
    for field, letters in ARGUMENTS.items():
        kind = next((at for at, letter in enumerate(letters) if letter in function.arguments), 0)
        setattr(encoded, field, function.arguments.find(letters[kind]))
        if kind:
            setattr(encoded, f"{field}_kind", kind)
    return bytes(encoded)
