"""Data-parallel training of a network with one hidden layer: one `Allreduce` for each tensor."""

import numpy as np
from mpi4py import MPI

INPUTS, HIDDEN, BATCH, BATCHES, STEPS, RATE = 32, 64, 16, 10, 200, 0.02


def data(rank):
    inputs = np.random.default_rng([4, rank]).normal(size=(BATCHES, BATCH, INPUTS))
    return inputs, np.sin(inputs[..., :1]) + 0.5 * inputs[..., 1:2]


def initial(seed):
    random = np.random.default_rng(seed)
    shapes = (INPUTS, HIDDEN), (HIDDEN,), (HIDDEN, 1), (1,)
    return [random.normal(0, 0.1, shape) for shape in shapes]


def loss_and_gradients(parameters, inputs, targets):
    w1, b1, w2, b2 = parameters
    hidden = np.tanh(inputs @ w1 + b1)
    error = hidden @ w2 + b2 - targets
    outer = 2 * error / len(inputs)
    inner = outer @ w2.T * (1 - hidden**2)
    gradients = [inputs.T @ inner, inner.sum(0), hidden.T @ outer, outer.sum(0)]
    return float(np.mean(error**2)), gradients


def solve(comm):
    inputs, targets = data(comm.rank)
    parameters = initial(seed=comm.rank)
    for parameter in parameters:
        comm.Bcast(parameter, root=0)
    for step in range(STEPS):
        batch = step % BATCHES
        loss, gradients = loss_and_gradients(parameters, inputs[batch], targets[batch])
        for parameter, gradient in zip(parameters, gradients, strict=True):
            comm.Allreduce(MPI.IN_PLACE, gradient, op=MPI.SUM)
            parameter -= RATE / comm.size * gradient
        loss = comm.allreduce(loss) / comm.size
    return loss, parameters


def is_right(comm, answer):
    """One process that trains on all ranks' batches together takes the same steps."""
    inputs, targets = (np.hstack(part) for part in zip(*map(data, range(comm.size)), strict=True))
    parameters = initial(seed=0)
    for step in range(STEPS):
        batch = step % BATCHES
        loss, gradients = loss_and_gradients(parameters, inputs[batch], targets[batch])
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter -= RATE * gradient
    return np.isclose(answer[0], loss) and all(map(np.allclose, answer[1], parameters))
