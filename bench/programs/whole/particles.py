"""Particles drift along a ring, and move to the rank that owns the stretch they are in."""

import numpy as np
from mpi4py import MPI

EACH, STEPS = 300, 300
NUMBER, POSITION, VELOCITY = FIELDS = range(3)


def initial(ranks):
    """Return all particles, one in a row. Rank r owns the positions from r to r + 1."""
    random, count = np.random.default_rng(3), ranks * EACH
    columns = np.arange(count), random.uniform(0, ranks, count), random.normal(0, 0.05, count)
    return np.column_stack(columns)


def move(particles, ranks):
    particles[:, POSITION] = (particles[:, POSITION] + particles[:, VELOCITY]) % ranks


def owners(particles, ranks):
    return particles[:, POSITION].astype(int) % ranks


def solve(comm):
    particles = initial(comm.size)
    particles = particles[owners(particles, comm.size) == comm.rank]
    receive_counts = np.empty(comm.size, dtype=np.int64)
    for _ in range(STEPS):
        move(particles, comm.size)
        owner = owners(particles, comm.size)
        outgoing = particles[np.argsort(owner, kind="stable")]
        send_counts = np.bincount(owner, minlength=comm.size) * len(FIELDS)
        comm.Alltoall(send_counts, receive_counts)
        particles = np.empty((receive_counts.sum() // len(FIELDS), len(FIELDS)))
        comm.Alltoallv([outgoing, send_counts, MPI.DOUBLE], [particles, receive_counts, MPI.DOUBLE])
        if comm.allreduce(len(particles)) != comm.size * EACH:
            raise RuntimeError("particles were lost")
    return particles


def is_right(comm, answer):
    particles = initial(comm.size)
    for _ in range(STEPS):
        move(particles, comm.size)
    mine = particles[owners(particles, comm.size) == comm.rank]
    return np.array_equal(answer[np.argsort(answer[:, NUMBER])], mine)
