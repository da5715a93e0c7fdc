"""`nuvec_mpi.Ranks`: ranks that are kept from one call to the next, with their variables."""
