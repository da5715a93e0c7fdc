"""Both ranks send before they receive, which only works for a message that is sent eagerly."""

import pickle

import numpy as np

from nuvec_mpi import MPI

comm = MPI.COMM_WORLD
other = 1 - comm.rank
SHAPES = {
    "one array": lambda data: data[:4096],
    "just under the limit": lambda data: data[:8100],
    "a few arrays": lambda data: {"a": data[:3000], "b": [data[3000:6000], data[:1]], "c": "text"},
    "many arrays": lambda data: list(data[:4000].reshape(100, 40)),
    "strided": lambda data: data[::2],
    "Fortran order": lambda data: data[:6000].reshape(60, 100).T,
    "a bytearray": lambda data: bytearray(data[:8000]),
}


def numbers(rank):
    return np.arange(10_000.0) + 10_000 * rank


for name, shape in SHAPES.items():
    for send in (comm.send, lambda *args: comm.isend(*args).wait()):
        data = numbers(comm.rank)
        send(shape(data), other)
        data[:] = -1  # the message must be a snapshot
        got, want = comm.recv(source=other), shape(numbers(other))
        assert len(pickle.dumps(want)) < 65536, name
        np.testing.assert_equal(got, want, name)
