"""Communicators within one group of ranks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from os import PathLike
from types import ModuleType
from typing import TYPE_CHECKING, Any, AnyStr

from ..._base.arguments import integer
from ..._base.constants import ERR_GROUP, ERR_RANK, ERR_TAG, PROC_NULL, UNDEFINED
from ..._base.errors import MPIError
from ..._collectives import objects, plans
from ..._comm.topologies import Graph, Grid, adjacent, distributed
from ..._core.codes import BLOCKING, NONBLOCKING
from ..group import Group
from ..handle import as_text, expect
from ..info import INFO_NULL, Info, hints_of
from ..op import SUM, Op
from ..request.persistent import Prequest
from .base import PREDEFINED, CommBase, CommState, furnish, parent_for
from .collective import function_of
from .comm import Comm
from .nonblocking import persistent

if TYPE_CHECKING:
    from typing_extensions import Self

    from ..._engine.peers import Peer
    from ..errhandler import Errhandler
    from ..request.request import Request
    from ..typing import BufSpec, InPlace
    from .intercomm import Intercomm
    from .topology import Cartcomm, Distgraphcomm, Graphcomm

__all__ = ["Intracomm"]


@cache  # an import statement takes longer than an exchange between ranks
def _topology() -> ModuleType:
    from . import topology  # handle classes name each other

    return topology


def _intercomm(state: CommState) -> Intercomm:
    from .intercomm import Intercomm  # handle classes name each other

    return Intercomm._of(state)


def _spawn(
    state: CommState,
    commands: Sequence[Any],
    args: Sequence[Sequence[str] | None] | None,
    maxprocs: Sequence[int] | None,
    info: Sequence[Info] | Info | None,
    root: int,
    report: Callable[[list[list[int]]], None],
) -> Intercomm:
    from ..._dynamic import programs, spawning  # here, to keep start-up short

    def describe() -> programs.Order:
        if info is None or isinstance(info, Info):
            return programs.describe(commands, args, maxprocs, hints_of(info))
        hints = [hints_of(each) for each in programs.listed(info, "info")]
        return programs.describe(commands, args, maxprocs, hints)

    return _intercomm(spawning.spawn(state, root, describe, report))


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
        from ..._dynamic import joining  # here, to keep start-up short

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
        from ..._dynamic import joining  # here, to keep start-up short

        members = expect(group, Group)._members()
        origin = joining.qualified(as_text(stringtag), members, PREDEFINED.get("COMM_WORLD"))
        state = joining.among(parent_for(members), members, origin)
        furnish(state, info, errhandler)
        return cls._of(state)

    def Create_cart(
        self, dims: Sequence[int], periods: Sequence[bool] | None = None, reorder: bool = False
    ) -> Cartcomm:
        """Return a communicator whose ranks form a grid. Ranks are never reordered."""
        made: Cartcomm = _topology().Cartcomm._arrange(self._live(), Grid(dims, periods))
        return made

    def Create_graph(
        self, index: Sequence[int], edges: Sequence[int], reorder: bool = False
    ) -> Graphcomm:
        """Return a communicator whose ranks form a graph that all of them know."""
        made: Graphcomm = _topology().Graphcomm._arrange(self._live(), Graph(index, edges))
        return made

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
        state = self._live()
        edges = adjacent(state, sources, destinations, sourceweights, destweights)
        made: Distgraphcomm = _topology().Distgraphcomm._arrange(state, edges)
        return made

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
        state = self._live()
        edges = distributed(state, sources, degrees, destinations, weights)
        made: Distgraphcomm = _topology().Distgraphcomm._arrange(state, edges)
        return made

    def Create_intercomm(
        self, local_leader: int, peer_comm: Intracomm, remote_leader: int, tag: int = 0
    ) -> Intercomm:
        """Return an intercommunicator to the group whose leader ours meets on `peer_comm`."""
        from ..._dynamic import joining  # here, to keep start-up short

        def find_remote() -> tuple[CommState, Peer, int]:
            common = expect(peer_comm, CommBase)._live()
            leader, checked_tag = common.check_address(remote_leader, tag, False)
            if leader == PROC_NULL:
                raise MPIError(ERR_RANK, "the remote leader is PROC_NULL")
            return common, common.peers[leader], checked_tag

        return _intercomm(joining.over_peer_comm(self._live(), local_leader, find_remote))

    def Cart_map(self, dims: Sequence[int], periods: Sequence[bool] | None = None) -> int:
        """Return the rank that this process would have in a grid, or UNDEFINED."""
        state = self._live()
        return state.rank if state.rank < Grid(dims, periods).fit(state) else UNDEFINED

    def Graph_map(self, index: Sequence[int], edges: Sequence[int]) -> int:
        """Return the rank that this process would have in a graph, or UNDEFINED."""
        state = self._live()
        return state.rank if state.rank < Graph(index, edges).fit(state) else UNDEFINED

    def Scan(self, sendbuf: BufSpec | InPlace, recvbuf: BufSpec, op: Op = SUM) -> None:
        """Combine the buffers of this rank and the lower ones."""
        core = (self._state or self._live()).entry
        core.collective(plans.scan, sendbuf, recvbuf, op, 0, BLOCKING)

    def Exscan(self, sendbuf: BufSpec | InPlace, recvbuf: BufSpec, op: Op = SUM) -> None:
        """Combine the buffers of the lower ranks."""
        core = (self._state or self._live()).entry
        core.collective(plans.exscan, sendbuf, recvbuf, op, 0, BLOCKING)

    def Iscan(self, sendbuf: BufSpec | InPlace, recvbuf: BufSpec, op: Op = SUM) -> Request:
        """Start a `Scan`."""
        core = (self._state or self._live()).entry
        return core.collective(plans.scan, sendbuf, recvbuf, op, 0, NONBLOCKING)

    def Iexscan(self, sendbuf: BufSpec | InPlace, recvbuf: BufSpec, op: Op = SUM) -> Request:
        """Start an `Exscan`."""
        core = (self._state or self._live()).entry
        return core.collective(plans.exscan, sendbuf, recvbuf, op, 0, NONBLOCKING)

    def Scan_init(
        self, sendbuf: BufSpec | InPlace, recvbuf: BufSpec, op: Op = SUM, info: Info = INFO_NULL
    ) -> Prequest:
        """Set up a persistent `Scan`."""
        return persistent(self._live(), plans.scan, sendbuf, recvbuf, op, 0)

    def Exscan_init(
        self, sendbuf: BufSpec | InPlace, recvbuf: BufSpec, op: Op = SUM, info: Info = INFO_NULL
    ) -> Prequest:
        """Set up a persistent `Exscan`."""
        return persistent(self._live(), plans.exscan, sendbuf, recvbuf, op, 0)

    def scan(self, sendobj: Any, op: Op | Callable[[Any, Any], Any] = SUM) -> Any:
        """Return the objects of this rank and the lower ones, combined."""
        return objects.scan(self._live(), sendobj, *function_of(op), True)

    def exscan(self, sendobj: Any, op: Op | Callable[[Any, Any], Any] = SUM) -> Any:
        """Return the objects of the lower ranks, combined; None on rank 0."""
        return objects.scan(self._live(), sendobj, *function_of(op), False)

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

        def report(codes: list[list[int]]) -> None:
            if errcodes is not None:
                errcodes[:] = codes[0]

        return _spawn(self._live(), [command], [args], [maxprocs], [info], root, report)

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

        def report(codes: list[list[int]]) -> None:
            if errcodes is not None:
                errcodes[:] = codes

        return _spawn(self._live(), command, args, maxprocs, info, root, report)

    def Accept(self, port_name: str, info: Info = INFO_NULL, root: int = 0) -> Intercomm:
        """Wait for a group to connect to a port, and return an intercommunicator to it."""
        from ..._dynamic import connecting  # here, to keep start-up short

        name, hints = partial(as_text, port_name), partial(hints_of, info)
        return _intercomm(connecting.accept(self._live(), name, hints, root))

    def Connect(self, port_name: str, info: Info = INFO_NULL, root: int = 0) -> Intercomm:
        """Return an intercommunicator to the group that accepts at a port."""
        from ..._dynamic import connecting  # here, to keep start-up short

        name, hints = partial(as_text, port_name), partial(hints_of, info)
        return _intercomm(connecting.connect(self._live(), name, hints, root))
