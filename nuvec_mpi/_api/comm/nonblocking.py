"""A communicator's nonblocking and persistent collectives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..._collectives import plans
from ..._collectives.internal import persist
from ..._core.codes import NONBLOCKING
from ..info import INFO_NULL, Info
from ..op import SUM, Op
from ..request.persistent import Prequest
from ..request.request import Request
from .base import CommBase, CommState

if TYPE_CHECKING:
    from ..._core.interface import Planner
    from ..typing import BufSpec, BufSpecB, BufSpecV, BufSpecW, InPlace


def persistent(state: CommState, planner: Planner, *arguments: Any) -> Prequest:
    """Set up a persistent collective, given what its planner takes."""
    request: Prequest = persist(state, planner(state, *arguments))
    return request


class NonblockingCollectives(CommBase):
    """The collectives that return a request."""

    __slots__ = ()

    def Ibarrier(self) -> Request:
        """Start a `Barrier`."""
        core = (self._state or self._live()).entry
        return core.collective(plans.barrier, None, None, None, 0, NONBLOCKING)

    def Ibcast(self, buf: BufSpec, root: int = 0) -> Request:
        """Start a `Bcast`."""
        core = (self._state or self._live()).entry
        return core.collective(plans.bcast, buf, buf, None, root, NONBLOCKING)

    def Igather(
        self, sendbuf: BufSpec | InPlace, recvbuf: BufSpecB | None, root: int = 0
    ) -> Request:
        """Start a `Gather`."""
        core = (self._state or self._live()).entry
        return core.collective(plans.gather, sendbuf, recvbuf, None, root, NONBLOCKING)

    def Igatherv(
        self, sendbuf: BufSpec | InPlace, recvbuf: BufSpecV | None, root: int = 0
    ) -> Request:
        """Start a `Gatherv`."""
        core = (self._state or self._live()).entry
        return core.collective(plans.gatherv, sendbuf, recvbuf, None, root, NONBLOCKING)

    def Iscatter(
        self, sendbuf: BufSpecB | None, recvbuf: BufSpec | InPlace, root: int = 0
    ) -> Request:
        """Start a `Scatter`."""
        core = (self._state or self._live()).entry
        return core.collective(plans.scatter, sendbuf, recvbuf, None, root, NONBLOCKING)

    def Iscatterv(
        self, sendbuf: BufSpecV | None, recvbuf: BufSpec | InPlace, root: int = 0
    ) -> Request:
        """Start a `Scatterv`."""
        core = (self._state or self._live()).entry
        return core.collective(plans.scatterv, sendbuf, recvbuf, None, root, NONBLOCKING)

    def Iallgather(self, sendbuf: BufSpec | InPlace, recvbuf: BufSpecB) -> Request:
        """Start an `Allgather`."""
        core = (self._state or self._live()).entry
        return core.collective(plans.allgather, sendbuf, recvbuf, None, 0, NONBLOCKING)

    def Iallgatherv(self, sendbuf: BufSpec | InPlace, recvbuf: BufSpecV) -> Request:
        """Start an `Allgatherv`."""
        core = (self._state or self._live()).entry
        return core.collective(plans.allgatherv, sendbuf, recvbuf, None, 0, NONBLOCKING)

    def Ialltoall(self, sendbuf: BufSpecB | InPlace, recvbuf: BufSpecB) -> Request:
        """Start an `Alltoall`."""
        core = (self._state or self._live()).entry
        return core.collective(plans.alltoall, sendbuf, recvbuf, None, 0, NONBLOCKING)

    def Ialltoallv(self, sendbuf: BufSpecV | InPlace, recvbuf: BufSpecV) -> Request:
        """Start an `Alltoallv`."""
        core = (self._state or self._live()).entry
        return core.collective(plans.alltoallv, sendbuf, recvbuf, None, 0, NONBLOCKING)

    def Ialltoallw(self, sendbuf: BufSpecW | InPlace, recvbuf: BufSpecW) -> Request:
        """Start an `Alltoallw`."""
        core = (self._state or self._live()).entry
        return core.collective(plans.alltoallw, sendbuf, recvbuf, None, 0, NONBLOCKING)

    def Ireduce(
        self, sendbuf: BufSpec | InPlace, recvbuf: BufSpec | None, op: Op = SUM, root: int = 0
    ) -> Request:
        """Start a `Reduce`."""
        core = (self._state or self._live()).entry
        return core.collective(plans.reduce, sendbuf, recvbuf, op, root, NONBLOCKING)

    def Iallreduce(self, sendbuf: BufSpec | InPlace, recvbuf: BufSpec, op: Op = SUM) -> Request:
        """Start an `Allreduce`."""
        core = (self._state or self._live()).entry
        return core.collective(plans.allreduce, sendbuf, recvbuf, op, 0, NONBLOCKING)

    def Ireduce_scatter_block(
        self, sendbuf: BufSpecB | InPlace, recvbuf: BufSpec | BufSpecB, op: Op = SUM
    ) -> Request:
        """Start a `Reduce_scatter_block`."""
        core = (self._state or self._live()).entry
        return core.collective(plans.reduce_scatter_block, sendbuf, recvbuf, op, 0, NONBLOCKING)

    def Ireduce_scatter(
        self,
        sendbuf: BufSpec | InPlace,
        recvbuf: BufSpec,
        recvcounts: Sequence[int] | None = None,
        op: Op = SUM,
    ) -> Request:
        """Start a `Reduce_scatter`."""
        core = (self._state or self._live()).entry
        return core.collective(plans.reduce_scatter, sendbuf, recvbuf, op, recvcounts, NONBLOCKING)

    def Barrier_init(self, info: Info = INFO_NULL) -> Prequest:
        """Set up a persistent `Barrier`."""
        return persistent(self._live(), plans.barrier, None, None, None, 0)

    def Bcast_init(self, buf: BufSpec, root: int = 0, info: Info = INFO_NULL) -> Prequest:
        """Set up a persistent `Bcast`."""
        return persistent(self._live(), plans.bcast, buf, buf, None, root)

    def Gather_init(
        self,
        sendbuf: BufSpec | InPlace,
        recvbuf: BufSpecB | None,
        root: int = 0,
        info: Info = INFO_NULL,
    ) -> Prequest:
        """Set up a persistent `Gather`."""
        return persistent(self._live(), plans.gather, sendbuf, recvbuf, None, root)

    def Gatherv_init(
        self,
        sendbuf: BufSpec | InPlace,
        recvbuf: BufSpecV | None,
        root: int = 0,
        info: Info = INFO_NULL,
    ) -> Prequest:
        """Set up a persistent `Gatherv`."""
        return persistent(self._live(), plans.gatherv, sendbuf, recvbuf, None, root)

    def Scatter_init(
        self,
        sendbuf: BufSpecB | None,
        recvbuf: BufSpec | InPlace,
        root: int = 0,
        info: Info = INFO_NULL,
    ) -> Prequest:
        """Set up a persistent `Scatter`."""
        return persistent(self._live(), plans.scatter, sendbuf, recvbuf, None, root)

    def Scatterv_init(
        self,
        sendbuf: BufSpecV | None,
        recvbuf: BufSpec | InPlace,
        root: int = 0,
        info: Info = INFO_NULL,
    ) -> Prequest:
        """Set up a persistent `Scatterv`."""
        return persistent(self._live(), plans.scatterv, sendbuf, recvbuf, None, root)

    def Allgather_init(
        self, sendbuf: BufSpec | InPlace, recvbuf: BufSpecB, info: Info = INFO_NULL
    ) -> Prequest:
        """Set up a persistent `Allgather`."""
        return persistent(self._live(), plans.allgather, sendbuf, recvbuf, None, 0)

    def Allgatherv_init(
        self, sendbuf: BufSpec | InPlace, recvbuf: BufSpecV, info: Info = INFO_NULL
    ) -> Prequest:
        """Set up a persistent `Allgatherv`."""
        return persistent(self._live(), plans.allgatherv, sendbuf, recvbuf, None, 0)

    def Alltoall_init(
        self, sendbuf: BufSpecB | InPlace, recvbuf: BufSpecB, info: Info = INFO_NULL
    ) -> Prequest:
        """Set up a persistent `Alltoall`."""
        return persistent(self._live(), plans.alltoall, sendbuf, recvbuf, None, 0)

    def Alltoallv_init(
        self, sendbuf: BufSpecV | InPlace, recvbuf: BufSpecV, info: Info = INFO_NULL
    ) -> Prequest:
        """Set up a persistent `Alltoallv`."""
        return persistent(self._live(), plans.alltoallv, sendbuf, recvbuf, None, 0)

    def Alltoallw_init(
        self, sendbuf: BufSpecW | InPlace, recvbuf: BufSpecW, info: Info = INFO_NULL
    ) -> Prequest:
        """Set up a persistent `Alltoallw`."""
        return persistent(self._live(), plans.alltoallw, sendbuf, recvbuf, None, 0)

    def Reduce_init(
        self,
        sendbuf: BufSpec | InPlace,
        recvbuf: BufSpec | None,
        op: Op = SUM,
        root: int = 0,
        info: Info = INFO_NULL,
    ) -> Prequest:
        """Set up a persistent `Reduce`."""
        return persistent(self._live(), plans.reduce, sendbuf, recvbuf, op, root)

    def Allreduce_init(
        self, sendbuf: BufSpec | InPlace, recvbuf: BufSpec, op: Op = SUM, info: Info = INFO_NULL
    ) -> Prequest:
        """Set up a persistent `Allreduce`."""
        return persistent(self._live(), plans.allreduce, sendbuf, recvbuf, op, 0)

    def Reduce_scatter_block_init(
        self,
        sendbuf: BufSpecB | InPlace,
        recvbuf: BufSpec | BufSpecB,
        op: Op = SUM,
        info: Info = INFO_NULL,
    ) -> Prequest:
        """Set up a persistent `Reduce_scatter_block`."""
        return persistent(self._live(), plans.reduce_scatter_block, sendbuf, recvbuf, op, 0)

    def Reduce_scatter_init(
        self,
        sendbuf: BufSpec | InPlace,
        recvbuf: BufSpec,
        recvcounts: Sequence[int] | None = None,
        op: Op = SUM,
        info: Info = INFO_NULL,
    ) -> Prequest:
        """Set up a persistent `Reduce_scatter`."""
        return persistent(self._live(), plans.reduce_scatter, sendbuf, recvbuf, op, recvcounts)
