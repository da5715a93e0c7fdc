"""The checker. Nothing imports it unless NUVEC_MPI_CHECK is set."""
