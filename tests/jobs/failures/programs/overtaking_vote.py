"""A program for test_recovery.py."""

import os

from rank_tools import attempt, comm, rank, reach, size, until

import nuvec_mpi
from nuvec_mpi._engine.failure import agreement

hear, tell, held = agreement.Agreement.hear, agreement.Agreements.tell, []


def die_after_one_commit(self, peer, *message):
    tell(self, peer, *message)
    if "commit" in message:
        os._exit(9)


def hear_the_vote_first(self, sender, kind, body):
    has_been_overtaken = len(self._votes) > 1
    if kind == "commit" and not has_been_overtaken:
        held.append((sender, kind, body))
        self._advance = lambda: None  # as it has yet to read of the death
    elif kind == "vote" and held:
        hear(self, *held.pop())
    else:
        hear(self, sender, kind, body)


comm.alltoall([0] * size)
if rank == 0:
    agreement.Agreements.tell = die_after_one_commit
if rank == 1:
    agreement.Agreement.hear = hear_the_vote_first
with nuvec_mpi.timeout(5):
    attempt("agreed", comm.Agree, 3)
reach(rank)
until(1, 2)
