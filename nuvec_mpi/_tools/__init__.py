"""What is built on the rest: `nuvec_mpi.run`, the pytest plugin, and `--info`."""
