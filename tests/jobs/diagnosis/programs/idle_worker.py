"""A program for test_no_false_alarms.py."""

import time

from rank_tools import comm, rank

from nuvec_mpi import MPI
from nuvec_mpi._engine import waiting

comm.Barrier()
waiting.COLLECTIVE_TIMEOUT = waiting.NOTICE_AFTER = 0.3
if rank == 0:
    time.sleep(1.5)
    comm.send("task", 1)
    comm.ssend("task", 2)
    time.sleep(0.1)
elif rank == 1:
    assert comm.recv() == "task"
else:
    stop = comm.Ibarrier()
    assert MPI.Request.waitany([stop, comm.irecv(source=0)]) == (1, "task")
waiting.COLLECTIVE_TIMEOUT = waiting.NOTICE_AFTER = 60
(stop if rank == 2 else comm.Ibarrier()).Wait()
