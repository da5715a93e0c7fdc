"""A collective that fails does so on all its members. Every function needs the lock."""

from __future__ import annotations

from functools import partial

from ..._base.errors import DeadlockError, Fault, RankFailedError, RankTimeoutError
from ..._base.stacks import steps_of, thread_frames
from ..._core.plan import Trail
from .. import sites
from ..context_state import ContextState
from ..exit_states import PeerExit
from ..operations import Operation
from ..peers import Peer
from ..rank import Rank
from ..signature import Topic
from ..transfers import Call, open_calls

_LATEST = 16


def listen(rank: Rank) -> None:
    """Take the other ranks' word for failures from now on."""
    rank.control.handlers["failed"] = partial(_on_failed, rank)
    rank.control.handlers["repeat failure"] = partial(_repeat, rank)
    rank.exits.on_exit.append(partial(_on_exit, rank))


def trail_of(call: Call) -> Trail:
    """Return where the program has made a call that is under way."""
    request = call.request
    if (frame := thread_frames().get(request.thread)) is None:
        return request.site
    return steps_of(sites.innermost_of_ours(frame))


def fail_call(
    rank: Rank,
    call: Call,
    error: Fault,
    announce: bool = False,
    about: int | None = None,
    raised: BaseException | None = None,
) -> None:
    """End a call with an error, on every member if `announce`.

    `about` is the earlier call that the error is about. This rank itself raises `raised`, if given.
    """
    context, trail = call.context, trail_of(call)
    if not call.request.fail(error if raised is None else raised):
        return
    context.failed[call.seq] = rank.exits.note(error).again()
    rank.contexts.note_failed_call(call.topic, call.signature, trail)
    if announce:
        announce_failure(rank, context, call.seq, error, call.seq if about is None else about)


def fail_operation(rank: Rank, leaf: Operation, error: Exception) -> None:
    """End any operation with an error; a collective, on all its ranks."""
    if isinstance(leaf, Call) and isinstance(error, Fault):
        fail_call(rank, leaf, error, announce=True)
    else:
        leaf.fail(error)
        rank.progress.wake()


def fault_for(rank: Rank, name: str, context: ContextState, error: BaseException) -> Fault:
    """Return the error for the other members of a call that this rank leaves with `error`."""
    if isinstance(error, Fault):
        return error
    report = f"{name} on {context.label}: {rank.peers.name(rank.me)} left the call with {error!r}"
    fault = RankFailedError(report, [rank.me.card.rank])
    fault._follows_interrupt = isinstance(error, KeyboardInterrupt)
    return fault


def give_up(
    rank: Rank, call: Call, error: BaseException, raised: BaseException | None = None
) -> None:
    """Fail a call that this rank leaves with an exception, on the ranks that would wait for it."""
    fault = fault_for(rank, call.signature.name, call.context, error)
    fail_call(rank, call, fault, announce=True, raised=error if raised is None else raised)


def announce_failure(
    rank: Rank, context: ContextState, seq: int, error: Fault, surfaced: int | None
) -> None:
    """Fail a collective on every member. `surfaced` is the call whose error we raise."""
    # Rank 0 hears last: once it has heard, it may leave and relay no more.
    for peer in sorted(context.members, key=lambda peer: peer is rank.peers.rank0):
        rank.control.urge(peer, "failed", context.id, seq, error.again(), surfaced)


def latest_failures(rank: Rank) -> tuple[Topic, ...]:
    """Return the last few collectives of each context that are known to have failed."""
    return tuple(
        (context.id, seq)
        for context in rank.contexts
        for seq in sorted(context.failed)[-_LATEST:]
        if context.failed[seq] is not None
    )


def _repeat(rank: Rank, sender: Peer, context_id: int, seq: int) -> None:
    if (context := rank.contexts.get(context_id)) and (error := context.failed.get(seq)):
        announce_failure(rank, context, seq, error, seq if seq in context.surfaced else None)


def _on_exit(rank: Rank, peer: Peer, news: PeerExit) -> None:
    # Its goodbye may overtake the news of the failure that made it leave.
    for context_id, seq, error in news.failures:
        _on_failed(rank, peer, context_id, seq, error, None)
    for context in rank.contexts:
        context.core.troubled = True


def _on_failed(
    rank: Rank, sender: Peer, context_id: int, seq: int, error: Fault, surfaced: int | None
) -> None:
    rank.contexts.apply(context_id, partial(_fail, rank, seq, error, surfaced))


def _fail(rank: Rank, seq: int, error: Fault, surfaced: int | None, context: ContextState) -> None:
    context.core.troubled = True
    context.failed[seq] = context.failed.get(seq) or error
    if surfaced is not None:
        context.surfaced |= {surfaced}
        context.overdue.pop(surfaced, None)
    # The late rank may never make this call, and its next one must not be taken for it.
    refuses = isinstance(error, RankTimeoutError | DeadlockError)
    if refuses:
        context.refusal = context.refusal or error
    for call in open_calls(context):
        if call.seq == seq:
            # The finder of a mismatch must hear that we raise it, or it will at a later call.
            fail_call(rank, call, error.again(), announce=seq not in context.surfaced)
        elif refuses and call.seq > seq:
            fail_call(rank, call, error.again())
    context.core.discard(seq)
