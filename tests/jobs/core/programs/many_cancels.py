"""Cancels so many receives that a search for each would outlast the test's deadline."""

import random
import sys

from nuvec_mpi import MPI

comm, count = MPI.COMM_WORLD, int(sys.argv[1])
room, status = bytearray(1), MPI.Status()
for order, source, tags in [
    (list.reverse, 0, [7] * count),
    (random.Random(1).shuffle, MPI.ANY_SOURCE, [*range(count // 2), *[MPI.ANY_TAG] * (count // 2)]),
]:
    requests = [comm.Irecv(room, source, tag) for tag in tags]
    kept = requests.pop(count * 3 // 4)
    order(requests)
    for request in requests:
        request.Cancel()
    for request in requests:
        request.Wait(status)
        assert status.Is_cancelled()
    room[0] = 0
    comm.Send(b"x", 0, 7)
    kept.Wait(status)
    assert room == b"x" and not status.Is_cancelled()
