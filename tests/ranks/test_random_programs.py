"""Random programs of collectives, checked against plain numpy.

Every rank draws the same program from the seed, and so can work out every rank's data.
"""

import functools

import numpy as np
import pytest

from nuvec_mpi import MPI

pytestmark = pytest.mark.mpi

DTYPES = ["i1", "u2", "i4", "i8", "f4", "f8", "c16"]
COUNTS = [0, 1, 3, 100, 1025, 9000, 40_000]
OPS = {"SUM": np.add, "PROD": np.multiply, "MAX": np.maximum, "BXOR": np.bitwise_xor}
NAMES = """Bcast Gather Gatherv Scatter Scatterv Allgather Allgatherv Alltoall Alltoallv
    Reduce Allreduce Reduce_scatter Scan Exscan""".split()  # noqa: SIM905


def draw(random, comm):
    """Return a collective's name, this rank's arguments, its output, and what that should be."""
    name, dtype = random.choice(NAMES), np.dtype(random.choice(DTYPES))
    size, me, root = comm.size, comm.rank, int(random.integers(comm.size))
    uneven = name.endswith(("v", "scatter"))
    counts = random.choice(COUNTS, (size, size) if uneven else 1) * np.ones((size, size), int)
    allowed = [op for op in OPS if op != "BXOR" or dtype.kind in "iu"]
    op = random.choice(allowed[:2] if dtype.kind == "c" else allowed)
    salt = int(random.integers(3))

    def piece(source, target, count=None):
        """Small whole numbers, on which every order of operations is exact."""
        count = counts[source, target] if count is None else count
        return ((np.arange(count) * (source + 1) + target + salt) % 2 + 1).astype(dtype)

    def fold(sources, target=0):
        parts = [piece(source, target, counts[0, target]) for source in sources]
        return functools.reduce(OPS[op], parts)

    def spec(array, sizes):
        return [array, list(sizes)] if uneven else array

    ranks, mpi_op = range(size), getattr(MPI, op)
    if name == "Bcast":
        want = piece(root, 0)
        out = want.copy() if me == root else np.zeros_like(want)
        return name, (out, root), out, want
    if name.startswith(("Gather", "Allgather")):
        want = np.concatenate([piece(rank, 0) for rank in ranks])
        out = np.zeros_like(want)
        args = (piece(me, 0), spec(out, counts[:, 0]))
        if name.startswith("All"):
            return name, args, out, want
        return name, (*args, root), out, want if me == root else out.copy()
    if name.startswith("Scatter"):
        whole, want = np.concatenate([piece(root, rank) for rank in ranks]), piece(root, me)
        out = np.zeros_like(want)
        return name, (spec(whole, counts[root]), out, root), out, want
    if name.startswith("Alltoall"):
        mine = np.concatenate([piece(me, rank) for rank in ranks])
        want = np.concatenate([piece(rank, me) for rank in ranks])
        out = np.zeros_like(want)
        return name, (spec(mine, counts[me]), spec(out, counts[:, me])), out, want
    if name == "Reduce_scatter":
        mine = np.concatenate([piece(me, rank, counts[0, rank]) for rank in ranks])
        out = np.zeros(counts[0, me], dtype)
        return name, (mine, out, list(counts[0]), mpi_op), out, fold(ranks, me)
    sources = {"Scan": range(me + 1), "Exscan": range(me)}.get(name, ranks)
    has_result = len(sources) and (name != "Reduce" or me == root)
    out = piece(me, 0)
    mine = MPI.IN_PLACE if salt == 0 and (name != "Reduce" or me == root) else out.copy()
    args = (mine, out, mpi_op, root) if name == "Reduce" else (mine, out, mpi_op)
    return name, args, out, fold(sources) if has_result else None


@pytest.mark.parametrize("seed", range(12))
def test_random_program(seed):
    world, random = MPI.COMM_WORLD, np.random.default_rng(seed)
    comms = [world.Dup()]
    for _ in range(2):
        colors, keys = random.integers(2, size=world.size), random.permutation(world.size)
        comms.append(world.Split(colors[world.rank], keys[world.rank]))
    requests, persistent, checks = [], [], []
    for step in range(25):
        comm, form = comms[random.integers(len(comms))], random.integers(3)
        name, args, out, want = draw(np.random.default_rng([seed, step]), comm)
        if form == 0:
            getattr(comm, name)(*args)
        elif form == 1:
            requests.append(getattr(comm, "I" + name.lower())(*args))
        else:
            persistent.append(getattr(comm, name + "_init")(*args))
            persistent[-1].Start()
        checks.append((f"step {step}, {name}", args, out, want))
    MPI.Request.Waitall(requests + persistent)
    for made in persistent + comms:
        made.Free()
    for label, _, out, want in checks:
        assert want is None or np.array_equal(out, want), label
