"""ipyparallel runs a function on three engines, which it starts with `mpiexec`."""

import logging

import ipyparallel


def total():
    from mpi4py import MPI

    return MPI.COMM_WORLD.allreduce(1)


with ipyparallel.Cluster(engines="mpi", n=3, log_level=logging.WARNING) as client:
    print(client[:].apply_sync(total))
