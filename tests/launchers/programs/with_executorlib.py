"""executorlib runs a function on three ranks, which it starts with `mpiexec`."""

from executorlib import SingleNodeExecutor


def total():
    from mpi4py import MPI

    return MPI.COMM_WORLD.allreduce(1)


with SingleNodeExecutor(hostname_localhost=True) as executor:
    print(executor.submit(total, resource_dict={"cores": 3}).result())
