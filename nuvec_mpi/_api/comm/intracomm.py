"""Communicators within one group of ranks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, AnyStr

from ..._base.arguments import integer
from ..._base.constants import ERR_GROUP, ERR_TAG, UNDEFINED
from ..._collectives import objects, plans
from ..group import Group
from ..handle import expect
from ..info import INFO_NULL, Info
from ..op import SUM, Op
from ..request.persistent import Prequest
from .collective import code_of, reduction_of
from .comm import Comm
from .nonblocking import started

if TYPE_CHECKING:
    from typing_extensions import Self

    from ..errhandler import Errhandler
    from ..request.request import Request
    from ..typing import BufSpec, InPlace
    from .intercomm import Intercomm
    from .topology import Cartcomm, Distgraphcomm, Graphcomm

__all__ = ["Intracomm"]


class Intracomm(Comm):
    """A communicator whose ranks all belong to one group."""

    __slots__ = ()

    def __new__(cls, comm: Comm | None = None) -> Self:
        self = super().__new__(cls, comm)
        if self._state is not None and self._state.split:
            raise TypeError(f"cannot make {cls.__name__} from an intercommunicator")
        return self

    def Create_group(self, group: Group, tag: int = 0) -> Intracomm:
        """Return a communicator of `group`. Only its ranks call this."""
        from .. import joining

        state, members = self._live(), expect(group, Group)._members()
        if not set(members) <= set(state.members):
            raise state.refuse(ERR_GROUP, "the group has ranks that the communicator lacks")
        if (tag := integer(tag)) < 0:
            raise state.refuse(ERR_TAG, f"the tag is negative: {tag}")
        return Intracomm._of(joining.among(state, members, (state.id, tag)))

    @classmethod
    def Create_from_group(
        cls,
        group: Group,
        stringtag: str = "org.mpi4py",
        info: Info = INFO_NULL,
        errhandler: Errhandler | None = None,
    ) -> Intracomm:
        """Return a communicator of `group`, with no parent. Only its ranks call this."""
        from .. import joining

        return cls._of(joining.from_group(group, stringtag, info, errhandler))

    def Create_cart(
        self, dims: Sequence[int], periods: Sequence[bool] | None = None, reorder: bool = False
    ) -> Cartcomm:
        """Return a communicator whose ranks form a grid. Ranks are never reordered."""
        from .neighborhood import Grid
        from .topology import Cartcomm

        return Cartcomm._arrange(self._live(), Grid(dims, periods))

    def Create_graph(
        self, index: Sequence[int], edges: Sequence[int], reorder: bool = False
    ) -> Graphcomm:
        """Return a communicator whose ranks form a graph that all of them know."""
        from .neighborhood import Graph
        from .topology import Graphcomm

        return Graphcomm._arrange(self._live(), Graph(index, edges))

    def Create_dist_graph_adjacent(
        self,
        sources: Sequence[int],
        destinations: Sequence[int],
        sourceweights: Sequence[int] | None = None,
        destweights: Sequence[int] | None = None,
        info: Info = INFO_NULL,
        reorder: bool = False,
    ) -> Distgraphcomm:
        """Return a communicator whose ranks form a graph, each giving its own neighbours."""
        from .neighborhood import adjacent
        from .topology import Distgraphcomm

        state = self._live()
        edges = adjacent(state, sources, destinations, sourceweights, destweights)
        return Distgraphcomm._arrange(state, edges)

    def Create_dist_graph(
        self,
        sources: Sequence[int],
        degrees: Sequence[int],
        destinations: Sequence[int],
        weights: Sequence[int] | None = None,
        info: Info = INFO_NULL,
        reorder: bool = False,
    ) -> Distgraphcomm:
        """Return a communicator whose ranks form a graph, each giving any of its edges."""
        from .neighborhood import distributed
        from .topology import Distgraphcomm

        state = self._live()
        edges = distributed(state, sources, degrees, destinations, weights)
        return Distgraphcomm._arrange(state, edges)

    def Create_intercomm(
        self, local_leader: int, peer_comm: Intracomm, remote_leader: int, tag: int = 0
    ) -> Intercomm:
        """Return an intercommunicator to the group whose leader ours meets on `peer_comm`."""
        from .. import joining

        return joining.over_peer_comm(self._live(), local_leader, peer_comm, remote_leader, tag)

    def Cart_map(self, dims: Sequence[int], periods: Sequence[bool] | None = None) -> int:
        """Return the rank that this process would have in a grid, or UNDEFINED."""
        from .neighborhood import Grid

        state = self._live()
        return state.rank if state.rank < Grid(dims, periods).fit(state) else UNDEFINED

    def Graph_map(self, index: Sequence[int], edges: Sequence[int]) -> int:
        """Return the rank that this process would have in a graph, or UNDEFINED."""
        from .neighborhood import Graph

        state = self._live()
        return state.rank if state.rank < Graph(index, edges).fit(state) else UNDEFINED

    def Scan(self, sendbuf: BufSpec | InPlace, recvbuf: BufSpec, op: Op = SUM) -> None:
        """Combine the buffers of this rank and the lower ones."""
        plans.scan(self._live(), sendbuf, recvbuf, reduction_of(op), True).run()

    def Exscan(self, sendbuf: BufSpec | InPlace, recvbuf: BufSpec, op: Op = SUM) -> None:
        """Combine the buffers of the lower ranks."""
        plans.scan(self._live(), sendbuf, recvbuf, reduction_of(op), False).run()

    def Iscan(self, sendbuf: BufSpec | InPlace, recvbuf: BufSpec, op: Op = SUM) -> Request:
        """Start a `Scan`."""
        return started(plans.scan(self._live(), sendbuf, recvbuf, reduction_of(op), True))

    def Iexscan(self, sendbuf: BufSpec | InPlace, recvbuf: BufSpec, op: Op = SUM) -> Request:
        """Start an `Exscan`."""
        return started(plans.scan(self._live(), sendbuf, recvbuf, reduction_of(op), False))

    def Scan_init(
        self, sendbuf: BufSpec | InPlace, recvbuf: BufSpec, op: Op = SUM, info: Info = INFO_NULL
    ) -> Prequest:
        """Set up a persistent `Scan`."""
        return Prequest._repeating(
            plans.scan(self._live(), sendbuf, recvbuf, reduction_of(op), True)
        )

    def Exscan_init(
        self, sendbuf: BufSpec | InPlace, recvbuf: BufSpec, op: Op = SUM, info: Info = INFO_NULL
    ) -> Prequest:
        """Set up a persistent `Exscan`."""
        return Prequest._repeating(
            plans.scan(self._live(), sendbuf, recvbuf, reduction_of(op), False)
        )

    def scan(self, sendobj: Any, op: Op | Callable[[Any, Any], Any] = SUM) -> Any:
        """Return the objects of this rank and the lower ones, combined."""
        return objects.scan(self._live(), sendobj, op, code_of(op), True)

    def exscan(self, sendobj: Any, op: Op | Callable[[Any, Any], Any] = SUM) -> Any:
        """Return the objects of the lower ranks, combined; None on rank 0."""
        return objects.scan(self._live(), sendobj, op, code_of(op), False)

    # Other jobs

    def Spawn(
        self,
        command: PathLike[AnyStr] | str | bytes,
        args: Sequence[str] | None = None,
        maxprocs: int = 1,
        info: Info = INFO_NULL,
        root: int = 0,
        errcodes: list[int] | None = None,
    ) -> Intercomm:
        """Start a new job, and return an intercommunicator to it."""
        from .. import dynamic

        return dynamic.spawn(self._live(), command, args, maxprocs, info, root, errcodes)

    def Spawn_multiple(
        self,
        command: Sequence[PathLike[AnyStr] | str | bytes],
        args: Sequence[Sequence[str]] | None = None,
        maxprocs: Sequence[int] | None = None,
        info: Sequence[Info] | Info = INFO_NULL,
        root: int = 0,
        errcodes: list[list[int]] | None = None,
    ) -> Intercomm:
        """Start a new job of several programs, and return an intercommunicator to it."""
        from .. import dynamic

        return dynamic.spawn_multiple(self._live(), command, args, maxprocs, info, root, errcodes)

    def Accept(self, port_name: str, info: Info = INFO_NULL, root: int = 0) -> Intercomm:
        """Wait for a group to connect to a port, and return an intercommunicator to it."""
        from .. import dynamic

        return dynamic.accept(self._live(), port_name, info, root)

    def Connect(self, port_name: str, info: Info = INFO_NULL, root: int = 0) -> Intercomm:
        """Return an intercommunicator to the group that accepts at a port."""
        from .. import dynamic

        return dynamic.connect(self._live(), port_name, info, root)
