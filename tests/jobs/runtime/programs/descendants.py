"""A program for test_start_up.py."""

import multiprocessing
import os
import subprocess
import sys

BEFORE = dict(os.environ)
CHILD = "from nuvec_mpi import MPI; print(MPI.COMM_WORLD.size)"


def size():
    from nuvec_mpi import MPI

    return MPI.COMM_WORLD.size


if __name__ == "__main__":
    early = multiprocessing.get_context("fork").Pool(1)
    from nuvec_mpi import MPI

    if MPI.COMM_WORLD.rank == 1:
        subprocess.run(f"'{sys.executable}' -c '{CHILD}'; true", shell=True)
        for method in ("spawn", "forkserver"):
            with multiprocessing.get_context(method).Pool(1) as pool:
                print(pool.apply(size))
        if sys.platform == "linux":
            subprocess.run([sys.executable, "-c", CHILD], env=BEFORE)
            print(early.apply(size))
    early.terminate()
    MPI.COMM_WORLD.Barrier()
