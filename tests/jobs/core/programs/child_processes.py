"""A program for test_main_job.py."""

import multiprocessing
import os
import subprocess
import sys
import warnings

from mpi4py import MPI


def world_size(_):
    return MPI.COMM_WORLD.size


def talk(_):
    try:
        MPI.COMM_WORLD.Barrier()
    except MPI.Exception as error:
        return str(error)


if __name__ == "__main__":
    warnings.simplefilter("ignore", DeprecationWarning)  # Python's, on fork with threads
    comm = MPI.COMM_WORLD
    if comm.rank == 1:
        for method in ("spawn", "forkserver"):
            with multiprocessing.get_context(method).Pool(1) as pool:
                assert pool.map(world_size, [0]) == [1]
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert "fork of a rank" in pool.map(talk, [0])[0]
        code = "from mpi4py import MPI; print(MPI.COMM_WORLD.size)"
        assert subprocess.check_output([sys.executable, "-c", code]) == b"1\n"
    if os.fork() == 0:
        sys.exit(0)  # runs the exit handlers, which must not finalize the parent's rank
    os.wait()
    assert comm.allgather(comm.rank) == [0, 1, 2]
