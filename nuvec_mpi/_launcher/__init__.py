"""`nuvec-mpirun`: start the ranks of a job, carry their output, and see them all end.

The launcher (`job`) decides and reports. On each host an agent (`agent`) owns the
processes: a fork of the launcher on this host, and a command run through ssh on the
others. An agent that loses its launcher kills everything that it started.
"""
