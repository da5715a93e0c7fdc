"""`%%mpi`: the cells of a notebook, on ranks that are kept."""
