"""Rank 0 waits for requests of COMM_WORLD and of a communicator from `connect` in one call."""

import sys
import time

import nuvec_mpi
from nuvec_mpi import MPI

world, Request = MPI.COMM_WORLD, MPI.Request
second = nuvec_mpi.connect(world.rank, 2, sys.argv[1], key="k" * 16, timeout=20)
LARGE = bytes(range(256)) * 2000


def poll(call, requests, found):
    while not found(result := call(requests)):
        pass
    return result


#: Each returns the indices and the values of what has come.
SOME = [
    lambda requests: tuple([each] for each in Request.waitany(requests)),
    lambda requests: tuple([each] for each in poll(Request.testany, requests, lambda r: r[1])[::2]),
    Request.waitsome,
    lambda requests: poll(Request.testsome, requests, lambda result: result[0]),
]
ALL = [Request.waitall, lambda requests: poll(Request.testall, requests, lambda r: r[0])[1]]

for comms in ([world, second], [second, world]):
    for index in (0, 1):
        early, late = comms[index], comms[1 - index]
        for wait in SOME:
            if world.rank == 0:
                requests = [comm.irecv(source=1) for comm in comms]
                assert wait(requests) == ([index], ["early"])
                early.send("go on", 1)
                assert wait(requests) == ([1 - index], ["late"])
            else:
                time.sleep(0.01)  # so that rank 0 is likely to be asleep
                early.send("early", 0)
                early.recv(source=0)
                late.send("late", 0)
    # The first request can only finish if the second one's world is kept going.
    for wait in ALL:
        if world.rank == 0:
            assert wait([comms[0].irecv(source=1), comms[1].isend(LARGE, 1)]) == [LARGE, None]
        else:
            comms[0].send(comms[1].recv(source=0), 0)

# One deadline holds for both.
if world.rank == 0:
    requests = [world.irecv(source=1), second.irecv(source=1)]
    try:
        with nuvec_mpi.timeout(0.1):
            Request.waitany(requests)
    except nuvec_mpi.RankTimeoutError as error:
        assert error.ranks == (1,), error
    else:
        raise AssertionError("the deadline did not pass")
    world.send("over", 1)
else:
    while not world.iprobe(0):
        time.sleep(0.005)
