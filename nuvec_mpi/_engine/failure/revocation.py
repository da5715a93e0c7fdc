"""Ending every operation on a context, on all its members. Every function needs the lock."""

from __future__ import annotations

from functools import partial

from ..._base.errors import Fault
from ..._core.active import Request
from ..._core.codes import SEND
from ..context_state import ContextState
from ..peers import Peer
from ..rank import Rank
from ..transfers import open_calls
from .collectives import fail_call


def listen(rank: Rank) -> None:
    """Take the other ranks' word for revocations from now on."""

    def on_revoked(sender: Peer, context_id: int, error: Fault) -> None:
        rank.contexts.apply(context_id, partial(revoke, rank, error, sender))

    rank.control.handlers["revoked"] = on_revoked


def revoke(rank: Rank, error: Fault, informer: Peer | None, context: ContextState) -> None:
    """Fail all that is pending and all that follows with `error`, and spread the news.

    Those who hear it pass it along their links, in case the first rank dies too early.
    """
    if context.revoked:
        return
    for peer in context.members:
        if peer not in (rank.me, informer) and (informer is None or peer.link is not None):
            rank.control.tell(peer, "revoked", context.id, error, direct=True)
    for each in [context, *(other for other in rank.contexts if other.owner is context)]:
        stop(rank, each, error)


def stop(rank: Rank, context: ContextState, error: Fault) -> None:
    """Do that on this rank alone."""
    context.revoked = error
    context.overdue.clear()
    cores = [context.core, *context.side_contexts.values()]
    for core in cores:
        core.troubled = True
        core.stop()
    for call in open_calls(context):
        fail_call(rank, call, error.again())
    for request in [*(each for core in cores for each in core.requests()), *context.side_requests]:
        if not (request.done or _is_under_way(request)):
            request.fail(error.again())
    for core in cores:
        core.discard()


def _is_under_way(message: Request) -> bool:
    """Return whether a message needs nothing more of any program."""
    return not message.rendezvous if message.kind == SEND else message.matched is not None
