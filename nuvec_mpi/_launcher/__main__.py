"""`python -m nuvec_mpi._launcher` is `nuvec-mpirun`."""

from .main import main

main()
