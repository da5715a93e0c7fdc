"""Collective writes, on a file system whose locks succeed and exclude nobody."""

import fcntl
from pathlib import Path

import numpy as np
import pytest

from nuvec_mpi import MPI

pytestmark = pytest.mark.mpi

OLD = 255


@pytest.fixture
def path(world, tmp_path, monkeypatch):
    monkeypatch.setattr(fcntl, "lockf", lambda *args: None)
    yield Path(world.bcast(tmp_path)) / "data"
    world.Barrier()


def filetype_of(owners, rank):
    """Return the type that shows a rank's bytes, given the rank that owns each byte of a tile."""
    edges = np.flatnonzero(np.diff(owners == rank, prepend=False, append=False))
    runs = MPI.BYTE.Create_indexed((edges[1::2] - edges[::2]).tolist(), edges[::2].tolist())
    filetype = runs.Create_resized(0, len(owners)).Commit()
    runs.Free()
    return filetype


def open_with(comm, path, owners, rank, disp=0):
    file = MPI.File.Open(comm, path, MPI.MODE_CREATE | MPI.MODE_RDWR)
    file.Set_view(disp, MPI.BYTE, filetype := filetype_of(owners, rank))
    filetype.Free()
    return file


def write(file, form, data):
    if form == "split":
        file.Write_all_begin(data)
        file.Write_all_end(data)
    elif request := getattr(file, form)(data):
        request.Wait()


def numbered(nbytes):
    return np.resize(np.arange(251, dtype="u1"), nbytes)


#: Each gives the owners in a tile, out of `n`, and the number of tiles.
PATTERNS = {
    "columns": lambda n, random: (np.arange(n).repeat(8), 9000),
    "odd blocks": lambda n, random: (np.tile(np.arange(n).repeat(1001), 5), 30),
    "uneven tiles": lambda n, random: (np.r_[np.tile(np.arange(n), 1100), 0, 0].repeat(3), 20),
    "equal runs": lambda n, random: (np.r_[0:n, n - 2, n - 1, 0 : n - 2][: 2 * n].repeat(12), 3000),
    "random": lambda n, random: (random.permutation(3000 * n).repeat(6) % n, 4),
    "long beside short": lambda n, random: (np.r_[[0] * 9000, 0:n], 40),
    "several rounds": lambda n, random: (np.arange(n).repeat(3001), 800),
}


@pytest.mark.parametrize("form", ["Write_all", "Iwrite_all", "split"])
@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("pattern", PATTERNS)
def test_the_file_gets_the_ranks_bytes_and_keeps_the_rest(world, path, pattern, gaps, form):
    owners, tiles = PATTERNS[pattern](world.size + gaps, np.random.default_rng(0))
    if pattern == "several rounds" and (gaps or form == "split"):
        tiles = 100
    everywhere, disp = np.tile(owners.astype("u1"), tiles), 13
    whole = numbered(len(everywhere))
    if world.rank == 0:
        path.write_bytes(bytes([OLD]) * (disp + len(whole)))
    world.Barrier()
    file, mine = open_with(world, path, owners, world.rank, disp), whole[everywhere == world.rank]
    for part in (mine[:5], mine[5:-2], mine[-2:]):
        write(file, form, part)
    file.Close()
    world.Barrier()
    expected = np.where(everywhere < world.size, whole, OLD)
    assert path.read_bytes() == bytes([OLD]) * disp + expected.tobytes()


@pytest.mark.star
@pytest.mark.parametrize("parts", [2, 1000])
def test_groups_that_open_the_file_apart_write_in_each_others_gaps(world, path, parts):
    group, whole = world.Split(world.rank % parts), numbered(200_000 * world.size)
    file = open_with(group, path, np.arange(world.size), world.rank)
    world.Barrier()
    file.Write_all(whole[world.rank :: world.size].copy())
    file.Close()
    group.Free()
    world.Barrier()
    assert path.read_bytes() == whole.tobytes()


@pytest.mark.star
def test_writes_begin_without_the_others_and_end_in_the_background(world, path):
    whole = numbered(100_000 * world.size)
    file = open_with(world, path, np.arange(world.size), world.rank)
    first, second = whole[world.rank :: world.size].reshape(2, -1).copy()
    if world.rank:
        world.recv(source=world.rank - 1)
    requests = [file.Iwrite_all(first), file.Iwrite_all(second)]
    if world.rank + 1 < world.size:
        world.send(None, world.rank + 1)
    if world.rank == 0:
        MPI.Request.Waitall(requests)
    world.Barrier()
    file.Close()
    MPI.Request.Waitall(requests)
    assert path.read_bytes() == whole.tobytes()


def test_ordered_writes_through_gaps(world, path):
    if world.rank == 0:
        path.write_bytes(bytes([OLD]) * 2000 * world.size)
    world.Barrier()
    file = open_with(world, path, np.arange(2), 0)
    file.Write_ordered(bytes([world.rank + 1]) * 1000)
    file.Close()
    world.Barrier()
    expected = b"".join(bytes([rank + 1, OLD]) * 1000 for rank in range(world.size))
    assert path.read_bytes() == expected


@pytest.mark.star
def test_atomic_writes_to_the_same_bytes_do_not_mix(world, path):
    file = open_with(world, path, np.arange(3000), 0)
    file.Set_atomicity(True)
    back = np.zeros(200, "u1")
    for _ in range(10):
        file.Write_at_all(0, np.full(200, world.rank, "u1"))
        file.Read_at_all(0, back)
        assert len(set(back)) == 1
    file.Close()
