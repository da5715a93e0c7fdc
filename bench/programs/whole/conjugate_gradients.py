"""Poisson's equation by conjugate gradients, on a grid that is split by rows."""

import numpy as np
from mpi4py import MPI

ROWS, COLUMNS, TOLERANCE, MOST_STEPS = 32, 64, 1e-10, 5000


def exact(comm):
    """Return this rank's rows of the solution, between the rows above and below them."""
    grid = np.pad(np.random.default_rng(2).random((comm.size * ROWS, COLUMNS)), 1)
    return grid[comm.rank * ROWS : (comm.rank + 1) * ROWS + 2]


def laplacian(u):
    return 4 * u[1:-1, 1:-1] - u[:-2, 1:-1] - u[2:, 1:-1] - u[1:-1, :-2] - u[1:-1, 2:]


def dot(comm, a, b):
    total = np.empty(1)
    comm.Allreduce(np.array([np.vdot(a, b)]), total, op=MPI.SUM)
    return total[0]


def solve(comm):
    up = comm.rank - 1 if comm.rank > 0 else MPI.PROC_NULL
    down = comm.rank + 1 if comm.rank < comm.size - 1 else MPI.PROC_NULL
    residual = laplacian(exact(comm))
    x = np.zeros_like(residual)
    padded = np.pad(residual, 1)
    direction = padded[1:-1, 1:-1]
    norm = dot(comm, residual, residual)
    for _ in range(MOST_STEPS):
        comm.Sendrecv(padded[1], dest=up, recvbuf=padded[-1], source=down)
        comm.Sendrecv(padded[-2], dest=down, recvbuf=padded[0], source=up)
        product = laplacian(padded)
        step = norm / dot(comm, direction, product)
        x += step * direction
        residual -= step * product
        previous, norm = norm, dot(comm, residual, residual)
        if norm < TOLERANCE**2:
            break
        direction[:] = residual + norm / previous * direction
    return x


def is_right(comm, answer):
    return np.allclose(answer, exact(comm)[1:-1, 1:-1], rtol=0, atol=1e-6)
