"""What is built on the launcher: `nuvec_mpi.run`, and the pytest plugin."""
