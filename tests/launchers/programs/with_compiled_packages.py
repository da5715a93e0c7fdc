"""Packages that call MPI from compiled code. The arguments are a function's name and its own."""

import sys
import time

import numpy as np
from mpi4py import MPI

comm = MPI.COMM_WORLD


def with_h5py(path, fault=""):
    import h5py

    with h5py.File(path, "w", driver="mpio", comm=comm) as file:  # closes
        ranks = file.create_dataset("ranks", (comm.size,), "i")
        if fault == "late" and comm.rank == 1:
            time.sleep(60)  # is late for h5py
        if fault == "alone" and comm.rank == 1:
            file.create_dataset("more", (300,), "i")
        with ranks.collective:
            ranks[comm.rank] = 1  # writes


def with_petsc4py(fault=""):
    from petsc4py import PETSc

    matrix = PETSc.Mat().createAIJ([40, 40], nnz=1)
    for row in range(*matrix.getOwnershipRange()):
        matrix[row, row] = row + 1
    matrix.assemble()
    solution, ones = matrix.createVecs()
    ones.set(1)
    solver = PETSc.KSP().create()
    solver.setOperators(matrix)
    if fault and comm.rank == 1:
        time.sleep(60)  # is late for petsc4py
    solver.solve(ones, solution)  # solves
    assert np.isclose(solution.sum(), sum(1 / np.arange(1, 41)))


def with_pde():
    import pde

    start = pde.ScalarField(pde.UnitGrid([16, 16]), np.eye(16))
    end = pde.DiffusionPDE().solve(start, 1, dt=0.01, solver="explicit_mpi", tracker=None)
    assert comm.rank or (np.isclose(end.integral, 16) and end.data.max() < 0.5)


def with_devito():
    import devito

    devito.configuration["mpi"] = True
    devito.configuration["log-level"] = "WARNING"
    heat = devito.TimeFunction(name="heat", grid=devito.Grid((32, 32)), space_order=2)
    heat.data[0, 14:18, 14:18] = 1
    devito.Operator(devito.Eq(heat.forward, heat + 1e-4 * heat.laplace)).apply(time_M=9)
    assert heat.data[0].size < 32 * 32
    assert np.isclose(comm.allreduce(float(np.asarray(heat.data[0]).sum())), 16, rtol=1e-4)


globals()[sys.argv[1]](*sys.argv[2:])
