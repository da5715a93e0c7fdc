"""Rank 0's wait can only end once its signal handler has exchanged a message with rank 1."""

import os
import signal

from nuvec_mpi import MPI

comm = MPI.COMM_WORLD
ASK, ANSWER, RELEASE = range(3)
#: What rank 0 waits in, and how rank 1 ends that wait.
WAITS = [
    (lambda: comm.recv(source=1, tag=RELEASE), lambda: comm.send(None, 0, RELEASE)),
    (lambda: comm.irecv(source=1, tag=RELEASE).wait(), lambda: comm.send(None, 0, RELEASE)),
    (lambda: comm.Ssend(b"x", 1, RELEASE), lambda: comm.Recv(bytearray(1), 0, RELEASE)),
    (comm.Barrier, comm.Barrier),
]


def ask(*_):
    try:
        answers.append(comm.sendrecv(question, 1, ASK, None, 1, ANSWER))
    except MPI.Exception as error:
        if os.environ["NUVEC_MPI_CORE"] != "python":
            raise
        os.write(1, f"refused: {error}\n".encode())
        comm.Abort(7)


signal.signal(signal.SIGALRM, ask)
for wait, release in WAITS:
    for question in (b"ab", b"ab" * 200_000):
        answers = []
        if comm.rank == 0:
            signal.setitimer(signal.ITIMER_REAL, 0.02)
            wait()
            assert answers == [question[::-1]]
        else:
            comm.send(comm.recv(source=0, tag=ASK)[::-1], 0, ANSWER)
            release()
