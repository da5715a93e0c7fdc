"""Rank 0 is slow to take rank 1's messages, and notes how far ahead that rank gets."""

import mmap
import os
import time

import numpy as np
from rank_tools import comm, note, rank

SIZE, COUNT = 60_000, 2000
path = os.path.join(os.environ["STEPS"], "sent")
with open(path, "a+b") as file:
    file.truncate(8)
    sent = np.frombuffer(mmap.mmap(file.fileno(), 8), "i8")
data = bytearray(SIZE)


def after_a_probe():
    while not comm.Iprobe(1):
        pass
    comm.Recv(data, 1)


def with_polls():
    request = comm.Irecv(data, 1)
    while not request.Test():
        pass


comm.Barrier()
if rank == 1:
    for _ in range(COUNT):
        comm.Send(data, 0)
        sent += 1
else:
    while sent[0] * SIZE < 30 << 20:  # the first credit must allow this much
        time.sleep(0.005)
    time.sleep(0.3)
    lead, ways = 0, [after_a_probe, with_polls, lambda: comm.Recv(data), lambda: comm.Recv(data, 1)]
    for index in range(COUNT):
        lead = max(lead, int(sent[0]) - index)
        ways[index * len(ways) // COUNT]()
        if index % 4 == 0:
            time.sleep(0.001)
    note("lead", lead * SIZE)
