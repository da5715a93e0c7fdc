"""Communicators with a topology, and their neighbourhood collectives."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from ..._base.arguments import integer
from ..._base.constants import ERR_ARG, ERR_TOPOLOGY, PROC_NULL
from ..._collectives import objects, plans
from ..._collectives.algorithms.moving import Neighborhood
from ..._collectives.binding import Splitter, equal_blocks, vector, vector_w
from ..._comm.communicator import split
from ..._comm.topologies import Compute_dims, Edges, Graph, Grid, Topology, arrange
from ..._core.codes import BLOCKING, NONBLOCKING
from ..._core.plan import Plan
from ..._data.pickling import dump
from ..._data.specs import integers
from ..._engine import signature as kinds
from ..info import INFO_NULL, Info
from ..request.persistent import Prequest
from .comm import Comm
from .intracomm import Intracomm
from .nonblocking import persistent

if TYPE_CHECKING:
    from typing_extensions import Self

    from ..request.request import Request
    from ..typing import BufSpec, BufSpecB, BufSpecV, BufSpecW
    from .base import CommState

__all__ = ["Cartcomm", "Compute_dims", "Distgraphcomm", "Graphcomm", "Topocomm"]

Shape = TypeVar("Shape", bound=Topology)
T = TypeVar("T")


def _neighborhood(state: CommState) -> Neighborhood:
    if state.topology is None:
        raise state.refuse(ERR_TOPOLOGY, "this communicator has no topology of that kind")
    return state.topology.neighborhood(state)


def _plan(
    kind: int, split: Splitter, state: CommState, sendbuf: Any, recvbuf: Any, *unused: Any
) -> Plan:
    return plans.neighbors(state, _neighborhood(state), kind, split, sendbuf, recvbuf)


_neighbor_allgather = partial(_plan, kinds.NEIGHBOR_ALLGATHER, equal_blocks)
_neighbor_allgatherv = partial(_plan, kinds.NEIGHBOR_ALLGATHER, vector)
_neighbor_alltoall = partial(_plan, kinds.NEIGHBOR_ALLTOALL, equal_blocks)
_neighbor_alltoallv = partial(_plan, kinds.NEIGHBOR_ALLTOALL, vector)
_neighbor_alltoallw = partial(_plan, kinds.NEIGHBOR_ALLTOALL, vector_w)


class Topocomm(Intracomm):
    """A communicator in which each rank has neighbours."""

    __slots__ = ()
    _shape_class: ClassVar[type[Topology]] = Topology

    def __new__(cls, comm: Comm | None = None) -> Self:
        self = super().__new__(cls, comm)
        if self._state is not None and not isinstance(self._state.topology, cls._shape_class):
            raise TypeError(f"cannot make {cls.__name__} from a communicator without its topology")
        return self

    @classmethod
    def _arrange(cls, parent: CommState, shape: Topology) -> Self:
        """Return a communicator of the first ranks of `parent`, in this shape."""
        state = arrange(parent, shape)
        if state is not None:
            state.topology = shape
        return cls._of(state)

    def _shape(self, kind: type[Shape]) -> Shape:
        state = self._live()
        if not isinstance(state.topology, kind):
            raise state.refuse(ERR_TOPOLOGY, "this communicator has no topology of that kind")
        return state.topology

    def _edges(self) -> tuple[list[int], list[int]]:
        return self._shape(Topology).neighbors(self._live().rank)

    def Neighbor_allgather(self, sendbuf: BufSpec, recvbuf: BufSpecB) -> None:
        """Send a buffer to each neighbour, and receive an equal block from each."""
        core = (self._state or self._live()).entry
        core.collective(_neighbor_allgather, sendbuf, recvbuf, None, 0, BLOCKING)

    def Neighbor_allgatherv(self, sendbuf: BufSpec, recvbuf: BufSpecV) -> None:
        """Send a buffer to each neighbour, and receive a block of any size from each."""
        core = (self._state or self._live()).entry
        core.collective(_neighbor_allgatherv, sendbuf, recvbuf, None, 0, BLOCKING)

    def Neighbor_alltoall(self, sendbuf: BufSpecB, recvbuf: BufSpecB) -> None:
        """Send each neighbour an equal block, and receive one from each."""
        core = (self._state or self._live()).entry
        core.collective(_neighbor_alltoall, sendbuf, recvbuf, None, 0, BLOCKING)

    def Neighbor_alltoallv(self, sendbuf: BufSpecV, recvbuf: BufSpecV) -> None:
        """Like `Neighbor_alltoall`, with a size for each block."""
        core = (self._state or self._live()).entry
        core.collective(_neighbor_alltoallv, sendbuf, recvbuf, None, 0, BLOCKING)

    def Neighbor_alltoallw(self, sendbuf: BufSpecW, recvbuf: BufSpecW) -> None:
        """Like `Neighbor_alltoall`, with a size and a datatype for each block."""
        core = (self._state or self._live()).entry
        core.collective(_neighbor_alltoallw, sendbuf, recvbuf, None, 0, BLOCKING)

    def Ineighbor_allgather(self, sendbuf: BufSpec, recvbuf: BufSpecB) -> Request:
        """Start a `Neighbor_allgather`."""
        core = (self._state or self._live()).entry
        return core.collective(_neighbor_allgather, sendbuf, recvbuf, None, 0, NONBLOCKING)

    def Ineighbor_allgatherv(self, sendbuf: BufSpec, recvbuf: BufSpecV) -> Request:
        """Start a `Neighbor_allgatherv`."""
        core = (self._state or self._live()).entry
        return core.collective(_neighbor_allgatherv, sendbuf, recvbuf, None, 0, NONBLOCKING)

    def Ineighbor_alltoall(self, sendbuf: BufSpecB, recvbuf: BufSpecB) -> Request:
        """Start a `Neighbor_alltoall`."""
        core = (self._state or self._live()).entry
        return core.collective(_neighbor_alltoall, sendbuf, recvbuf, None, 0, NONBLOCKING)

    def Ineighbor_alltoallv(self, sendbuf: BufSpecV, recvbuf: BufSpecV) -> Request:
        """Start a `Neighbor_alltoallv`."""
        core = (self._state or self._live()).entry
        return core.collective(_neighbor_alltoallv, sendbuf, recvbuf, None, 0, NONBLOCKING)

    def Ineighbor_alltoallw(self, sendbuf: BufSpecW, recvbuf: BufSpecW) -> Request:
        """Start a `Neighbor_alltoallw`."""
        core = (self._state or self._live()).entry
        return core.collective(_neighbor_alltoallw, sendbuf, recvbuf, None, 0, NONBLOCKING)

    def Neighbor_allgather_init(
        self, sendbuf: BufSpec, recvbuf: BufSpecB, info: Info = INFO_NULL
    ) -> Prequest:
        """Set up a persistent `Neighbor_allgather`."""
        return persistent(self._live(), _neighbor_allgather, sendbuf, recvbuf, None, 0)

    def Neighbor_allgatherv_init(
        self, sendbuf: BufSpec, recvbuf: BufSpecV, info: Info = INFO_NULL
    ) -> Prequest:
        """Set up a persistent `Neighbor_allgatherv`."""
        return persistent(self._live(), _neighbor_allgatherv, sendbuf, recvbuf, None, 0)

    def Neighbor_alltoall_init(
        self, sendbuf: BufSpecB, recvbuf: BufSpecB, info: Info = INFO_NULL
    ) -> Prequest:
        """Set up a persistent `Neighbor_alltoall`."""
        return persistent(self._live(), _neighbor_alltoall, sendbuf, recvbuf, None, 0)

    def Neighbor_alltoallv_init(
        self, sendbuf: BufSpecV, recvbuf: BufSpecV, info: Info = INFO_NULL
    ) -> Prequest:
        """Set up a persistent `Neighbor_alltoallv`."""
        return persistent(self._live(), _neighbor_alltoallv, sendbuf, recvbuf, None, 0)

    def Neighbor_alltoallw_init(
        self, sendbuf: BufSpecW, recvbuf: BufSpecW, info: Info = INFO_NULL
    ) -> Prequest:
        """Set up a persistent `Neighbor_alltoallw`."""
        return persistent(self._live(), _neighbor_alltoallw, sendbuf, recvbuf, None, 0)

    def neighbor_allgather(self, sendobj: Any) -> list[Any]:
        """Send an object to each neighbour, and return the one from each."""
        state = self._live()
        return objects.neighbors(
            state, _neighborhood(state), kinds.OBJECT_NEIGHBOR_ALLGATHER, [dump(sendobj)]
        )

    def neighbor_alltoall(self, sendobj: list[Any]) -> list[Any]:
        """Send each neighbour its item, and return the item from each."""
        state = self._live()
        neighborhood = _neighborhood(state)
        payloads = objects.dump_each(sendobj, len(neighborhood.destinations))
        return objects.neighbors(state, neighborhood, kinds.OBJECT_NEIGHBOR_ALLTOALL, payloads)

    @property
    def degrees(self) -> tuple[int, int]:
        """The numbers of incoming and of outgoing edges."""
        return self.indegree, self.outdegree

    @property
    def indegree(self) -> int:
        """The number of incoming edges."""
        return len(self.inedges)

    @property
    def outdegree(self) -> int:
        """The number of outgoing edges."""
        return len(self.outedges)

    @property
    def inoutedges(self) -> tuple[list[int], list[int]]:
        """The ranks that this one receives from, and those that it sends to."""
        return self._edges()

    @property
    def inedges(self) -> list[int]:
        """The ranks that this one receives from."""
        return self._edges()[0]

    @property
    def outedges(self) -> list[int]:
        """The ranks that this one sends to."""
        return self._edges()[1]


class Cartcomm(Topocomm):
    """A communicator whose ranks form a grid."""

    __slots__ = ()
    _shape_class = Grid

    def Get_dim(self) -> int:
        """Return the number of axes."""
        return len(self._shape(Grid).dims)

    def Get_topo(self) -> tuple[list[int], list[int], list[int]]:
        """Return the dimensions, which of them wrap, and this rank's place."""
        grid = self._shape(Grid)
        return grid.dims[:], grid.periods[:], grid.coords(self._live().rank)

    def Get_cart_rank(self, coords: Sequence[int]) -> int:
        """Return the rank at a place."""
        grid = self._shape(Grid)
        rank = grid.rank_at(integers(coords, len(grid.dims)))
        if rank == PROC_NULL:
            raise self._live().refuse(ERR_ARG, f"{list(coords)} is outside the grid {grid.dims}")
        return rank

    def Get_coords(self, rank: int) -> list[int]:
        """Return a rank's place."""
        return self._shape(Grid).coords(integer(rank))

    def Shift(self, direction: int, disp: int) -> tuple[int, int]:
        """Return the source and the destination of a shift along an axis."""
        state, grid, by = self._live(), self._shape(Grid), integer(disp)
        if not 0 <= (direction := integer(direction)) < len(grid.dims):
            raise state.refuse(ERR_ARG, f"the grid {grid.dims} has no axis {direction}")
        return grid.shifted(state.rank, direction, -by), grid.shifted(state.rank, direction, by)

    def Sub(self, remain_dims: Sequence[bool]) -> Cartcomm:
        """Return the slice of the grid through this rank, along the axes that remain."""
        state, grid = self._live(), self._shape(Grid)
        first, shape = grid.slice_at(state.rank, [*remain_dims])
        part = split(state, kinds.TOPOLOGY, first, state.rank)
        assert part is not None
        part.topology = shape
        return Cartcomm._of(part)

    @property
    def dim(self) -> int:
        """The number of axes."""
        return self.Get_dim()

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self.Get_dim()

    @property
    def topo(self) -> tuple[list[int], list[int], list[int]]:
        """The dimensions, which of them wrap, and this rank's place."""
        return self.Get_topo()

    @property
    def dims(self) -> list[int]:
        """The number of ranks along each axis."""
        return self.Get_topo()[0]

    @property
    def periods(self) -> list[int]:
        """Whether each axis wraps."""
        return self.Get_topo()[1]

    @property
    def coords(self) -> list[int]:
        """This rank's place."""
        return self.Get_topo()[2]


class Graphcomm(Topocomm):
    """A communicator whose ranks form a graph that all of them know."""

    __slots__ = ()
    _shape_class = Graph

    def Get_dims(self) -> tuple[int, int]:
        """Return the numbers of nodes and of edges."""
        graph = self._shape(Graph)
        return len(graph.ends), len(graph.edges)

    def Get_topo(self) -> tuple[list[int], list[int]]:
        """Return the index and the edges."""
        graph = self._shape(Graph)
        return graph.ends[:], graph.edges[:]

    def Get_neighbors_count(self, rank: int) -> int:
        """Return how many neighbours a rank has."""
        return len(self.Get_neighbors(rank))

    def Get_neighbors(self, rank: int) -> list[int]:
        """Return a rank's neighbours."""
        return self._shape(Graph).neighbors(rank)[0]

    @property
    def dims(self) -> tuple[int, int]:
        """The numbers of nodes and of edges."""
        return self.Get_dims()

    @property
    def nnodes(self) -> int:
        """The number of nodes."""
        return self.Get_dims()[0]

    @property
    def nedges(self) -> int:
        """The number of edges."""
        return self.Get_dims()[1]

    @property
    def topo(self) -> tuple[list[int], list[int]]:
        """The index and the edges."""
        return self.Get_topo()

    @property
    def index(self) -> list[int]:
        """The running totals of the nodes' degrees."""
        return self.Get_topo()[0]

    @property
    def edges(self) -> list[int]:
        """Every node's neighbours, one node after the other."""
        return self.Get_topo()[1]

    @property
    def nneighbors(self) -> int:
        """How many neighbours this rank has."""
        return self.indegree

    @property
    def neighbors(self) -> list[int]:
        """This rank's neighbours."""
        return self.inedges


class Distgraphcomm(Topocomm):
    """A communicator whose ranks form a graph, of which each knows its own edges."""

    __slots__ = ()
    _shape_class = Edges

    def Get_dist_neighbors_count(self) -> int:
        """Return the numbers of incoming and outgoing edges, and whether they have weights."""
        edges = self._shape(Edges)
        # mpi4py declares an int too, and returns this.
        return len(edges.sources), len(edges.targets), edges.weights is not None  # type: ignore[return-value]

    def Get_dist_neighbors(self) -> tuple[list[int], list[int], tuple[list[int], list[int]] | None]:
        """Return the sources, the destinations, and their weights if they have any."""
        weights = self._shape(Edges).weights
        return *self._edges(), weights and (weights[0][:], weights[1][:])
