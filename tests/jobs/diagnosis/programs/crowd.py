"""A program for test_many_ranks.py. Ranks 0 and 16 are the heads of the tree's two blocks."""

import os
import signal

from rank_tools import attempt, comm, rank, reach, size, until

import nuvec_mpi

how, absent = os.environ["HOW"], list(map(int, os.environ["ABSENT"].split()))
present = [other for other in range(size) if other not in absent]
pids = comm.allgather(os.getpid())
some, twin = comm.Split(rank in absent), comm.Dup()
comm.Barrier()
if rank in absent:
    until(*(f"ready {other}" for other in present))
    reach(f"absent {rank}")
    if how == "stopped":
        os.kill(os.getpid(), signal.SIGSTOP)
    elif how == "dead":
        os._exit(3)
    raise SystemExit
reach(f"ready {rank}")
until(*(f"absent {other}" for other in absent))

attempt("cycle", lambda: some.recv(source=(some.rank + 1) % some.size))  # cycle
some.Barrier()
attempt("wildcard", some.recv)
some.Barrier()
attempt("mismatch", lambda: (some.allreduce if rank == 18 else some.allgather)(1))  # mismatch
some.Barrier()
attempt("roots", some.bcast, 1, root=int(some.rank == 0))
some.Barrier()
if rank == 19:
    signal.signal(signal.SIGUSR1, lambda *_: None)
    signal.pause()  # late
else:
    with nuvec_mpi.timeout(0.5):
        attempt("late", some.Barrier)
    if how == "stopped" and absent:
        with nuvec_mpi.timeout(0.5):
            attempt("stopped", twin.Barrier)
    reach(f"done {rank}")
    until(*(f"done {other}" for other in present if other != 19))
if rank == 18:
    os.kill(pids[19], signal.SIGUSR1)
    for other in absent * (how == "stopped"):
        os.kill(pids[other], signal.SIGCONT)
