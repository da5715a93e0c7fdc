"""A program for test_main_job.py."""

from nuvec_mpi import MPI

comm = MPI.COMM_WORLD
calls = [comm.Send_init(b"x", comm.rank).Start]
for send in (comm.send, comm.isend, comm.bsend, comm.Send, comm.Isend, comm.Bsend):
    calls += [lambda send=send, to=to: send(b"x", to) for to in range(comm.size)]
MPI.Finalize()
for call in calls:
    try:
        call()
    except MPI.Exception as error:
        assert "finalized" in str(error)
    else:
        raise AssertionError(call)
