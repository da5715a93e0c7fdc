"""A program for launching.py."""

import os
import socket
import subprocess
import sys
from pathlib import Path

from nuvec_mpi import MPI

comm = MPI.COMM_WORLD
rank, size = comm.rank, comm.size
hosts = comm.allgather(socket.gethostname())
for step in range(1, size):
    source = (rank - step) % size
    assert comm.sendrecv(rank, (rank + step) % size, source=source) == source
if rank == size - 1:
    child = "from nuvec_mpi import MPI; assert MPI.COMM_WORLD.size == 1"
    subprocess.run([sys.executable, "-c", child], check=True, close_fds=False, timeout=20)
if os.path.exists("/proc/self/maps"):
    assert "libmpi" not in Path("/proc/self/maps").read_text()
comm.Barrier()
os.write(1, f"rank {rank} of {size} on {hosts[rank]}\n".encode())
