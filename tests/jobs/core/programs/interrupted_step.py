"""A program for test_interrupts.py."""

from rank_tools import attempt, comm, rank, reach, until

from nuvec_mpi import MPI


def fold(*_):
    if rank == 0:
        raise KeyboardInterrupt


def step_until_done():
    while not request.Test():
        comm._state.engine.progress.advance()


request = comm.Allreduce_init(MPI.IN_PLACE, bytearray(1 << 20), MPI.Op.Create(fold))
if rank == 0:
    with comm._state.engine.lock:  # keeps the step in this thread
        request.Start()
        reach("started")
        attempt("first", step_until_done)
else:
    until("started")
    request.Start()
attempt("again", request.Wait)
attempt("done with", request.Test)
comm.Barrier()
