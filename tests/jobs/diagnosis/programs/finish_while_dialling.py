"""A program for test_no_false_alarms.py."""

import os
import time

from rank_tools import comm, rank, reach, until

import nuvec_mpi
from nuvec_mpi._bootstrap import shm

engine, redeem = comm._state.engine, shm.redeem


def redeem_slowly(ticket):
    memory = redeem(ticket)
    reach("answering")
    while os.path.exists(f"/proc/{ticket[0]}/fd/{ticket[1]}"):
        time.sleep(0.01)
    return memory if os.environ["LANE"] == "memory" else None


if rank == 2:
    shm.redeem = redeem_slowly
comm.bcast(comm.gather(None))  # a Barrier would link ranks 1 and 2
if rank == 1:
    with engine.lock:
        engine.connections.need_link(engine.peers.world[2])
until("answering")
if rank == 2:
    try:
        comm.recv(source=1)
    except nuvec_mpi.RankFailedError as error:
        assert "rank 1 reached the end of its program" in str(error), error
