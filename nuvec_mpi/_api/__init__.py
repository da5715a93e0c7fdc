"""mpi4py's classes and functions: thin handles on shared state."""
