"""Has Slurm signal its job, as `sbatch --signal=USR1@60` would, and counts what each rank gets."""

import os
import signal
import subprocess
import sys
import time

from mpi4py import MPI

comm = MPI.COMM_WORLD
signals = []
signal.signal(signal.SIGUSR1, lambda *_: signals.append(True))
comm.Barrier()
if comm.rank == 0:
    subprocess.run(
        ["scancel", "--signal=USR1", *sys.argv[1:], os.environ["SLURM_JOB_ID"]], check=True
    )
while not signals:
    time.sleep(0.05)
time.sleep(1)
if counts := comm.gather(len(signals)):
    print(counts)
