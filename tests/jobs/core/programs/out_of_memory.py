"""Rank 1 has too little memory left for what rank 0 sends."""

import os
import resource
import time
from pathlib import Path

import numpy as np
from rank_tools import attempt, comm, rank, reach, until

from nuvec_mpi import MPI

large = np.zeros(2**25) if rank == 0 else None


def receive_while_computing():
    request = comm.irecv(source=0)
    for _ in range(200):  # the send need not end before the wait begins
        if "sent" not in os.listdir(os.environ["STEPS"]):
            time.sleep(0.005)
    request.wait()


def send_many():
    for _ in range(10_000):
        comm.Send(large[:7500], 1)
    comm.Barrier()


def send_many_at_once():
    requests = [comm.Isend(large[:7500], 1) for _ in range(4000)]
    reach("posted")
    MPI.Request.Waitall(requests)
    comm.Barrier()


def wait_for_something_else():
    until("posted")  # so it is the fetching of messages without credit that runs out of memory
    comm.Barrier()


def with_little_memory(call):
    usual = resource.getrlimit(resource.RLIMIT_AS)
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + (60 << 20), usual[1]))
    reach("limited")
    try:
        call()
    finally:
        resource.setrlimit(resource.RLIMIT_AS, usual)


send, receive = {
    "background": (lambda: comm.send(large, 1), receive_while_computing),
    "recv": (lambda: comm.send(large, 1), lambda: comm.recv(source=0)),
    "bcast": (lambda: comm.bcast(large), lambda: comm.bcast(None)),
    "unreceived": (send_many, comm.Barrier),
    "held back": (send_many_at_once, wait_for_something_else),
}[os.environ["CASE"]]
comm.Barrier()
if rank == 0:
    until("limited")
    attempt("send", send)
    reach("sent")
else:
    attempt("receive", with_little_memory, receive)
