"""Collective writes in which the ranks' data interleave. Each rank writes about `nbytes`."""

import os
import tempfile

import numpy as np
from mpi4py import MPI


def _write(comm, timer, owners, filetype, nonblocking=False):
    """Time a write of doubles, where `owners` has the rank that writes each one of the file."""
    whole = np.arange(1.0, len(owners) + 1)
    mine = whole[owners == comm.rank]
    with tempfile.TemporaryDirectory() as folder:
        path = comm.bcast(os.path.join(folder, "data"))
        file = MPI.File.Open(comm, path, MPI.MODE_CREATE | MPI.MODE_RDWR)
        file.Set_size(whole.nbytes)
        file.Set_view(0, MPI.DOUBLE, filetype.Commit())
        for _ in timer:
            if nonblocking:
                file.Iwrite_at_all(0, mine).Wait()
            else:
                file.Seek(0)
                file.Write_all(mine)
        file.Close()
        filetype.Free()
        comm.Barrier()
        correct = np.array_equal(np.fromfile(path), whole * (owners < comm.size))
        comm.Barrier()
    return correct


def _table(comm, nbytes, width, count):
    """Return the owners and the filetype for a table of `count` columns of `width` doubles."""
    rows = nbytes // (8 * width)
    owners = np.tile(np.arange(count).repeat(width), rows)
    shape = [rows, count * width]
    return owners, MPI.DOUBLE.Create_subarray(shape, [rows, width], [0, comm.rank * width])


def columns(comm, timer, nbytes):
    return _write(comm, timer, *_table(comm, nbytes, 1, comm.size))


def blocks(comm, timer, nbytes):
    return _write(comm, timer, *_table(comm, nbytes, 128, comm.size))


def gaps(comm, timer, nbytes):
    return _write(comm, timer, *_table(comm, nbytes, 1, comm.size + 1))


def nonblocking(comm, timer, nbytes):
    return _write(comm, timer, *_table(comm, nbytes, 1, comm.size), nonblocking=True)


def scattered(comm, timer, nbytes):
    """Each record of three doubles belongs to any rank."""
    owners = np.random.default_rng(0).integers(comm.size, size=comm.size * nbytes // 24)
    places = 3 * np.flatnonzero(owners == comm.rank)
    return _write(
        comm, timer, owners.repeat(3), MPI.DOUBLE.Create_indexed_block(3, places.tolist())
    )
