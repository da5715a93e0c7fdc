"""nuvec-mpirun: the command line, hostfiles, supervision and output."""
