"""Each kind of fault, with the MPI call far below the program's own line."""

import sys

from rank_tools import attempt, comm, rank, reach, until

import nuvec_mpi


def library(call, *args, depth=5):
    return library(call, *args, depth=depth - 1) if depth else call(*args)  # library


def disagree():
    if rank:
        library(comm.allreduce, 1)  # reduces
    else:
        library(comm.barrier)  # meets


def cycle():
    library(comm.recv, None, 1 - rank)  # cycle


def linger():
    reach("lingering")
    until("blamed")


def late():
    if rank:
        library(linger)  # late
    else:
        until("lingering")
        with nuvec_mpi.timeout(0.2):
            library(comm.recv, None, 1)  # punctual


def leave():
    if rank:
        sys.exit(0)  # exit
    library(comm.recv, None, 1)  # left


attempt("disagree", disagree)
attempt("cycle", cycle)
attempt("late", late)
if rank == 0:
    reach("blamed")
if rank:
    leave()  # leaves
attempt("left", leave)
