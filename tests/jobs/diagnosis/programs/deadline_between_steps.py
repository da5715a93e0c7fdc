"""A program for test_timeouts.py."""

from rank_tools import attempt, comm, rank, reach, until

import nuvec_mpi
from nuvec_mpi._engine.diagnosis.timeout import Timeouts
from nuvec_mpi._engine.failure.collectives import fail_call


def expire(timeouts, wait, expire=Timeouts.expire):
    (call,), engine = wait.calls(), comm._state.engine
    with engine.lock:  # as when another rank's verdict arrives at this moment
        fail_call(engine, call, nuvec_mpi.RankTimeoutError("rank 1 did not arrive", [1]))
    return (yield from expire(timeouts, wait))


Timeouts.expire = expire
if rank == 1:
    until("done")
else:
    with nuvec_mpi.timeout(0.1):
        attempt("Wait", comm.Ibarrier().Wait)
    reach("done")
