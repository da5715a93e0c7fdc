"""Tensors of other libraries, through DLPack or `__cuda_array_interface__`, as numpy arrays.

A device tag does not prove that memory is out of the CPU's reach (managed and pinned memory are
not), so the address is probed. This module is imported when the first tensor is seen.
"""

from __future__ import annotations

import ctypes
import math
import sys
import warnings
from operator import index
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._base.startup import NamedTuple
from .memory import at_address, is_readable, python_api
from .predefined import BYTE, CODES, NAMED, TypeState

_CPU = 1
_HOST_DEVICES = (_CPU, 3, 11, 13)  # also CUDA's and ROCm's pinned memory, and CUDA's managed
_READ_ONLY = 1
_DLPACK_KINDS = {0: "i", 1: "u", 2: "f", 4: "E", 5: "c", 6: "b"}
_FOREIGN_ORDER = ">" if sys.byteorder == "little" else "<"


class Tensor(NamedTuple):
    """A tensor's memory, as an array of opaque items that keeps it alive."""

    array: NDArray[Any]
    datatype: TypeState


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _DLManagedTensorVersioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _DLTensor),
    )


class _Borrowed:
    """Keeps a tensor alive. Its capsule is left unconsumed, so that dropping it releases it."""

    def __init__(self, *held: Any) -> None:
        self._held = held

    def __del__(self) -> None:
        # In here no exception is pending, which a capsule's destructor in Python can't bear.
        del self._held


def open_tensor(obj: Any, typed: bool) -> Tensor:
    """Return the memory of a tensor. `typed` says that the caller relies on its element type."""
    if hasattr(obj, "__dlpack__") and hasattr(obj, "__dlpack_device__"):
        return _from_dlpack(obj)
    return _from_cuda_interface(obj, typed)


def is_on_host(obj: Any) -> bool:
    """Tell whether a tensor says that it is in the host's memory."""
    return hasattr(obj, "__dlpack_device__") and obj.__dlpack_device__()[0] in _HOST_DEVICES


def _from_dlpack(obj: Any) -> Tensor:
    device, number = obj.__dlpack_device__()
    device, _ = index(device), index(number)
    stream = {} if device == _CPU else {"stream": -1}
    try:
        capsule = obj.__dlpack__(max_version=(1, 0), copy=False, **stream)
    except TypeError:  # a producer from before DLPack 1.0
        capsule = obj.__dlpack__(**stream)
    owner = _Borrowed(obj, capsule)
    if pointer := _capsule_pointer(capsule, b"dltensor_versioned"):
        managed = _DLManagedTensorVersioned.from_address(pointer)
        if managed.major != 1:
            raise BufferError(f"dlpack: version {managed.major} is not supported")
        tensor, readonly = managed.tensor, bool(managed.flags & _READ_ONLY)
    elif pointer := _capsule_pointer(capsule, b"dltensor"):
        tensor, readonly = _DLTensor.from_address(pointer), False
    else:
        raise BufferError("dlpack: __dlpack__ did not return an unused capsule")
    if tensor.ndim < 0 or (tensor.ndim and not tensor.shape):
        raise BufferError("dlpack: the tensor has no valid shape")
    itemsize = (tensor.bits * tensor.lanes + 7) // 8
    shape = tuple(tensor.shape[: tensor.ndim])
    strides = None
    if tensor.strides:
        strides = tuple(stride * itemsize for stride in tensor.strides[: tensor.ndim])
    kind = _DLPACK_KINDS.get(tensor.code, "V")
    if tensor.lanes != 1:
        kind = "c" if (kind, tensor.lanes) == ("f", 2) else "V"
    address = (tensor.data or 0) + tensor.byte_offset
    array = _wrap(address, shape, strides, itemsize, readonly, owner, device != _CPU)
    return Tensor(array, _datatype(kind, itemsize))


def _capsule_pointer(capsule: Any, name: bytes) -> int:
    signature = ctypes.py_object, ctypes.c_char_p
    if not python_api("PyCapsule_IsValid", ctypes.c_int, *signature)(capsule, name):
        return 0
    return int(python_api("PyCapsule_GetPointer", ctypes.c_void_p, *signature)(capsule, name))


def _from_cuda_interface(obj: Any, typed: bool) -> Tensor:
    interface = obj.__cuda_array_interface__
    if not isinstance(interface, dict):
        raise TypeError("__cuda_array_interface__ must be a dict")
    address, readonly = interface["data"]
    typestr, shape = interface["typestr"], tuple(interface["shape"])
    strides, descr = interface.get("strides"), interface.get("descr")
    byte_order, kind, itemsize = typestr[0], typestr[1], int(typestr[2:].partition("[")[0])
    if typed and (byte_order == _FOREIGN_ORDER or byte_order not in "<>|="):
        raise BufferError(f"__cuda_array_interface__: {typestr!r} is not in native byte order")
    if interface.get("mask") is not None:
        raise BufferError("__cuda_array_interface__: a masked array is not a buffer")
    if descr is not None and list(descr) != [("", typestr)]:
        message = "__cuda_array_interface__: the fields in 'descr' are treated as plain bytes"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    strides = None if strides is None else tuple(strides)
    array = _wrap(address or 0, shape, strides, itemsize, bool(readonly), obj, probe=True)
    return Tensor(array, _datatype(kind, itemsize))


def _datatype(kind: str, itemsize: int) -> TypeState:
    if (kind, itemsize) == ("E", 2):
        return NAMED["BFLOAT16_T"]
    state = CODES.get(f"{kind}{itemsize}", BYTE)
    if kind in "iu" and itemsize <= 8 and state is not BYTE:  # C's type, as for a numpy array
        return CODES[np.dtype(f"{kind}{itemsize}").char]
    return state


def _wrap(
    address: int,
    shape: tuple[int, ...],
    strides: tuple[int, ...] | None,
    itemsize: int,
    readonly: bool,
    owner: Any,
    probe: bool,
) -> NDArray[Any]:
    if itemsize <= 0 or any(length < 0 for length in shape):
        raise BufferError(f"a tensor cannot have shape {shape} and items of {itemsize} bytes")
    low, high = 0, math.prod(shape) * itemsize
    if not high:
        strides = None
    elif not address:
        raise BufferError("the tensor has no memory")
    if strides is not None:
        reaches = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
        if any(n > 1 and stride % itemsize for n, stride in zip(shape, strides, strict=True)):
            raise BufferError(f"a tensor's strides {strides} must be multiples of {itemsize} bytes")
        low = sum(reach for reach in reaches if reach < 0)
        high = sum(reach for reach in reaches if reach > 0) + itemsize
    memory = at_address(address + low, high - low, readonly, owner)
    if probe and not is_readable(memory):
        raise BufferError(
            "this tensor is in device memory, which the CPU cannot read; copy it to the host, "
            "or set NUVEC_MPI_TRANSPORT=mpi to run on a GPU-aware MPI library"
        )
    dtype = f"u{itemsize}" if itemsize in (1, 2, 4, 8) else f"V{itemsize}"
    return np.ndarray(shape, dtype, memory, -low, strides)
