"""Delegation: running on a real MPI library through mpi4py, with our deadlines."""
