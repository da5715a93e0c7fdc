"""Each rank runs on the core that its argument names, and checks all that it gets with numpy."""

import functools
import importlib
import os
import sys

import numpy as np

os.environ["NUVEC_MPI_CORE"] = sys.argv[1 + int(os.environ["NUVEC_MPI_RANK"])]
MPI = importlib.import_module("nuvec_mpi.MPI")

comm = MPI.COMM_WORLD
rank, size, ranks = comm.rank, comm.size, range(comm.size)
SIZES = [0, 1, 8, 63, 64, 65, 4096, 32_769, 65_535, 65_536, 65_537, 262_145, 3_000_001]
ORDERED = {"SUM": np.add, "PROD": np.multiply, "MAX": np.maximum, "MIN": np.minimum}
BITWISE = {"BAND": np.bitwise_and, "BOR": np.bitwise_or, "BXOR": np.bitwise_xor}
LOGICAL = {"LAND": np.logical_and, "LOR": np.logical_or, "LXOR": np.logical_xor}
OPS = {
    **dict.fromkeys("iu", ORDERED | BITWISE | LOGICAL),
    "f": ORDERED,
    "c": {"SUM": np.add, "PROD": np.multiply},
}


def noise(source, target, count):
    return np.frombuffer(np.random.default_rng([source, target, count]).bytes(count), "u1").copy()


def point_to_point(count, target, source):
    mine, want, status = noise(rank, target, count), noise(source, rank, count), MPI.Status()
    for send in (comm.Isend, comm.Issend):
        for posted_first in (True, False):
            room = np.zeros(count + 1, "u1")
            if posted_first:
                receive = comm.Irecv(room, MPI.ANY_SOURCE, MPI.ANY_TAG)
            comm.Barrier()
            request = send(mine, target, 5)
            if not posted_first:
                receive = comm.Mprobe(source, 5).Irecv(room)
            receive.Wait(status)
            request.Wait()
            assert (status.source, status.tag, status.Get_count()) == (source, 5, count)
            assert room.tobytes() == want.tobytes() + b"\0", count
    comm.Barrier()
    got = comm.sendrecv({"from": rank, "data": mine}, target, source=source)
    assert got["from"] == source and np.array_equal(got["data"], want), count
    strided = np.zeros((count, 2), "u1")
    comm.Sendrecv(mine, target, 0, strided[:, 0], source)
    assert np.array_equal(strided[:, 0], want) and not strided[:, 1].any(), count


def collectives(count):
    every = np.array([[noise(source, target, count) for target in ranks] for source in ranks])
    table = np.zeros((size, count), "u1")
    comm.Alltoall(every[rank], table)
    assert np.array_equal(table, every[:, rank])
    comm.Iallgather(every[rank, 0], table).Wait()
    assert np.array_equal(table, every[:, 0])
    assert np.array_equal(comm.allgather(every[rank, 1]), every[:, 1])
    assert np.array_equal(comm.alltoall(list(every[rank])), every[:, rank])
    for root in ranks:
        row = every[rank, 0].copy()
        comm.Bcast(row, root)
        assert np.array_equal(row, every[root, 0])
        comm.Scatter(every[rank], row, root)
        assert np.array_equal(row, every[root, rank])
        comm.Gather(every[rank, root], table, root)
        assert rank != root or np.array_equal(table, every[:, root])
        assert np.array_equal(comm.bcast(every[rank], root), every[root])
    assert comm.allreduce([rank]) == list(ranks)


def operands(dtype, count):
    """Return every rank's numbers: integers that overflow, and floats that round or are NaN."""
    random = np.random.default_rng(count)
    if dtype.kind in "iu":
        every = np.frombuffer(random.bytes(size * count * dtype.itemsize), dtype)
        return every.reshape(size, count) * (random.random((size, count)) < 0.8)
    real, imaginary = random.normal(size=(2, size, count)) * 10.0 ** random.integers(-4, 5, count)
    if dtype.kind == "c":
        return (real + 1j * imaginary).astype(dtype)
    for source in ranks:
        real[source, source :: 2 * size + 1] = np.nan
        real[source, size + source :: 2 * size + 1] = np.inf
    return real.astype(dtype)


def reductions(dtype, count):
    every = operands(dtype, count)
    for name, function in OPS[dtype.kind].items():
        op, out = getattr(MPI, name), np.zeros(count, dtype)
        want = functools.reduce(function, every).astype(dtype).tobytes()
        comm.Allreduce(every[rank], out, op)
        assert out.tobytes() == want, ("Allreduce", name, dtype, count)
        for root in (0, 1):
            out[:] = 0
            comm.Reduce(every[rank], out, op, root)
            assert rank != root or out.tobytes() == want, ("Reduce", name, dtype, count)
        comm.Scan(every[rank], out, op)
        want = functools.reduce(function, every[: rank + 1]).astype(dtype).tobytes()
        assert out.tobytes() == want, ("Scan", name, dtype, count)


for count in SIZES:
    for step in range(1, size):
        point_to_point(count, (rank + step) % size, (rank - step) % size)
for count in (1, 4096, 65_537, 300_000):
    collectives(count)
for code in ("i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8", "c8", "c16"):
    for count in (37, 20_001):
        reductions(np.dtype(code), count)
