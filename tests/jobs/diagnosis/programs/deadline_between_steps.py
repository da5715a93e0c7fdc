"""A program for test_timeouts.py."""

from rank_tools import attempt, comm, rank, reach, until

import nuvec_mpi
from nuvec_mpi._engine import diagnosis


def expire(wait, expire=diagnosis.expire):
    (call,) = wait.calls()
    with wait.engine.lock:  # as when another rank's verdict arrives at this moment
        call.fail(nuvec_mpi.RankTimeoutError("rank 1 did not arrive", [1]))
    return (yield from expire(wait))


diagnosis.expire = expire
if rank == 1:
    until("done")
else:
    with nuvec_mpi.timeout(0.1):
        attempt("Wait", comm.Ibarrier().Wait)
    reach("done")
