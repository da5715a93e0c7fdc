"""Finding out how ranks disagree on a collective, when the core has seen that they do."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from ..._base.errors import Fault, MismatchError
from ..._base.rows import Row
from ..._core import codes
from ..._core.active import Request
from ..context_state import ContextState
from ..failure.collectives import announce_failure, fail_call, give_up
from ..peers import Peer
from ..signature import SYNCHRONIZING, Signature, Topic, amount, kind_of
from ..task import Pause, TaskSteps
from ..transfers import Call, open_call
from .disagreement import Misfit, explain, odd_ones
from .leader import Leader
from .report import Report, Where, recall
from .surveys import Ping, Surveys
from .tree import is_crowd

#: While no side has a majority, we wait this often and long for ranks that are on their way.
_TIE_BREAKS, _TIE_PAUSE = 5, 0.1


class Mismatches:
    """The inquiries of one rank. Every method needs the lock."""

    def __init__(self, surveys: Surveys, leader: Leader) -> None:
        self._leader = leader
        self._surveys = surveys
        self._rank = rank = surveys.rank
        rank.progress.handlers[codes.ON_HALTED] = self._on_halted
        rank.progress.handlers[codes.ON_STRAY] = self._on_stray

    def _on_halted(self, request: Request) -> None:
        rank, call = self._rank, Call(request)
        if request.done or (problem := request.problem) is None:
            return
        kind, sender, origin, opcode, total, element, nbytes, room, room_element = problem
        peers, name = rank.peers.by_number, rank.peers.name
        if kind == codes.OUT_OF_MEMORY:
            give_up(rank, call, MemoryError(f"{name(peers[sender])} has no memory for the data"))
            return
        evidence, misfit = {peers[sender]: Signature(opcode, total, element)}, None
        if kind == codes.MISFIT:
            giver = peers[origin]
            if giver is rank.me or origin != sender or not call.signature.element:
                evidence = {}
            slot = "its own slot holds" if giver is rank.me else f"{name(rank.me)} expects"
            sizes = f"{amount(nbytes, element)}, but {slot} {amount(room, room_element)}"
            misfit = [giver, rank.me], f"{name(giver)} gives {sizes}"
        self._inquire(call.context, call.seq, evidence, misfit)

    def _on_stray(
        self, sender: int, context_id: int, seq: int, call: int, total: int, element: int, rts: bool
    ) -> None:
        """Look into a message for a call that took all that was meant for it."""
        context = self._rank.contexts.get(context_id) or self._reopen(context_id, seq)
        if context is None or seq in context.failed:
            return
        context.failed[seq] = None
        # If the sender waits, it will do the raising.
        waits = rts or kind_of(call) in SYNCHRONIZING
        evidence = {self._rank.peers.by_number[sender]: Signature(call, total, element)}
        self._inquire(context, seq, evidence, overdue=not waits)

    def _reopen(self, context_id: int, seq: int) -> ContextState | None:
        """Return a stand-in for a context that has been freed since a call went well on it."""
        contexts = self._rank.contexts
        members, next_seq, failed = contexts.freed.get(context_id, ((), 0, ()))
        if not members or seq in failed or not recall(self._rank, (context_id, seq))[0]:
            return None
        context = ContextState(contexts, context_id, members)
        context.core.renew(context_id, next_seq)
        context.failed |= dict.fromkeys(failed)
        context.freed = True
        contexts.add(context)
        return context

    def investigate(
        self,
        call: Call,
        evidence: Mapping[Peer, Signature],
        otherwise: Callable[[], Fault] | None = None,
    ) -> None:
        """Hold a call until every member has been asked what it called; then fail it.

        If they all agree, the error comes from `otherwise`.
        """
        if call.request.halt():
            self._inquire(call.context, call.seq, evidence, otherwise=otherwise)

    def _inquire(
        self,
        context: ContextState,
        seq: int,
        evidence: Mapping[Peer, Signature],
        misfit: Misfit | None = None,
        otherwise: Callable[[], Fault] | None = None,
        overdue: bool = False,
    ) -> None:
        steps = self._inquiry(context, (context.id, seq), evidence, misfit, otherwise, overdue)
        self._surveys.inquire(steps)

    def _inquiry(
        self,
        context: ContextState,
        topic: Topic,
        evidence: Mapping[Peer, Signature],
        misfit: Misfit | None,
        otherwise: Callable[[], Fault] | None,
        overdue: bool,
    ) -> TaskSteps:
        """Ask every member what it called, then fail the collective everywhere."""
        rank, seq = self._rank, topic[1]
        with rank.lock:
            held = open_call(context, seq)
        if held is not None and is_crowd(context.members):
            yield from self._leader.await_turn(("mismatch", topic), lambda: held.request.done)
            if held.request.done:
                return
        for _ in range(_TIE_BREAKS):
            yield (survey := self._surveys.ask(context.members, Where(topic)))
            with rank.lock:
                reports = {peer: self.testimony(context, seq, peer) for peer in context.members}
            reports.update((peer, survey.answers[peer]) for peer in survey.answers.keys() & reports)
            called = {peer: each.signature for peer, each in reports.items() if each.signature}
            called = {**evidence, **called}
            subject, odd = odd_ones(called, rank.settings.type_check)
            coming = any(not report.arrived for report in survey.answers.values())
            if len(odd) < len(called) or not coming:
                break
            yield Pause(rank.progress, _TIE_PAUSE)
        with rank.lock:
            if context.id != topic[0]:
                return  # it has been reset, and `seq` now stands for another call
            error: Fault = explain(context, reports, called, subject, odd, misfit)
            if otherwise is not None and not subject:
                error = otherwise()
            if call := open_call(context, seq):
                fail_call(rank, call, error, announce=True)
                return
            announce_failure(rank, context, seq, error, None)
        if overdue:
            # A rank that was still in the call says, before it answers, that it has raised.
            yield self._surveys.ask(context.members, Ping(), flat=True)
            with rank.lock:
                if seq not in context.surfaced:
                    postscript = "\nThat call had returned before this was seen."
                    context.overdue[seq] = error.again(postscript)
                    context.core.troubled = True
                    rank.contexts.add(context)  # it may have been freed meanwhile

    def testimony(self, context: ContextState, seq: int, peer: Peer) -> Report:
        """Return what is known of a member that does not answer."""
        exits = self._rank.exits
        news = exits.known.get(peer)
        # Once this rank has said goodbye, healthy ones hang up on it without a word.
        if news is None or (exits.own and news.vague and not news.own):
            return Report(Row("not answering"), arrived=True)
        signature, site = news.recent_collectives.get((context.id, seq), (None, ()))
        # Only its goodbye can show that it was not in the call.
        arrived = not (news.own or news.made)
        return Report(Row(news.text), arrived=arrived, signature=signature, site=site)

    def at_exit(self) -> MismatchError | None:
        """Return a mismatch that no call has raised, now that none will."""
        rank = self._rank
        for context in rank.contexts:
            for error in context.overdue.values():
                assert isinstance(error, MismatchError)
                return error
            if context.failed or context.open_collectives() or context.revoked:
                continue
            made = {
                peer: news.made[context.id]
                for peer in context.members
                if (news := rank.exits.known.get(peer)) and news.clean and context.id in news.made
            }
            made[rank.me] = context.next_seq
            seq = min(made.values())
            if seq == max(made.values()):
                continue
            reports = {peer: self.testimony(context, seq, peer) for peer in made}
            signature, site = recall(rank, (context.id, seq))
            reports[rank.me] = Report(Row("finished"), signature=signature, site=site)
            called = {peer: each.signature for peer, each in reports.items() if each.signature}
            skipped = [peer for peer in made if made[peer] == seq]
            return explain(context, reports, called, "how many collectives to make", skipped)
        return None
