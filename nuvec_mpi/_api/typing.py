"""Type aliases for the arguments of MPI calls. Import them under `TYPE_CHECKING`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol, SupportsIndex, TypeAlias

from .._data.sentinels import BottomType, InPlaceType


class SupportsBuffer(Protocol):
    """An object with the buffer protocol."""

    def __buffer__(self, flags: int, /) -> memoryview: ...


class SupportsDLPack(Protocol):
    """A tensor that DLPack can describe. Every numpy array is one."""

    def __dlpack_device__(self) -> tuple[Any, int]: ...


class SupportsCAI(Protocol):
    """A tensor with the CUDA array interface."""

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]: ...


Buffer: TypeAlias = SupportsBuffer | SupportsDLPack | SupportsCAI
Bottom: TypeAlias = BottomType | None
InPlace: TypeAlias = InPlaceType | None

# A buffer, or `[buffer, count, displacement, type]` with any of the last three left out.
BufSpec: TypeAlias = Buffer | Sequence[Any]
# The same, with the count of one block.
BufSpecB: TypeAlias = Buffer | Sequence[Any]
# The same, with a count and a displacement for each block.
BufSpecV: TypeAlias = Buffer | Sequence[Any]
# `[buffer, counts, displacements in bytes, types]`, where the middle two may be left out.
BufSpecW: TypeAlias = Sequence[Any]
# A displacement in a window, or `[displacement, count, type]` with the last ones left out.
TargetSpec: TypeAlias = SupportsIndex | Sequence[Any]
