"""The mpi4py alias, and delegation to a real MPI library.

`choice` picks the transport. `start` then starts the star, or `delegation/` the library.
`alias/` is above these, since it makes `mpi4py.MPI` whichever was picked.
"""
