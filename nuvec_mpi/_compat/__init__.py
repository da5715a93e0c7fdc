"""The mpi4py alias, and delegation to a real MPI library."""
