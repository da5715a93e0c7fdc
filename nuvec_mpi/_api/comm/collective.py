"""A communicator's blocking collectives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ..._collectives import objects, plans
from ..._core.codes import BLOCKING
from ..._data.reduce import USER_DEFINED
from ..op import SUM, Op
from .base import CommBase

if TYPE_CHECKING:
    from ..typing import BufSpec, BufSpecB, BufSpecV, BufSpecW, InPlace


def function_of(op: Op | Callable[[Any, Any], Any]) -> tuple[Callable[[Any, Any], Any], int]:
    """Return what an `op` argument does to objects, and what ranks must agree on of it."""
    if isinstance(op, Op):
        state = op._state or op._live()
        return (state.on_objects if type(op) is Op else op), state.reduction.code
    if not callable(op):
        raise TypeError(f"op must be an MPI.Op or a function, not {type(op).__name__}")
    return op, USER_DEFINED


class Collectives(CommBase):
    """The collectives that return when this rank's part is done."""

    __slots__ = ()

    def Barrier(self) -> None:
        """Block until every rank has called this."""
        core = (self._state or self._live()).entry
        core.collective(plans.barrier, None, None, None, 0, BLOCKING)

    def Bcast(self, buf: BufSpec, root: int = 0) -> None:
        """Copy the root's buffer into everybody's."""
        core = (self._state or self._live()).entry
        core.collective(plans.bcast, buf, buf, None, root, BLOCKING)

    def Gather(self, sendbuf: BufSpec | InPlace, recvbuf: BufSpecB | None, root: int = 0) -> None:
        """Collect an equal block from each rank on the root."""
        core = (self._state or self._live()).entry
        core.collective(plans.gather, sendbuf, recvbuf, None, root, BLOCKING)

    def Gatherv(self, sendbuf: BufSpec | InPlace, recvbuf: BufSpecV | None, root: int = 0) -> None:
        """Collect a block of any size from each rank on the root."""
        core = (self._state or self._live()).entry
        core.collective(plans.gatherv, sendbuf, recvbuf, None, root, BLOCKING)

    def Scatter(self, sendbuf: BufSpecB | None, recvbuf: BufSpec | InPlace, root: int = 0) -> None:
        """Give each rank an equal block of the root's buffer."""
        core = (self._state or self._live()).entry
        core.collective(plans.scatter, sendbuf, recvbuf, None, root, BLOCKING)

    def Scatterv(self, sendbuf: BufSpecV | None, recvbuf: BufSpec | InPlace, root: int = 0) -> None:
        """Give each rank a block, of any size, of the root's buffer."""
        core = (self._state or self._live()).entry
        core.collective(plans.scatterv, sendbuf, recvbuf, None, root, BLOCKING)

    def Allgather(self, sendbuf: BufSpec | InPlace, recvbuf: BufSpecB) -> None:
        """Collect an equal block from each rank on every rank."""
        core = (self._state or self._live()).entry
        core.collective(plans.allgather, sendbuf, recvbuf, None, 0, BLOCKING)

    def Allgatherv(self, sendbuf: BufSpec | InPlace, recvbuf: BufSpecV) -> None:
        """Collect a block of any size from each rank on every rank."""
        core = (self._state or self._live()).entry
        core.collective(plans.allgatherv, sendbuf, recvbuf, None, 0, BLOCKING)

    def Alltoall(self, sendbuf: BufSpecB | InPlace, recvbuf: BufSpecB) -> None:
        """Send each rank an equal block, and receive one from each."""
        core = (self._state or self._live()).entry
        core.collective(plans.alltoall, sendbuf, recvbuf, None, 0, BLOCKING)

    def Alltoallv(self, sendbuf: BufSpecV | InPlace, recvbuf: BufSpecV) -> None:
        """Like `Alltoall`, with a size for each block."""
        core = (self._state or self._live()).entry
        core.collective(plans.alltoallv, sendbuf, recvbuf, None, 0, BLOCKING)

    def Alltoallw(self, sendbuf: BufSpecW | InPlace, recvbuf: BufSpecW) -> None:
        """Like `Alltoall`, with a size and a datatype for each block."""
        core = (self._state or self._live()).entry
        core.collective(plans.alltoallw, sendbuf, recvbuf, None, 0, BLOCKING)

    def Reduce(
        self, sendbuf: BufSpec | InPlace, recvbuf: BufSpec | None, op: Op = SUM, root: int = 0
    ) -> None:
        """Combine the ranks' buffers, element by element, on the root."""
        core = (self._state or self._live()).entry
        core.collective(plans.reduce, sendbuf, recvbuf, op, root, BLOCKING)

    def Allreduce(self, sendbuf: BufSpec | InPlace, recvbuf: BufSpec, op: Op = SUM) -> None:
        """Combine the ranks' buffers, element by element, with the same bits on every rank."""
        core = (self._state or self._live()).entry
        core.collective(plans.allreduce, sendbuf, recvbuf, op, 0, BLOCKING)

    def Reduce_scatter_block(
        self, sendbuf: BufSpecB | InPlace, recvbuf: BufSpec | BufSpecB, op: Op = SUM
    ) -> None:
        """Combine the ranks' buffers, and give each rank an equal block of the result."""
        core = (self._state or self._live()).entry
        core.collective(plans.reduce_scatter_block, sendbuf, recvbuf, op, 0, BLOCKING)

    def Reduce_scatter(
        self,
        sendbuf: BufSpec | InPlace,
        recvbuf: BufSpec,
        recvcounts: Sequence[int] | None = None,
        op: Op = SUM,
    ) -> None:
        """Combine the ranks' buffers, and give each rank its count of the result."""
        core = (self._state or self._live()).entry
        core.collective(plans.reduce_scatter, sendbuf, recvbuf, op, recvcounts, BLOCKING)

    # Objects

    def barrier(self) -> None:
        """Block until every rank has called this."""
        core = (self._state or self._live()).entry
        core.collective(plans.barrier, None, None, None, 0, BLOCKING)

    def bcast(self, obj: Any, root: int = 0) -> Any:
        """Return a copy of the root's object."""
        return objects.bcast(self._state or self._live(), obj, root)

    def gather(self, sendobj: Any, root: int = 0) -> list[Any] | None:
        """Return every rank's object on the root, and None elsewhere."""
        return objects.gather(self._state or self._live(), sendobj, root)

    def scatter(self, sendobj: Sequence[Any] | None, root: int = 0) -> Any:
        """Return this rank's item of the root's sequence."""
        return objects.scatter(self._state or self._live(), sendobj, root)

    def allgather(self, sendobj: Any) -> list[Any]:
        """Return every rank's object."""
        return objects.allgather(self._state or self._live(), sendobj)

    def alltoall(self, sendobj: Sequence[Any]) -> list[Any]:
        """Send each rank its item, and return the item that each has for this one."""
        return objects.alltoall(self._state or self._live(), sendobj)

    def reduce(
        self, sendobj: Any, op: Op | Callable[[Any, Any], Any] = SUM, root: int = 0
    ) -> Any | None:
        """Return the ranks' objects, combined, on the root, and None elsewhere."""
        return objects.reduce(self._state or self._live(), sendobj, *function_of(op), root)

    def allreduce(self, sendobj: Any, op: Op | Callable[[Any, Any], Any] = SUM) -> Any:
        """Return the ranks' objects, combined."""
        function, code = function_of(op)
        return objects.allreduce(self._state or self._live(), sendobj, function, code)
