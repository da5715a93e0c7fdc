"""Ending a blocked call with an error."""

from __future__ import annotations

from ..._base.errors import Fault
from ..blocked import BlockedCall
from ..failure.collectives import fail_call
from ..operations import Operation
from ..rank import Rank
from ..transfers import label_of


def condemn(rank: Rank, wait: BlockedCall, error: Fault) -> None:
    """End a wait with an error, and its collectives on every rank. Hold the lock."""
    if wait.is_over():
        return
    calls = wait.calls()
    wait.verdict = rank.exits.note(error)
    for call in calls:
        fail_call(rank, call, error.again(), announce=True)
    if wait.final:  # at once: a message that came now would be taken, and lost
        for leaf in list(wait.operation.leaves()):
            leaf.abandon(error)
    rank.progress.wake()


def opening(wait: BlockedCall, leaves: list[Operation]) -> str:
    """Return "recv on COMM_WORLD"."""
    return f"{wait.name} on {label_of(leaves[0])}" if leaves else wait.name
