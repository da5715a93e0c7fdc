"""Finding out, and saying, how ranks disagree on a collective."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from .._base.errors import Fault, MismatchError
from .._protocol.frames import CALL, CONTEXT, ELEMENT, TAG, TOTAL
from .._protocol.operations import Envelope
from .._protocol.peer import Peer
from .context import Context
from .control import Pause
from .report import Report, Topic, recall, tabulate
from .signature import SYNCHRONIZING, Signature, kind_of
from .sites import Site
from .task import Steps, Task

if TYPE_CHECKING:
    from .engine import Engine

#: The sender and receiver of data that does not fit, and a sentence that says how.
Misfit = tuple[list[Peer], str]

#: While no side has a majority, we wait this often and long for ranks that are on their way.
_TIE_BREAKS, _TIE_PAUSE = 5, 0.1


def inspect(engine: Engine, envelope: Envelope) -> None:
    """Check a collective's message that no receive has asked for. Hold the lock."""
    header = envelope.header
    context, seq = engine.contexts.get(header[CONTEXT]), header[TAG]
    if context is None:
        _inspect_posthumously(engine, header[CONTEXT] - 1, seq)
        return
    call = context.active.get(seq)
    if seq in context.failed:
        engine.discard(envelope)
    elif call is not None:
        if header[CALL] != call.call or header[TOTAL] != call.total:
            call.disagree(envelope.peer, header)
    elif seq < context.next_seq:
        # Our call took all that was meant for it. If the sender waits, it will do the raising.
        waits = envelope.offer is not None or kind_of(header[CALL]) in SYNCHRONIZING
        context.failed[seq] = None
        engine.discard(envelope)
        evidence = {envelope.peer: Signature(header[CALL], header[TOTAL], header[ELEMENT])}
        investigate(context, seq, evidence, overdue=not waits)


def _inspect_posthumously(engine: Engine, context_id: int, seq: int) -> None:
    """Check messages for a call that went well here, on a context that has been freed since."""
    made = [
        (number, members, number in failed)
        for id_, number, _, _, members, failed in engine.history
        if id_ == context_id
    ]
    if any(number == seq and not failed for number, _, failed in made):
        _, members, _ = made[-1]
        context = Context(engine, context_id, members)
        context.next_seq = max(number for number, _, _ in made) + 1
        context.failed |= {number: None for number, _, failed in made if failed}
        for envelope in engine.matcher.with_tag(context.collective_id, seq):
            inspect(engine, envelope)


def investigate(
    context: Context,
    seq: int,
    evidence: Mapping[Peer, Signature],
    misfit: Misfit | None = None,
    otherwise: Callable[[], Fault] | None = None,
    overdue: bool = False,
) -> None:
    """Ask every member what it called, then fail the collective everywhere. Hold the lock."""
    engine = context.engine
    steps = _investigate(context, (context.id, seq), evidence, misfit, otherwise, overdue)
    task = Task(engine, steps)
    engine.inquiries = [*(other for other in engine.inquiries if not other.done), task]
    task.schedule()


def _investigate(
    context: Context,
    topic: Topic,
    evidence: Mapping[Peer, Signature],
    misfit: Misfit | None,
    otherwise: Callable[[], Fault] | None,
    overdue: bool,
) -> Steps:
    engine, seq = context.engine, topic[1]
    for _ in range(_TIE_BREAKS):
        yield (survey := engine.control.survey(context.members, topic))
        with engine.lock:
            reports = {peer: _testimony(context, seq, peer) for peer in context.members}
        reports.update((peer, survey.answers[peer]) for peer in survey.answers.keys() & reports)
        called = {peer: report.signature for peer, report in reports.items() if report.signature}
        called = {**evidence, **called}
        subject, odd = _odd_ones(called, engine.type_check)
        coming = any(not report.arrived for report in survey.answers.values())
        if len(odd) < len(called) or not coming:
            break
        yield Pause(engine, _TIE_PAUSE)
    with engine.lock:
        if context.id != topic[0]:
            return  # it has been reset, and `seq` now stands for another call
        error: Fault = explain(context, reports, called, subject, odd, misfit)
        if otherwise is not None and not subject:
            error = otherwise()
        call = context.active.get(seq)
        if call is not None:
            call.fail(error, announce=True)
            return
        engine.control.announce_failure(context, seq, error, None)
    if overdue:
        # A rank that was still in the call says, before it answers, that it has raised.
        yield engine.control.survey(context.members)
        with engine.lock:
            if seq not in context.surfaced:
                context.overdue[seq] = error.again("\nThat call had returned before this was seen.")


def _testimony(context: Context, seq: int, peer: Peer) -> Report:
    """Return what is known of a member that does not answer."""
    fates = context.engine.fates
    fate = fates.known.get(peer)
    # Once this rank has said goodbye, healthy ones hang up on it without a word.
    if fate is None or (fates.own and fate.vague and not fate.own):
        return Report("not answering", arrived=True)
    signature, site = fate.memoirs.get((context.id, seq), (None, ()))
    # Only its goodbye can show that it was not in the call.
    return Report(
        fate.headline, arrived=not (fate.own or fate.made), signature=signature, site=site
    )


def _odd_ones(called: Mapping[Peer, Signature], type_check: bool) -> tuple[str, list[Peer]]:
    """Return what the ranks disagree on, and those not in the majority: all, in a tie."""
    aspects = {
        "which collective to call": {peer: kind_of(made.call) for peer, made in called.items()},
        "the op": {peer: made.call & 0xFFFF for peer, made in called.items()},
        "the root": {peer: made.call for peer, made in called.items()},
        "the count": {peer: made.total for peer, made in called.items()},
        "the element type": {
            peer: made.element for peer, made in called.items() if made.element and type_check
        },
    }
    for subject, values in aspects.items():
        votes = Counter(values.values()).most_common(2)
        if len(votes) > 1:
            majority = votes[0][0] if votes[0][1] > votes[1][1] else None
            return subject, [peer for peer, value in values.items() if value != majority]
    return "", []


def _depth_that_differs(lines: list[Site]) -> int:
    """Return how many frames to show: ranks that meet in one helper may have parted above it."""
    for depth in range(1, max(map(len, lines), default=0) + 1):
        if len({site[:depth] for site in lines}) > 1:
            return depth
    return 1


def explain(
    context: Context,
    reports: Mapping[Peer, Report],
    called: Mapping[Peer, Signature],
    subject: str,
    odd: list[Peer],
    misfit: Misfit | None = None,
) -> MismatchError:
    """Return the error that shows each side and its line."""
    engine = context.engine
    rows = {}
    depth = _depth_that_differs([report.site for report in reports.values() if report.site])
    for peer, report in reports.items():
        if peer in called:
            site = ", called from ".join(report.site[:depth])
            rows[peer] = f"{called[peer]} at {site}" if site else str(called[peer])
        else:
            rows[peer] = report.where if report.arrived else f"not in this call: {report.where}"
    name = called[engine.me].name if engine.me in called else "a collective"
    if subject:
        cause = f"ranks disagree on {subject}"
    elif misfit is not None:
        odd, cause = misfit
    else:
        odd, cause = list(called), "ranks disagree on who sends to whom"
    advice = "Every rank must make the same collectives in the same order, with matching arguments."
    if subject == "the element type":
        advice = "If that is intended, send the data as MPI.BYTE, or set NUVEC_MPI_TYPE_CHECK=0."
    return MismatchError(
        f"{name} on {context.label}: {cause}\n{tabulate(engine, rows)}\n{advice}",
        [peer.card.rank for peer in odd],
    )


def at_exit(engine: Engine) -> MismatchError | None:
    """Return a mismatch that no call has raised, now that none will. Hold the lock."""
    for context in engine.contexts.values():
        for error in context.overdue.values():
            assert isinstance(error, MismatchError)
            return error
        if context.failed or context.active or context.revoked:
            continue
        made = {
            peer: fate.made[context.id]
            for peer in context.members
            if (fate := engine.fates.known.get(peer)) and fate.clean and context.id in fate.made
        }
        made[engine.me] = context.next_seq
        seq = min(made.values())
        if seq == max(made.values()):
            continue
        reports = {peer: _testimony(context, seq, peer) for peer in made if peer is not engine.me}
        signature, site = recall(engine, (context.id, seq))
        reports[engine.me] = Report("finished", signature=signature, site=site)
        called = {peer: report.signature for peer, report in reports.items() if report.signature}
        skipped = [peer for peer in made if made[peer] == seq]
        return explain(context, reports, called, "how many collectives to make", skipped)
    return None
