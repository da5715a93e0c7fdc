"""Cancels its own Slurm job. Each rank then takes two seconds to save a file."""

import os
import signal
import subprocess
import time
from pathlib import Path

from mpi4py import MPI

comm = MPI.COMM_WORLD
signals = []
signal.signal(signal.SIGTERM, lambda *_: signals.append(True))
comm.Barrier()
if comm.rank == 0:
    subprocess.Popen(["scancel", os.environ["SLURM_JOB_ID"]])
while not signals:
    time.sleep(0.05)
time.sleep(2)
Path(f"saved.{comm.rank}").touch()
