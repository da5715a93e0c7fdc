"""A signal handler raises at random moments while messages of all sizes are under way."""

import random
import signal

from nuvec_mpi import MPI

comm = MPI.COMM_WORLD
other = 1 - comm.rank
CALLS = [MPI.Request.Get_status_all, MPI.Request.Testall, MPI.Request.Waitall]


def expire(*_):
    raise TimeoutError


def message(sender, turn):
    source = random.Random(2 * turn + sender)
    return source.randbytes(source.choice([1, 30_000, 700_000]))


signal.signal(signal.SIGALRM, expire)
turn, alarms = 0, 0
while turn < 60 or comm.allreduce(alarms, MPI.MIN) < 200:
    want = message(other, turn)
    room = bytearray(len(want))
    requests = [comm.Irecv(room, other), comm.Isend(message(comm.rank, turn), other)]
    done = False
    while not done:
        try:
            try:
                signal.setitimer(signal.ITIMER_REAL, random.uniform(2e-6, 200e-6))
                while not CALLS[turn % 3](requests):
                    pass
                done = True
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
        except TimeoutError:
            alarms += 1
    MPI.Request.Waitall(requests)
    assert room == want, turn
    turn += 1
assert not comm.iprobe()
