"""A communicator's nonblocking and persistent collectives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..._collectives import plans
from ..._collectives.plans import equal_blocks
from ..._data.specs import vector, vector_w
from ..._engine.signature import ALLTOALL, ALLTOALLV, ALLTOALLW
from ..info import INFO_NULL, Info
from ..op import SUM, Op
from ..request.persistent import Prequest
from ..request.request import Pending, Request
from .base import CommBase
from .collective import reduction_of

if TYPE_CHECKING:
    from ..._collectives.driver import Plan
    from ..typing import BufSpec, BufSpecB, BufSpecV, BufSpecW, InPlace


def started(plan: Plan) -> Request:
    """Start a collective, and return its request."""
    return Request._of(Pending(plan.context, plan.start()))


class NonblockingCollectives(CommBase):
    """The collectives that return a request."""

    __slots__ = ()

    def Ibarrier(self) -> Request:
        """Start a `Barrier`."""
        return started(plans.barrier(self._live()))

    def Ibcast(self, buf: BufSpec, root: int = 0) -> Request:
        """Start a `Bcast`."""
        return started(plans.bcast(self._live(), buf, root))

    def Igather(
        self, sendbuf: BufSpec | InPlace, recvbuf: BufSpecB | None, root: int = 0
    ) -> Request:
        """Start a `Gather`."""
        return started(plans.gather(self._live(), sendbuf, recvbuf, root, equal_blocks))

    def Igatherv(
        self, sendbuf: BufSpec | InPlace, recvbuf: BufSpecV | None, root: int = 0
    ) -> Request:
        """Start a `Gatherv`."""
        return started(plans.gather(self._live(), sendbuf, recvbuf, root, vector))

    def Iscatter(
        self, sendbuf: BufSpecB | None, recvbuf: BufSpec | InPlace, root: int = 0
    ) -> Request:
        """Start a `Scatter`."""
        return started(plans.scatter(self._live(), sendbuf, recvbuf, root, equal_blocks))

    def Iscatterv(
        self, sendbuf: BufSpecV | None, recvbuf: BufSpec | InPlace, root: int = 0
    ) -> Request:
        """Start a `Scatterv`."""
        return started(plans.scatter(self._live(), sendbuf, recvbuf, root, vector))

    def Iallgather(self, sendbuf: BufSpec | InPlace, recvbuf: BufSpecB) -> Request:
        """Start an `Allgather`."""
        return started(plans.allgather(self._live(), sendbuf, recvbuf))

    def Iallgatherv(self, sendbuf: BufSpec | InPlace, recvbuf: BufSpecV) -> Request:
        """Start an `Allgatherv`."""
        return started(plans.allgatherv(self._live(), sendbuf, recvbuf))

    def Ialltoall(self, sendbuf: BufSpecB | InPlace, recvbuf: BufSpecB) -> Request:
        """Start an `Alltoall`."""
        return started(plans.alltoall(self._live(), ALLTOALL, sendbuf, recvbuf, equal_blocks))

    def Ialltoallv(self, sendbuf: BufSpecV | InPlace, recvbuf: BufSpecV) -> Request:
        """Start an `Alltoallv`."""
        return started(plans.alltoall(self._live(), ALLTOALLV, sendbuf, recvbuf, vector))

    def Ialltoallw(self, sendbuf: BufSpecW | InPlace, recvbuf: BufSpecW) -> Request:
        """Start an `Alltoallw`."""
        return started(plans.alltoall(self._live(), ALLTOALLW, sendbuf, recvbuf, vector_w))

    def Ireduce(
        self, sendbuf: BufSpec | InPlace, recvbuf: BufSpec | None, op: Op = SUM, root: int = 0
    ) -> Request:
        """Start a `Reduce`."""
        return started(plans.reduce(self._live(), sendbuf, recvbuf, reduction_of(op), root))

    def Iallreduce(self, sendbuf: BufSpec | InPlace, recvbuf: BufSpec, op: Op = SUM) -> Request:
        """Start an `Allreduce`."""
        return started(plans.allreduce(self._live(), sendbuf, recvbuf, reduction_of(op)))

    def Ireduce_scatter_block(
        self, sendbuf: BufSpecB | InPlace, recvbuf: BufSpec | BufSpecB, op: Op = SUM
    ) -> Request:
        """Start a `Reduce_scatter_block`."""
        return started(plans.reduce_scatter_block(self._live(), sendbuf, recvbuf, reduction_of(op)))

    def Ireduce_scatter(
        self,
        sendbuf: BufSpec | InPlace,
        recvbuf: BufSpec,
        recvcounts: Sequence[int] | None = None,
        op: Op = SUM,
    ) -> Request:
        """Start a `Reduce_scatter`."""
        return started(
            plans.reduce_scatter(self._live(), sendbuf, recvbuf, recvcounts, reduction_of(op))
        )

    def Barrier_init(self, info: Info = INFO_NULL) -> Prequest:
        """Set up a persistent `Barrier`."""
        return Prequest._repeating(plans.barrier(self._live()))

    def Bcast_init(self, buf: BufSpec, root: int = 0, info: Info = INFO_NULL) -> Prequest:
        """Set up a persistent `Bcast`."""
        return Prequest._repeating(plans.bcast(self._live(), buf, root))

    def Gather_init(
        self,
        sendbuf: BufSpec | InPlace,
        recvbuf: BufSpecB | None,
        root: int = 0,
        info: Info = INFO_NULL,
    ) -> Prequest:
        """Set up a persistent `Gather`."""
        return Prequest._repeating(plans.gather(self._live(), sendbuf, recvbuf, root, equal_blocks))

    def Gatherv_init(
        self,
        sendbuf: BufSpec | InPlace,
        recvbuf: BufSpecV | None,
        root: int = 0,
        info: Info = INFO_NULL,
    ) -> Prequest:
        """Set up a persistent `Gatherv`."""
        return Prequest._repeating(plans.gather(self._live(), sendbuf, recvbuf, root, vector))

    def Scatter_init(
        self,
        sendbuf: BufSpecB | None,
        recvbuf: BufSpec | InPlace,
        root: int = 0,
        info: Info = INFO_NULL,
    ) -> Prequest:
        """Set up a persistent `Scatter`."""
        return Prequest._repeating(
            plans.scatter(self._live(), sendbuf, recvbuf, root, equal_blocks)
        )

    def Scatterv_init(
        self,
        sendbuf: BufSpecV | None,
        recvbuf: BufSpec | InPlace,
        root: int = 0,
        info: Info = INFO_NULL,
    ) -> Prequest:
        """Set up a persistent `Scatterv`."""
        return Prequest._repeating(plans.scatter(self._live(), sendbuf, recvbuf, root, vector))

    def Allgather_init(
        self, sendbuf: BufSpec | InPlace, recvbuf: BufSpecB, info: Info = INFO_NULL
    ) -> Prequest:
        """Set up a persistent `Allgather`."""
        return Prequest._repeating(plans.allgather(self._live(), sendbuf, recvbuf))

    def Allgatherv_init(
        self, sendbuf: BufSpec | InPlace, recvbuf: BufSpecV, info: Info = INFO_NULL
    ) -> Prequest:
        """Set up a persistent `Allgatherv`."""
        return Prequest._repeating(plans.allgatherv(self._live(), sendbuf, recvbuf))

    def Alltoall_init(
        self, sendbuf: BufSpecB | InPlace, recvbuf: BufSpecB, info: Info = INFO_NULL
    ) -> Prequest:
        """Set up a persistent `Alltoall`."""
        return Prequest._repeating(
            plans.alltoall(self._live(), ALLTOALL, sendbuf, recvbuf, equal_blocks)
        )

    def Alltoallv_init(
        self, sendbuf: BufSpecV | InPlace, recvbuf: BufSpecV, info: Info = INFO_NULL
    ) -> Prequest:
        """Set up a persistent `Alltoallv`."""
        return Prequest._repeating(
            plans.alltoall(self._live(), ALLTOALLV, sendbuf, recvbuf, vector)
        )

    def Alltoallw_init(
        self, sendbuf: BufSpecW | InPlace, recvbuf: BufSpecW, info: Info = INFO_NULL
    ) -> Prequest:
        """Set up a persistent `Alltoallw`."""
        return Prequest._repeating(
            plans.alltoall(self._live(), ALLTOALLW, sendbuf, recvbuf, vector_w)
        )

    def Reduce_init(
        self,
        sendbuf: BufSpec | InPlace,
        recvbuf: BufSpec | None,
        op: Op = SUM,
        root: int = 0,
        info: Info = INFO_NULL,
    ) -> Prequest:
        """Set up a persistent `Reduce`."""
        return Prequest._repeating(
            plans.reduce(self._live(), sendbuf, recvbuf, reduction_of(op), root)
        )

    def Allreduce_init(
        self, sendbuf: BufSpec | InPlace, recvbuf: BufSpec, op: Op = SUM, info: Info = INFO_NULL
    ) -> Prequest:
        """Set up a persistent `Allreduce`."""
        return Prequest._repeating(
            plans.allreduce(self._live(), sendbuf, recvbuf, reduction_of(op))
        )

    def Reduce_scatter_block_init(
        self,
        sendbuf: BufSpecB | InPlace,
        recvbuf: BufSpec | BufSpecB,
        op: Op = SUM,
        info: Info = INFO_NULL,
    ) -> Prequest:
        """Set up a persistent `Reduce_scatter_block`."""
        return Prequest._repeating(
            plans.reduce_scatter_block(self._live(), sendbuf, recvbuf, reduction_of(op))
        )

    def Reduce_scatter_init(
        self,
        sendbuf: BufSpec | InPlace,
        recvbuf: BufSpec,
        recvcounts: Sequence[int] | None = None,
        op: Op = SUM,
        info: Info = INFO_NULL,
    ) -> Prequest:
        """Set up a persistent `Reduce_scatter`."""
        return Prequest._repeating(
            plans.reduce_scatter(self._live(), sendbuf, recvbuf, recvcounts, reduction_of(op))
        )
