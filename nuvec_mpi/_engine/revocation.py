"""Ending every operation on a context, on all its members. Every function needs the lock."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._base.errors import Fault
from .._protocol.operations import Operation
from .._protocol.peer import Peer

if TYPE_CHECKING:
    from .context import Context


def revoke(error: Fault, informer: Peer | None, context: Context) -> None:
    """Fail all that is pending and all that follows with `error`, and spread the news.

    Those who hear it pass it along their links, in case the first rank dies too early.
    """
    if context.revoked:
        return
    engine = context.engine
    for peer in context.members:
        if peer not in (engine.me, informer) and (informer is None or peer.link is not None):
            engine.control.tell(peer, "revoked", context.id, error, direct=True)
    for each in [context, *(other for other in engine.contexts.values() if other.owner is context)]:
        _stop(each, error)


def _stop(context: Context, error: Fault) -> None:
    engine = context.engine
    context.revoked, context.trouble = error, True
    context.overdue.clear()
    for call in list(context.active.values()):
        call.fail(error.again())
    pending: list[Operation] = []
    for space in (context.id, *context.side_spaces):
        pending += engine.receives_on(space)
        pending += engine.offers_on(space)
        for envelope in list(engine.matcher.envelopes(space)):
            pending += filter(None, [envelope.send])
            engine.discard(envelope)
    for operation in pending:
        if not operation.done:
            engine.fail(operation, error.again())
