"""A program for test_deaths.py."""

import os
import signal
import sys
import time

from rank_tools import attempt, comm, note, rank, size

from nuvec_mpi import MPI

how, victim = os.environ["HOW"], int(os.environ["VICTIM"])
living = comm.Split(MPI.UNDEFINED if rank == victim else 0)
twin, data = comm.Dup(), bytearray(8)
persistent = comm.Allreduce_init(MPI.IN_PLACE, [data, MPI.DOUBLE])
if rank == victim:
    for other in set(range(size)) - {rank}:
        comm.send("last words", other, tag=5)
comm.Barrier()
if rank == victim:
    time.sleep(0.1)
    note("death")
    if how == "raise":
        raise RuntimeError("boom")  # raise
    if how == "abort":
        comm.Abort(7)  # abort
    if how == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    if how == "vanish":
        os._exit(5)
    sys.exit(int(how))  # exit


def poll():
    request = twin.Ibarrier()
    while not request.Test():
        time.sleep(0.001)


attempt("needs", comm.allgather, rank)
attempt("sent before", comm.recv, source=victim, tag=5)
attempt("again", comm.Barrier)
attempt("recv", comm.recv, source=victim, tag=1)
attempt("probe", comm.Probe, victim, 1)
attempt("Wait", comm.Irecv(data, victim, 1).Wait)
attempt("Ssend", comm.Ssend, data, victim)
attempt("Bcast", twin.Bcast, bytearray(1 << 20), victim)
attempt("persistent", lambda: (persistent.Start(), persistent.Wait()))
attempt("polling", poll)
attempt("living", living.allreduce, 1)
