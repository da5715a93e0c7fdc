"""`nuvec-mpirun`: start the ranks of a job, carry their output, and see them all end.

The launcher decides and reports. On each host an agent owns the processes: a fork of the
launcher on this host, and a command run through ssh on the others. An agent that loses its
launcher kills everything that it started.

Each row imports only from the rows below it:

    main, spawner, debugger   entry points: the command, a spawned job, a rank's `breakpoint()`
    cli/                      flags and hostfiles, which become a `JobPlan`
    job/                      the launcher's side of a running job
    agent/                    the process that owns the ranks of one host
    output/                   the launcher's standard streams
    processes, topology,      what both sides use
    loop, plan
"""
