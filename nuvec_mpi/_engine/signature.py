"""What a collective says about itself in each frame, so that mismatches need no message."""

from __future__ import annotations

from typing import Final

from .._base.startup import NamedTuple
from .._data.reduce import reduction_name
from .._data.region import element_name

#: One collective: a context's id and a sequence number.
Topic = tuple[int, int]

_KIND_BITS, _OP_BITS = 8, 8
_names: list[str] = [""]
#: Kinds in which no rank returns before it has heard, if indirectly, from every other.
SYNCHRONIZING: Final[set[int]] = set()


def _kind(name: str, synchronizing: bool = False) -> int:
    _names.append(name)
    if synchronizing:
        SYNCHRONIZING.add(len(_names) - 1)
    return len(_names) - 1


BARRIER: Final = _kind("Barrier", True)
ALLGATHER: Final = _kind("Allgather", True)
ALLGATHERV: Final = _kind("Allgatherv", True)
ALLREDUCE: Final = _kind("Allreduce", True)
ALLTOALL: Final = _kind("Alltoall", True)
ALLTOALLV: Final = _kind("Alltoallv", True)
ALLTOALLW: Final = _kind("Alltoallw", True)
REDUCE_SCATTER: Final = _kind("Reduce_scatter", True)
BCAST: Final = _kind("Bcast")
GATHER: Final = _kind("Gather")
GATHERV: Final = _kind("Gatherv")
SCATTER: Final = _kind("Scatter")
SCATTERV: Final = _kind("Scatterv")
REDUCE: Final = _kind("Reduce")
SCAN: Final = _kind("Scan")
EXSCAN: Final = _kind("Exscan")
NEIGHBOR_ALLGATHER: Final = _kind("Neighbor_allgather")
NEIGHBOR_ALLTOALL: Final = _kind("Neighbor_alltoall")
OBJECT_ALLGATHER: Final = _kind("allgather", True)
OBJECT_ALLREDUCE: Final = _kind("allreduce", True)
OBJECT_ALLTOALL: Final = _kind("alltoall", True)
OBJECT_BCAST: Final = _kind("bcast")
OBJECT_GATHER: Final = _kind("gather")
OBJECT_SCATTER: Final = _kind("scatter")
OBJECT_REDUCE: Final = _kind("reduce")
OBJECT_SCAN: Final = _kind("scan")
OBJECT_EXSCAN: Final = _kind("exscan")
OBJECT_NEIGHBOR_ALLGATHER: Final = _kind("neighbor_allgather")
OBJECT_NEIGHBOR_ALLTOALL: Final = _kind("neighbor_alltoall")
DUP: Final = _kind("Dup", True)
SPLIT: Final = _kind("Split", True)
CREATE: Final = _kind("Create", True)
TOPOLOGY: Final = _kind("the creation of a topology", True)
INTERCOMM: Final = _kind("the creation of an intercommunicator", True)
MERGE: Final = _kind("Merge", True)
RESET: Final = _kind("reset", True)
DISCONNECT: Final = _kind("Disconnect", True)
WIN_CREATE: Final = _kind("the creation of a window", True)
WIN_FREE: Final = _kind("Win.Free", True)
FENCE: Final = _kind("Fence", True)
FILE_OPEN: Final = _kind("File.Open", True)
FILE_CLOSE: Final = _kind("File.Close", True)
FILE_SYNC: Final = _kind("File.Sync", True)
FILE_SET_SIZE: Final = _kind("Set_size", True)
FILE_PREALLOCATE: Final = _kind("Preallocate", True)
FILE_SET_VIEW: Final = _kind("Set_view", True)
FILE_SET_ATOMICITY: Final = _kind("Set_atomicity", True)
FILE_SEEK_SHARED: Final = _kind("Seek_shared", True)
FILE_ORDERED: Final = _kind("an ordered read or write", True)
FILE_READ: Final = _kind("a collective read", True)
FILE_WRITE: Final = _kind("a collective write", True)


def encode(kind: int, op: int = 0, root: int = -1) -> int:
    """Return a frame's `call` field. A kind alone is its own encoding."""
    return kind | op << _KIND_BITS | (root + 1) << (_KIND_BITS + _OP_BITS)


def kind_of(call: int) -> int:
    """Return the kind in a frame's `call` field."""
    return call & ((1 << _KIND_BITS) - 1)


class Signature(NamedTuple):
    """What ranks must agree on. `total` is a size in bytes, or 0 if theirs may differ."""

    call: int
    total: int
    element: int

    @property
    def name(self) -> str:
        """The collective's name."""
        return _names[kind_of(self.call)]

    def __str__(self) -> str:
        op = self.call >> _KIND_BITS & ((1 << _OP_BITS) - 1)
        root = (self.call >> (_KIND_BITS + _OP_BITS)) - 1
        details = [
            amount(self.total, self.element) if self.total or self.element else "",
            f"op={reduction_name(op)}" if op else "",
            f"root={root}" if root >= 0 else "",
        ]
        listed = ", ".join(filter(None, details))
        return f"{self.name}({listed})" if listed else self.name


def amount(nbytes: int, element: int) -> str:
    """Return "24 bytes of int64", without what is not known."""
    size, kind = f"{nbytes} bytes", element_name(element) if element else ""
    return f"{size} of {kind}" if nbytes and kind else kind or size
