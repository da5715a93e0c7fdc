"""`nuvec-mpirun --status`: finds the jobs on this host, asks them, and prints the result."""
