"""A program for test_shared_memory.py."""

import os
from pathlib import Path

from nuvec_mpi._core.active import core
from nuvec_mpi._runtime.launchers.lineage import ancestors

calls, set_ptracer = [], core.set_ptracer
core.set_ptracer = lambda pid: calls.append(pid) or set_ptracer(pid)

from nuvec_mpi import MPI  # noqa: E402

assert MPI.COMM_WORLD.allgather(calls) == [calls] * 2
rows = [f"{ancestors().index(pid) + 1} {Path(f'/proc/{pid}/comm').read_text()}" for pid in calls]
os.write(1, ("".join(rows) or "nobody\n").encode())
