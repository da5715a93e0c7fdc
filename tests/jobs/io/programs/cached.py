"""Use files through a model of a client of NFS: `cached.py FOLDER local|none`.

Writes stay in the process until it syncs, unlocks or closes. Reads come from a copy of the file,
which is dropped by a lock or, if there are no locks, by opening the file.
"""

import errno
import fcntl
import os
import sys

import numpy as np

from nuvec_mpi import MPI

folder, locks = sys.argv[1:]
world = MPI.COMM_WORLD
rank, size = world.rank, world.size
pwrite, close, open_ = os.pwrite, os.close, os.open
dirty, cache = [], []


def flush(*args):
    while dirty:
        pwrite(*dirty.pop(0))


def write(descriptor, data, offset):
    through = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_DSYNC
    assert through or locks != "none", "a client would widen this write to whole pages"
    dirty.append((descriptor, bytes(data), offset))
    if cache:
        cache[0] += bytes(max(offset - len(cache[0]), 0))
        cache[0][offset : offset + len(data)] = data
    return len(data)


def read(descriptor, buffers, offset):
    if not cache:
        flush()
        cache.append(bytearray(os.pread(descriptor, 1 << 24, 0)))
    data = cache[0][offset : offset + len(buffers[0])]
    buffers[0][: len(data)] = data
    return len(data)


def lock(*args):
    if locks == "none":
        raise OSError(errno.ENOLCK, "no locks")
    flush()
    cache.clear()


def reopen(*args, **options):
    if locks == "none":
        cache.clear()
    return open_(*args, **options)


os.pwrite, os.preadv, os.fsync, os.open, fcntl.lockf = write, read, flush, reopen, lock
os.close = lambda descriptor: (flush(), close(descriptor))[1]

ROWS = 3000
file = MPI.File.Open(world, os.path.join(folder, "data"), MPI.MODE_CREATE | MPI.MODE_RDWR)
column = MPI.DOUBLE.Create_subarray([ROWS, size], [ROWS, 1], [0, rank]).Commit()
table, back = np.zeros((ROWS, size)), np.zeros(ROWS)

for turn, call in enumerate(["Write", "Iwrite", "Write_all", "Iwrite_all"]):
    file.Read_at_all(0, table)  # which fills the cache
    file.Set_view(0, MPI.DOUBLE, column)
    if request := getattr(file, call)(np.full(ROWS, 10.0 * turn + rank)):
        request.Wait()
    file.Read_at(0, back)
    assert (back == 10 * turn + rank).all(), f"{call}: a rank does not see its own data"
    file.Set_view()
    file.Sync()
    world.Barrier()
    file.Sync()
    file.Read_at_all(0, table)
    assert (table == 10 * turn + np.arange(size)).all(), call

file.Set_view(0, MPI.DOUBLE, MPI.DOUBLE.Create_resized(0, 16).Commit())
file.Set_atomicity(True)
for turn in range(10):
    (file.Write_at_all if turn % 2 else file.Write_at)(0, np.full(ROWS, 100.0 + rank))
    file.Read_at(0, back)
    assert len(set(back)) == 1, "a reader saw a part of a write"
for writer in range(size):
    world.Barrier()
    if rank == writer:
        file.Write_at(0, np.full(ROWS, 200.0 + rank))
    world.Barrier()
    file.Read_at(0, back)
    assert (back == 200 + writer).all(), "an atomic write is not seen at once"
file.Close()
if rank == 0:
    print("OK")
