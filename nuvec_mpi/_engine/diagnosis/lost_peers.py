"""Which operations can't finish because a rank has ended, and their errors. Hold the lock."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from functools import partial

from ..._base.errors import DeadlockError, Fault, RankFailedError
from ..._base.rows import Row
from ..._base.stacks import stack_of
from ..._core.codes import SEND
from .. import sites
from ..context_state import ContextState
from ..failure.collectives import fail_operation
from ..operations import Operation
from ..peers import Peer
from ..rank import Rank
from ..signature import SYNCHRONIZING, kind_of
from ..transfers import Call, Receive, Send, label_of
from .hints import hints_for, near_misses
from .mismatch import Mismatches
from .tables import sentences, tabulate

_CAUSES_SHOWN = 3


def culprits(rank: Rank, leaf: Operation, patient: bool) -> list[Peer]:
    """Return the ended ranks without which `leaf` can't finish.

    A `patient` caller still hopes that a collective's dead member had done its part.
    """
    if isinstance(leaf, Call):
        return [] if leaf.request.halted else _culprits_in_call(rank, leaf, patient)
    if isinstance(leaf, Receive) and (source := leaf.source) is not None:
        return [source] if _stops_transfer(rank, False, source, True) else []
    if isinstance(leaf, Send) and (peer := leaf.peer) is not None:
        return [peer] if _stops_transfer(rank, True, peer, leaf.request.rendezvous) else []
    for choice in leaf.needs():
        others = [peer for peer in choice if peer is not rank.me]
        dead = rank.exits.dead(filter(rank.exits.is_lost, others))
        if all(map(rank.exits.is_lost, others)) and (len(choice) == 1 or dead):
            return others
        if dead and (awaited := _unacknowledged(rank, leaf, dead)):
            return awaited
    return []


def _stops_transfer(rank: Rank, sending: bool, peer: Peer, tied: bool) -> bool:
    """Return whether a peer's end dooms a message. `tied` is as in `Request.transfers`."""
    if not rank.exits.is_lost(peer):
        return False
    if sending:
        return tied or bool(rank.exits.dead([peer]))  # a small one to a finished rank is dropped
    return not tied or peer.link is None


def _culprits_in_call(rank: Rank, call: Call, patient: bool) -> list[Peer]:
    context = call.context
    relayed = context.index and not context.direct
    if not (relayed or kind_of(call.signature.call) in SYNCHRONIZING):
        patient = True  # its transfers show whom it needs
    transfers = call.transfers()
    found = [
        peer for kind, peer, tied in transfers if _stops_transfer(rank, kind == SEND, peer, tied)
    ]
    for peer in filter(rank.exits.is_lost, context.members):
        news = rank.exits.known[peer]
        made = news.made.get(context.id)
        if not (patient or news.clean) if made is None else made <= call.seq:
            found.append(peer)
    return found


def _unacknowledged(rank: Rank, leaf: Operation, dead: Sequence[Peer]) -> list[Peer]:
    """Return the dead that fail a wildcard receive, though others could still match it.

    Those are ranks of another job or group: a pool polls for its workers' results, and
    nothing else would tell it.
    """
    context = leaf.context if isinstance(leaf, Receive) else None
    if context is None or not context.split:
        dead = [peer for peer in dead if peer.card.job != rank.me.card.job]
    return [peer for peer in dead if context is None or peer not in context.acknowledged]


def fail_doomed(
    rank: Rank, mismatches: Mismatches, operation: Operation, patient: bool, polling: bool = False
) -> None:
    """Fail each leaf that needs an ended rank.

    A receive from a rank that finished cleanly may yet be cancelled, and so does not
    fail while the program is only `polling`.
    """
    for leaf in list(operation.leaves()):
        found = culprits(rank, leaf, patient)
        if not found or leaf.done:
            continue
        dead = rank.exits.dead(found)
        if isinstance(leaf, Call) and not dead:
            # They may have made this call, with other arguments.
            mismatches.investigate(leaf, {}, partial(error_for, rank, leaf, found))
        elif dead or not polling:
            fail_operation(rank, leaf, error_for(rank, leaf, found))


def error_for(rank: Rank, subject: Operation | ContextState, ended: Iterable[Peer]) -> Fault:
    """Return the error for a call that needs ended ranks, with the first causes."""
    known, ended = rank.exits.known, list(dict.fromkeys(ended))
    dead = rank.exits.dead(ended)
    ended = [peer for peer in dead if not known[peer].blames] or dead or ended
    name, frame = sites.caller(sys._getframe())
    here = Row.at(f"waiting in {name}", stack_of(frame) if name else ())
    if isinstance(subject, Call):
        name = subject.signature.name
    label = label_of(subject) if isinstance(subject, Operation) else subject.label
    opening = f"{name or 'a call'} on {label}"
    exits = {peer: known[peer] for peer in ended}
    ranks = [number for peer in ended for number in exits[peer].blames or [peer.card.rank]]
    hints = []
    if isinstance(subject, Receive) and not dead:
        hints, first = hints_for(rank, subject), exits[ended[0]]
        senders = {miss.sender for miss in near_misses(rank, subject)}
        if senders and not first.blames and (senders & exits.keys() or not first.early):
            rows = {peer: Row(news.text) for peer, news in exits.items()}
            rows[rank.me] = here
            lines = [f"{opening}: nothing can match this receive", tabulate(rank.peers, rows)]
            return DeadlockError("\n".join([*lines, *hints]), [rank.me.card.rank, *ranks])
    blamed = {(peer.card.job, number) for peer in exits for number in exits[peer].blames}
    exits = {peer: news for peer, news in known.items() if peer.id in blamed} | exits
    causes = sentences(rank.peers, {peer: news.story for peer, news in exits.items()})
    lines = causes[:_CAUSES_SHOWN]
    if here.callers:
        lines.append(tabulate(rank.peers, {rank.me: here}))
    lines += hints
    if not (dead or blamed):
        lines.append("This call needs a rank that has ended. Did it leave too early?")
    error = RankFailedError(f"{opening}: " + "\n".join(lines), ranks)
    error._follows_interrupt = any(news.may_follow_interrupt for news in exits.values())
    rank.exits.miss(ended)
    return rank.exits.note(error)
