"""The real planners' collectives on the network in memory, with their messages counted.

Run as a program, this prints the counts as JSON, for `python -m bench -g counts`.
"""

import json
import resource
from contextlib import closing
from functools import reduce
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
from core_network import Owner, SparseNetwork

from nuvec_mpi import MPI
from nuvec_mpi._collectives import plans
from nuvec_mpi._core import active
from nuvec_mpi._core.codes import NONBLOCKING

NAMES = """barrier bcast gather scatter allgather allgatherv alltoall reduce allreduce
    reduce_scatter_block reduce_scatter scan exscan""".split()  # noqa: SIM905


class Planning(Owner):
    """What planners need of a context."""

    engine = SimpleNamespace(clash=lambda sent, room: sent != room and sent and room)

    def __init__(self, index, members, split, direct):
        super().__init__(None)
        self.index, self.members, self.split, self.direct = index, members, split, direct
        low, high = range(split), range(split, len(members))
        self.local, self.remote = (low, high) if index < split else (high, low or high)
        self.rank, self.size = index - self.local.start, len(self.local)
        self.schedules = {}


class Counts(NamedTuple):
    """The most messages that a rank sent or received, and the ranks that sent between hosts."""

    busiest: int
    rounds: int
    crossing: int


class Job:
    """A rank for each of `hosts`. The second group of an intercommunicator starts at `split`."""

    def __init__(self, core, hosts, split=0, direct=True):
        self.hosts, self.network = hosts, SparseNetwork(core, len(hosts))
        members = [SimpleNamespace(card=SimpleNamespace(host=host, rings=True)) for host in hosts]
        self.owners = [Planning(at, members, split, direct) for at in range(len(hosts))]

    def run(self, name, arguments):
        """Make a collective with each rank's `sendbuf`, `recvbuf`, `op` and `root`."""
        nodes = self.network.nodes
        before = self.network.frames()
        made = [
            getattr(plans, name)(owner, *given)
            for owner, given in zip(self.owners, arguments, strict=True)
        ]
        requests = [
            node.context.run_plan(plan, NONBLOCKING)._state
            for node, plan in zip(nodes, made, strict=True)
        ]
        rounds = self.network.settle()
        assert all(request.done and not request.problem for request in requests), name
        for plan in made:
            if plan.staging:
                plan.staging.store()
        sent, received, crossing = [0] * len(nodes), [0] * len(nodes), set()
        for (sender, receiver), count in (self.network.frames() - before).items():
            sent[sender] += count
            received[receiver] += count
            if self.hosts[sender] != self.hosts[receiver]:
                crossing.add(sender)
        return Counts(max(sent + received), rounds, len(crossing))

    def check(self, name, items=1, root=0, in_place=False):
        """Make a collective within one group, and compare its results with numpy's."""
        size = len(self.hosts)
        data = values(size, size, items)
        calls = [_call(name, data, rank, root, in_place) for rank in range(size)]
        counts = self.run(name, [arguments for arguments, _, _ in calls])
        for rank, (_, out, want) in enumerate(calls):
            assert want is None or out.tobytes() == want.tobytes(), (name, rank)
        return counts

    def close(self):
        self.network.close()


def values(*shape):
    """Return floats whose sum has other bits in any other order."""
    random = np.random.default_rng(shape)
    return random.normal(size=shape) * 10.0 ** random.integers(-8, 8, shape)


def fold(vectors):
    return reduce(np.add, vectors)


def _call(name, data, me, root, in_place):
    """Return a rank's arguments, its output, and what that should be. `data[a, b]` is a's for b."""
    size, _, items = data.shape
    firsts, is_root = data[:, 0], me == root
    mine, out, want = firsts[me].copy(), np.zeros(items), None
    if name == "bcast":
        return (mine, mine, None, root), mine, firsts[root]
    if name == "scatter":
        if in_place and is_root:
            return (data[me], MPI.IN_PLACE, None, root), None, None
        return (data[me], out, None, root), out, data[root, me]
    if name in ("gather", "allgather", "allgatherv"):
        out = np.zeros((size, items))
        if name != "gather" or is_root:
            out[me], want = mine * in_place, firsts
    elif name == "alltoall":
        mine, out, want = data[me], data[me] * in_place, data[:, me]
    elif name.startswith("reduce_scatter"):
        mine, want = data[me], fold(data[:, me])
        whole = mine.copy() if in_place else out
        return (MPI.IN_PLACE if in_place else mine, whole, MPI.SUM, [items] * size), (
            whole.ravel()[:items]
        ), want  # fmt: skip
    elif name != "barrier" and (name != "reduce" or is_root):
        sources = {"scan": firsts[: me + 1], "exscan": firsts[:me]}.get(name, firsts)
        out, want = mine.copy(), fold(sources) if len(sources) else mine
    sendbuf = MPI.IN_PLACE if in_place and want is not None else mine
    return (sendbuf, out, MPI.SUM, root), out, want


def count_messages(core, size, per_host):
    """Return the `Counts` of each small collective."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 128 * size)), hard))
    try:
        with closing(Job(core, [rank // per_host for rank in range(size)])) as job:
            return {name: job.check(name) for name in NAMES}
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


if __name__ == "__main__":
    LAYOUTS = [(8, 8), (64, 64), (256, 256), (256, 16)]
    print(json.dumps([[*layout, count_messages(active.core, *layout)] for layout in LAYOUTS]))
