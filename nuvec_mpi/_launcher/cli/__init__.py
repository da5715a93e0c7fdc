"""From a command line to a job's plan, or to the arguments of a real mpiexec."""
