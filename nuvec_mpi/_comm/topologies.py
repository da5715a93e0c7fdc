"""The shapes that a communicator's ranks can have: who neighbours whom."""

from __future__ import annotations

from _pickle import dumps, loads  # the pickle module would slow start-up
from collections.abc import Iterator, Sequence
from math import prod
from typing import Any

from .._base import constants
from .._base.arguments import integer
from .._base.constants import ERR_ARG, ERR_DIMS, ERR_RANK, PROC_NULL
from .._base.errors import MPIError
from .._base.wording import name_ranks
from .._collectives.algorithms.moving import Neighborhood
from .._collectives.internal import exchange, mismatch, share
from .._data.specs import integers
from .._engine.signature import TOPOLOGY
from .communicator import AnyComm, Communicator


class Topology:
    """A shape."""

    kind: int
    _neighborhood: Neighborhood | None = None

    def fit(self, state: Communicator) -> int:
        """Return how many ranks of a communicator the shape takes, if it has so many."""
        return state.size

    def outline(self) -> object:
        """Return what every rank must have given alike."""
        return None

    def neighbors(self, rank: int) -> tuple[list[int], list[int]]:
        """Return the ranks that `rank` receives from, and those that it sends to."""
        raise NotImplementedError

    def send_order(self, count: int) -> Sequence[int]:
        """Return the order in which to send, so that two blocks for one rank land rightly."""
        return range(count)

    def targets_of(self, rank: int) -> Sequence[int]:
        """Return the ranks that any rank sends to. A hub that relays must know."""
        return self.neighbors(rank)[1]

    def neighborhood(self, state: Communicator) -> Neighborhood:
        """Return this rank's edges, as its collectives take them."""
        if self._neighborhood is None:
            sources, targets = self.neighbors(state.rank)
            ranks = range(0 if state.direct or state.rank else state.size)
            self._neighborhood = Neighborhood(
                tuple(sources),
                tuple((at, targets[at]) for at in self.send_order(len(targets))),
                tuple((rank, to) for rank in ranks for to in self.targets_of(rank) if to >= 0),
            )
        return self._neighborhood


class Grid(Topology):
    """A Cartesian grid, in row-major order."""

    kind = constants.CART

    def __init__(self, dims: Sequence[int], periods: Sequence[bool] | bool | None) -> None:
        self.dims = integers(dims)
        if periods is None or isinstance(periods, bool):
            periods = [bool(periods)] * len(self.dims)
        self.periods = [1 if period else 0 for period in periods]
        if len(self.periods) != len(self.dims):
            raise ValueError(f"expecting {len(self.dims)} items, got {len(self.periods)}")
        self._adjacent: dict[int, list[int]] = {}

    def fit(self, state: Communicator) -> int:
        if self.dims and min(self.dims) <= 0:
            raise state.refuse(ERR_DIMS, f"the dimensions {self.dims} must all be above 0")
        if (count := prod(self.dims)) > state.size:
            detail = f"a grid of {self.dims} needs {count} ranks, not {state.size}"
            raise state.refuse(ERR_ARG, detail)
        return count

    def outline(self) -> object:
        return self.dims, self.periods

    def coords(self, rank: int) -> list[int]:
        """Return a rank's place."""
        if not 0 <= (rank := integer(rank)) < prod(self.dims):
            raise MPIError(ERR_RANK, f"the grid {self.dims} has no rank {rank}")
        return [rank // prod(self.dims[axis + 1 :]) % dim for axis, dim in enumerate(self.dims)]

    def slice_at(self, rank: int, remain: Sequence[bool]) -> tuple[int, Grid]:
        """Return the first rank and the shape of the slice through a rank, along some axes."""
        if len(remain) != len(self.dims):
            raise ValueError(f"expecting {len(self.dims)} items, got {len(remain)}")
        first, stride, dims, periods = rank, prod(self.dims), [], []
        for axis, dim in enumerate(self.dims):
            stride //= dim
            if remain[axis]:
                first -= rank // stride % dim * stride
                dims.append(dim)
                periods.append(self.periods[axis] == 1)
        return first, Grid(dims, periods)

    def rank_at(self, coords: Sequence[int]) -> int:
        """Return the rank at a place, or PROC_NULL past an edge that does not wrap."""
        rank = 0
        for coord, dim, periodic in zip(coords, self.dims, self.periods, strict=True):
            if not (periodic or 0 <= coord < dim):
                return PROC_NULL
            rank = rank * dim + coord % dim
        return rank

    def shifted(self, rank: int, axis: int, by: int) -> int:
        """Return the rank that is `by` steps along an axis."""
        coords = self.coords(rank)
        coords[axis] += by
        return self.rank_at(coords)

    def neighbors(self, rank: int) -> tuple[list[int], list[int]]:
        if rank not in self._adjacent:
            axes = range(len(self.dims))
            self._adjacent[rank] = [self.shifted(rank, axis, by) for axis in axes for by in (-1, 1)]
        return self._adjacent[rank][:], self._adjacent[rank][:]

    def send_order(self, count: int) -> Sequence[int]:
        # What goes upwards arrives from below, which is the first block of each pair.
        return [block ^ 1 for block in range(count)]


class Graph(Topology):
    """A graph that every rank knows whole."""

    kind = constants.GRAPH

    def __init__(self, ends: Sequence[int], edges: Sequence[int]) -> None:
        self.ends, self.edges = integers(ends), integers(edges)
        if len(self.ends) > 1 and self.ends[0] == 0 and self.ends[-1] == len(self.edges):
            del self.ends[0]  # the form with a leading zero

    def fit(self, state: Communicator) -> int:
        count = len(self.ends)
        if count > state.size:
            raise state.refuse(ERR_ARG, f"the graph has {count} nodes, for {state.size} ranks")
        if self.ends != sorted(self.ends) or not all(
            0 <= end <= len(self.edges) for end in self.ends
        ):
            raise state.refuse(ERR_ARG, "index must hold the running totals of the nodes' degrees")
        if not all(0 <= edge < count for edge in self.edges):
            raise state.refuse(ERR_ARG, f"an edge leads outside the {count} nodes")
        return count

    def outline(self) -> object:
        return self.ends, self.edges

    def neighbors(self, rank: int) -> tuple[list[int], list[int]]:
        if not 0 <= (rank := integer(rank)) < len(self.ends):
            raise MPIError(ERR_RANK, f"the graph has no node {rank}")
        ranks = self.edges[self.ends[rank - 1] if rank else 0 : self.ends[rank]]
        return ranks, ranks[:]


class Edges(Topology):
    """One rank's part of a distributed graph."""

    kind = constants.DIST_GRAPH

    def __init__(
        self, sources: list[int], targets: list[int], weights: tuple[list[int], list[int]] | None
    ) -> None:
        self.sources, self.targets, self.weights = sources, targets, weights
        #: Every rank's targets, if a hub must relay.
        self.all_targets: list[list[int]] = []

    def targets_of(self, rank: int) -> Sequence[int]:
        return self.all_targets[rank]

    def neighbors(self, rank: int) -> tuple[list[int], list[int]]:
        return self.sources[:], self.targets[:]


def _ranks(state: Communicator, ranks: Sequence[int] | None, null: bool = False) -> list[int]:
    checked = [] if ranks is None else integers(ranks)
    for rank in checked:
        if not (0 <= rank < state.size or (null and rank == PROC_NULL)):
            raise state.refuse(ERR_RANK, f"an edge has rank {rank}, of {state.size} ranks")
    return checked


def _weights(weights: Any, count: int) -> list[int] | None:
    if weights is None or (type(weights) is int and weights == constants.UNWEIGHTED):
        return None
    if type(weights) is int and weights == constants.WEIGHTS_EMPTY:
        weights = []
    return integers(weights, count)


def adjacent(
    state: Communicator,
    sources: Sequence[int],
    destinations: Sequence[int],
    sourceweights: Sequence[int] | None,
    destweights: Sequence[int] | None,
) -> Edges:
    """Return the edges that a rank gives as its own."""
    inward, outward = _ranks(state, sources, null=True), _ranks(state, destinations, null=True)
    weights_in = _weights(sourceweights, len(inward))
    weights_out = _weights(destweights, len(outward))
    if weights_in is None and weights_out is None:
        return Edges(inward, outward, None)
    return Edges(
        inward, outward, (weights_in or [1] * len(inward), weights_out or [1] * len(outward))
    )


def distributed(
    state: Communicator,
    sources: Sequence[int],
    degrees: Sequence[int],
    destinations: Sequence[int],
    weights: Sequence[int] | None,
) -> Edges:
    """Return this rank's edges, out of those that all ranks give."""
    nodes = _ranks(state, sources)
    counts = integers(degrees, len(nodes))
    starts = [node for node, count in zip(nodes, counts, strict=True) for _ in range(count)]
    ends = _ranks(state, integers(destinations, len(starts)))
    given = _weights(weights, len(starts))
    mine = list(zip(starts, ends, given or [1] * len(starts), strict=True))
    edges = [edge for some in share(state, TOPOLOGY, mine) for edge in some]
    inward = [(start, weight) for start, end, weight in edges if end == state.rank]
    outward = [(end, weight) for start, end, weight in edges if start == state.rank]
    both = ([weight for _, weight in inward], [weight for _, weight in outward])
    return Edges([r for r, _ in inward], [r for r, _ in outward], None if given is None else both)


def _factorings(number: int, count: int, largest: int) -> Iterator[list[int]]:
    """Yield each way to write `number` as `count` factors that never rise."""
    if count == 0 or number == 1:
        if number == 1:
            yield [1] * count
        return
    small = [factor for factor in range(1, int(number**0.5) + 1) if number % factor == 0]
    for factor in sorted({*small, *(number // factor for factor in small)}):
        if factor <= largest and factor**count >= number:
            for rest in _factorings(number // factor, count - 1, factor):
                yield [factor, *rest]


def _unevenness(dims: list[int]) -> tuple[int, list[int]]:
    """Rank falling dimensions by their spread; on a tie, the larger small ones win."""
    return max(dims, default=0) - min(dims, default=0), [-dim for dim in reversed(dims)]


def Compute_dims(nnodes: int, dims: int | Sequence[int]) -> list[int]:
    """Return the most even grid of `nnodes`. Dimensions that are given as 0 are free."""
    wanted = integers(dims) if hasattr(dims, "__len__") else [0] * integer(dims)  # type: ignore[arg-type]
    fixed = prod(dim for dim in wanted if dim)
    ways: list[list[int]] = []
    if (nnodes := integer(nnodes)) > 0 and min(wanted, default=0) >= 0 and nnodes % fixed == 0:
        ways = list(_factorings(nnodes // fixed, wanted.count(0), nnodes))
    if not ways:
        raise MPIError(ERR_DIMS, f"no grid of the form {wanted} has {nnodes} nodes")
    best = iter(min(ways, key=_unevenness))
    return [dim or next(best) for dim in wanted]


def arrange(parent: AnyComm, shape: Topology) -> AnyComm | None:
    """Return a communicator of as many of the first ranks as a shape takes, on those ranks."""
    count, context_id = shape.fit(parent), parent.next_id()
    relayed = shape if isinstance(shape, Edges) and not parent.direct else None
    mine = dumps((shape.outline(), relayed and relayed.targets), 4)
    told = exchange(parent, TOPOLOGY, mine)
    if relayed is not None:
        relayed.all_targets = [loads(each)[1] for each in told]
    if told.count(mine) < len(told):
        _check_outlines(parent, [loads(each)[0] for each in told])
    return parent.child(context_id, parent.members[:count]) if parent.rank < count else None


def _check_outlines(parent: Communicator, outlines: list[object]) -> None:
    usual = max(outlines[:8], key=outlines.count)
    if odd := [parent.members[at].card.rank for at, o in enumerate(outlines) if o != usual]:
        report = f"{name_ranks(odd)} asked for another topology than the others, {usual}"
        raise parent.raising(mismatch(parent, TOPOLOGY, report, odd))
