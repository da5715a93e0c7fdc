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


def values(key, count, dtype, op, size):
    """Return random numbers, of which any `size` combine exactly under `op` in any order.

    They are as varied as that allows, so that data from a wrong rank or offset shows.
    """
    random = np.random.default_rng(key)
    if dtype.kind in "iu":
        numbers = np.frombuffer(random.bytes(count * dtype.itemsize), dtype)
        return numbers | dtype.type(op == "PROD")  # even factors would soon wrap round to 0
    digits = np.finfo(dtype).nmant
    limit = int(2 ** (digits / size - 0.5)) if op == "PROD" else 2**digits // size
    parts = random.integers(-limit, limit, (1 + (dtype.kind == "c"), count))
    parts += parts >= 0  # no zeros, which would hide the other factors
    numbers = parts[0] + 1j * parts[1] if dtype.kind == "c" else parts[0]
    if op == "PROD":
        numbers = numbers * 2.0 ** random.integers(-8, 9, count)
    return numbers.astype(dtype)


def draw(random, comm, name, turn=0):
    """Return this rank's arguments for a collective, its output, and what that should be.

    Another `turn` gives a call of the same shape, with other data.
    """
    dtype = np.dtype(random.choice(DTYPES))
    size, me, root = comm.size, comm.rank, int(random.integers(comm.size))
    uneven = name.endswith(("v", "scatter"))
    counts = random.choice(COUNTS, (size, size) if uneven else 1) * np.ones((size, size), int)
    allowed = [op for op in OPS if op != "BXOR" or dtype.kind in "iu"]
    op = random.choice(allowed[:2] if dtype.kind == "c" else allowed)
    applied = op if name in NAMES[NAMES.index("Reduce") :] else None
    in_place, salt = random.integers(3) == 0, int(random.integers(2**32))
    group = comm.group
    world_ranks = group.Translate_ranks(range(size))
    group.Free()

    def piece(source, target, count=None):
        count = counts[source, target] if count is None else count
        return values([salt, turn, world_ranks[source], target], count, dtype, applied, size)

    def fold(sources, target=0):
        parts = [piece(source, target, counts[0, target]) for source in sources]
        return functools.reduce(OPS[op], parts)

    def spec(array, sizes):
        return [array, list(sizes)] if uneven else array

    ranks, mpi_op = range(size), getattr(MPI, op)
    if name == "Bcast":
        want = piece(root, 0)
        out = want.copy() if me == root else np.zeros_like(want)
        return (out, root), out, want
    if name.startswith(("Gather", "Allgather")):
        want = np.concatenate([piece(rank, 0) for rank in ranks])
        out = np.zeros_like(want)
        args = (piece(me, 0), spec(out, counts[:, 0]))
        if name.startswith("All"):
            return args, out, want
        return (*args, root), out, want if me == root else out.copy()
    if name.startswith("Scatter"):
        whole, want = np.concatenate([piece(root, rank) for rank in ranks]), piece(root, me)
        out = np.zeros_like(want)
        return (spec(whole, counts[root]), out, root), out, want
    if name.startswith("Alltoall"):
        mine = np.concatenate([piece(me, rank) for rank in ranks])
        want = np.concatenate([piece(rank, me) for rank in ranks])
        out = np.zeros_like(want)
        return (spec(mine, counts[me]), spec(out, counts[:, me])), out, want
    if name == "Reduce_scatter":
        mine = np.concatenate([piece(me, rank, counts[0, rank]) for rank in ranks])
        out = np.zeros(counts[0, me], dtype)
        return (mine, out, list(counts[0]), mpi_op), out, fold(ranks, me)
    sources = {"Scan": range(me + 1), "Exscan": range(me)}.get(name, ranks)
    has_result = len(sources) and (name != "Reduce" or me == root)
    out = piece(me, 0)
    mine = MPI.IN_PLACE if in_place and (name != "Reduce" or me == root) else out.copy()
    args = (mine, out, mpi_op, root) if name == "Reduce" else (mine, out, mpi_op)
    return args, out, fold(sources) if has_result else None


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
        own = np.random.default_rng([seed, step])
        name = own.choice(NAMES)
        args, out, want = draw(own, comm, name)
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


@pytest.mark.parametrize("name", NAMES)
def test_calls_of_one_shape_each_use_their_own_buffers(world, name):
    """What is kept from one call for the next must hold no buffer, and no scratch space in use."""
    for shape in range(2):
        key = [NAMES.index(name), shape]
        calls = [draw(np.random.default_rng(key), world, name, turn) for turn in range(8)]
        arguments = [args for args, _, _ in calls]
        getattr(world, name)(*arguments[0])
        getattr(world, name)(*arguments[1])
        persistent = [getattr(world, name + "_init")(*args) for args in arguments[2:4]]
        requests = [getattr(world, "I" + name.lower())(*args) for args in arguments[4:7]]
        for request in persistent:
            request.Start()
        getattr(world, name)(*arguments[7])
        MPI.Request.Waitall(requests + persistent)
        for request in persistent:
            request.Free()
        for turn, (_, out, want) in enumerate(calls):
            assert want is None or np.array_equal(out, want), (shape, turn)
