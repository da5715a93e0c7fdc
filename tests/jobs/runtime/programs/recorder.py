"""A program for test_lifetime.py, and a module of it: a global writes a file as Python exits."""

import os
import sys

from mpi4py import MPI


class Recorder:
    def __init__(self, path):
        self.path, self.comm = path, MPI.COMM_WORLD.Dup()

    def __del__(self):
        total = self.comm.allreduce(1)
        file = MPI.File.Open(self.comm, self.path, MPI.MODE_CREATE | MPI.MODE_WRONLY)
        file.Write_ordered(f"{self.comm.rank}/{total} {MPI.Is_finalized()}\n".encode())
        file.Close()
        self.comm.Free()


if __name__ == "__main__":
    recorder = Recorder(os.environ["RECORD"])
    exec(sys.argv[1])
