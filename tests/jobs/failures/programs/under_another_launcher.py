"""A program for test_deaths.py."""

import os
import sys
import time

from rank_tools import comm, note, rank

import nuvec_mpi

if os.environ["HOW"] == "sleep":  # nobody will save any work
    sys.modules["nuvec_mpi._runtime.world"]._GRACE = 0.3
comm.Barrier()
if rank == 1:
    if os.environ["HOW"] == "raise":
        raise RuntimeError("boom")
    if os.environ["HOW"] == "leave":
        sys.exit(0)
    time.sleep(60)
try:
    comm.Barrier()
except nuvec_mpi.RankFailedError as error:
    note("saved", error.ranks)
    if os.environ["HOW"] == "raise":
        time.sleep(60)
    raise
