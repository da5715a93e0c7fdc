"""Heat on a periodic grid, in tiles. Rows travel as they are, and columns as a vector type."""

import numpy as np
from mpi4py import MPI

TILE, STEPS = 48, 300


def initial(dims):
    return np.random.default_rng(1).random((dims[0] * TILE, dims[1] * TILE))


def tile(grid, coords):
    row, column = coords[0] * TILE, coords[1] * TILE
    return grid[row : row + TILE, column : column + TILE]


def solve(comm):
    dims = MPI.Compute_dims(comm.size, 2)
    cart = comm.Create_cart(dims, periods=(True, True))
    up, down = cart.Shift(0, 1)
    left, right = cart.Shift(1, 1)
    coords = cart.Get_coords(cart.rank)
    column = MPI.DOUBLE.Create_vector(TILE, 1, TILE + 2).Commit()
    u = np.zeros((TILE + 2, TILE + 2))
    u[1:-1, 1:-1] = tile(initial(dims), coords)
    below_top = u[1:].ravel()
    for _ in range(STEPS):
        requests = [
            cart.Irecv(u[0, 1:-1], source=up, tag=0),
            cart.Irecv(u[-1, 1:-1], source=down, tag=1),
            cart.Irecv([below_top, 1, column], source=left, tag=2),
            cart.Irecv([below_top[TILE + 1 :], 1, column], source=right, tag=3),
            cart.Isend(u[-2, 1:-1], dest=down, tag=0),
            cart.Isend(u[1, 1:-1], dest=up, tag=1),
            cart.Isend([below_top[TILE:], 1, column], dest=right, tag=2),
            cart.Isend([below_top[1:], 1, column], dest=left, tag=3),
        ]
        MPI.Request.Waitall(requests)
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    column.Free()
    cart.Free()
    return dims, coords, u[1:-1, 1:-1]


def is_right(comm, answer):
    dims, coords, mine = answer
    u = initial(dims)
    for _ in range(STEPS):
        u = 0.25 * (np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1))
    return np.array_equal(mine, tile(u, coords))
