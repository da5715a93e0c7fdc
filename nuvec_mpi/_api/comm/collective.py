"""A communicator's blocking collectives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ..._collectives import objects, plans
from ..._collectives.plans import equal_blocks
from ..._collectives.star import exchange_now
from ..._data.reduce import USER_DEFINED
from ..._data.specs import vector, vector_w
from ..._engine.signature import ALLTOALL, ALLTOALLV, ALLTOALLW, BARRIER
from ..handle import expect
from ..op import SUM, Op
from .base import CommBase

if TYPE_CHECKING:
    from ..._data.reduce import Reduction
    from ..typing import BufSpec, BufSpecB, BufSpecV, BufSpecW, InPlace


def reduction_of(op: Op) -> Reduction:
    """Return what an `op` argument does to buffers."""
    return expect(op, Op)._reduction()


def code_of(op: Op | Callable[[Any, Any], Any]) -> int:
    """Return what ranks must agree on of an `op` argument for objects."""
    if not callable(op):
        raise TypeError(f"op must be an MPI.Op or a function, not {type(op).__name__}")
    return op._reduction().code if isinstance(op, Op) else USER_DEFINED


class Collectives(CommBase):
    """The collectives that return when this rank's part is done."""

    __slots__ = ()

    def Barrier(self) -> None:
        """Block until every rank has called this."""
        exchange_now(self._state or self._live(), BARRIER, b"")

    def Bcast(self, buf: BufSpec, root: int = 0) -> None:
        """Copy the root's buffer into everybody's."""
        plans.bcast(self._live(), buf, root).run()

    def Gather(self, sendbuf: BufSpec | InPlace, recvbuf: BufSpecB | None, root: int = 0) -> None:
        """Collect an equal block from each rank on the root."""
        plans.gather(self._live(), sendbuf, recvbuf, root, equal_blocks).run()

    def Gatherv(self, sendbuf: BufSpec | InPlace, recvbuf: BufSpecV | None, root: int = 0) -> None:
        """Collect a block of any size from each rank on the root."""
        plans.gather(self._live(), sendbuf, recvbuf, root, vector).run()

    def Scatter(self, sendbuf: BufSpecB | None, recvbuf: BufSpec | InPlace, root: int = 0) -> None:
        """Give each rank an equal block of the root's buffer."""
        plans.scatter(self._live(), sendbuf, recvbuf, root, equal_blocks).run()

    def Scatterv(self, sendbuf: BufSpecV | None, recvbuf: BufSpec | InPlace, root: int = 0) -> None:
        """Give each rank a block, of any size, of the root's buffer."""
        plans.scatter(self._live(), sendbuf, recvbuf, root, vector).run()

    def Allgather(self, sendbuf: BufSpec | InPlace, recvbuf: BufSpecB) -> None:
        """Collect an equal block from each rank on every rank."""
        plans.allgather(self._live(), sendbuf, recvbuf).run()

    def Allgatherv(self, sendbuf: BufSpec | InPlace, recvbuf: BufSpecV) -> None:
        """Collect a block of any size from each rank on every rank."""
        plans.allgatherv(self._live(), sendbuf, recvbuf).run()

    def Alltoall(self, sendbuf: BufSpecB | InPlace, recvbuf: BufSpecB) -> None:
        """Send each rank an equal block, and receive one from each."""
        plans.alltoall(self._live(), ALLTOALL, sendbuf, recvbuf, equal_blocks).run()

    def Alltoallv(self, sendbuf: BufSpecV | InPlace, recvbuf: BufSpecV) -> None:
        """Like `Alltoall`, with a size for each block."""
        plans.alltoall(self._live(), ALLTOALLV, sendbuf, recvbuf, vector).run()

    def Alltoallw(self, sendbuf: BufSpecW | InPlace, recvbuf: BufSpecW) -> None:
        """Like `Alltoall`, with a size and a datatype for each block."""
        plans.alltoall(self._live(), ALLTOALLW, sendbuf, recvbuf, vector_w).run()

    def Reduce(
        self, sendbuf: BufSpec | InPlace, recvbuf: BufSpec | None, op: Op = SUM, root: int = 0
    ) -> None:
        """Combine the ranks' buffers, element by element, on the root."""
        plans.reduce(self._live(), sendbuf, recvbuf, reduction_of(op), root).run()

    def Allreduce(self, sendbuf: BufSpec | InPlace, recvbuf: BufSpec, op: Op = SUM) -> None:
        """Combine the ranks' buffers, element by element, with the same bits on every rank."""
        plans.allreduce(self._live(), sendbuf, recvbuf, reduction_of(op)).run()

    def Reduce_scatter_block(
        self, sendbuf: BufSpecB | InPlace, recvbuf: BufSpec | BufSpecB, op: Op = SUM
    ) -> None:
        """Combine the ranks' buffers, and give each rank an equal block of the result."""
        plans.reduce_scatter_block(self._live(), sendbuf, recvbuf, reduction_of(op)).run()

    def Reduce_scatter(
        self,
        sendbuf: BufSpec | InPlace,
        recvbuf: BufSpec,
        recvcounts: Sequence[int] | None = None,
        op: Op = SUM,
    ) -> None:
        """Combine the ranks' buffers, and give each rank its count of the result."""
        plans.reduce_scatter(self._live(), sendbuf, recvbuf, recvcounts, reduction_of(op)).run()

    # Objects

    def barrier(self) -> None:
        """Block until every rank has called this."""
        exchange_now(self._state or self._live(), BARRIER, b"")

    def bcast(self, obj: Any, root: int = 0) -> Any:
        """Return a copy of the root's object."""
        return objects.bcast(self._live(), obj, root)

    def gather(self, sendobj: Any, root: int = 0) -> list[Any] | None:
        """Return every rank's object on the root, and None elsewhere."""
        return objects.gather(self._live(), sendobj, root)

    def scatter(self, sendobj: Sequence[Any] | None, root: int = 0) -> Any:
        """Return this rank's item of the root's sequence."""
        return objects.scatter(self._live(), sendobj, root)

    def allgather(self, sendobj: Any) -> list[Any]:
        """Return every rank's object."""
        return objects.allgather(self._state or self._live(), sendobj)

    def alltoall(self, sendobj: Sequence[Any]) -> list[Any]:
        """Send each rank its item, and return the item that each has for this one."""
        return objects.alltoall(self._live(), sendobj)

    def reduce(
        self, sendobj: Any, op: Op | Callable[[Any, Any], Any] = SUM, root: int = 0
    ) -> Any | None:
        """Return the ranks' objects, combined, on the root, and None elsewhere."""
        return objects.reduce(self._live(), sendobj, op, code_of(op), root)

    def allreduce(self, sendobj: Any, op: Op | Callable[[Any, Any], Any] = SUM) -> Any:
        """Return the ranks' objects, combined."""
        return objects.allreduce(self._live(), sendobj, op, code_of(op))
