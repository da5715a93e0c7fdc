"""Messages between engines: questions, answers and bad news."""

from __future__ import annotations

from _pickle import dumps, loads  # the pickle module would slow start-up
from collections.abc import Callable, Iterable
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from .._base.errors import DeadlockError, Fault, RankTimeoutError
from .._protocol import frames
from .._protocol.operations import Operation
from .._protocol.peer import Peer, PeerId
from .report import Report, Topic, report_of

if TYPE_CHECKING:
    from .context import Context
    from .engine import Engine

#: A survey ends when no answer has come for this many seconds. Silence means running.
_PATIENCE = 0.2


def frame_of(*message: Any) -> bytes:
    """Return the frame for a message: its name, then its arguments."""
    body = dumps(message, 4)
    return frames.short(frames.CONTROL, length=len(body)) + body


class Survey(Operation):
    """A question to some ranks, which is done when they have answered or stay silent."""

    def __init__(self, peers: set[Peer], topic: Topic | None) -> None:
        self.silent = peers
        self.topic = topic
        self.answers: dict[Peer, Report] = {}


class Pause(Operation):
    """An operation that is done after a time."""

    def __init__(self, engine: Engine, seconds: float) -> None:
        with engine.lock:
            engine.after(seconds, self.finish)


class Control:
    """Sends, relays and handles CONTROL frames. Every method needs the lock, but `survey`."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._numbers = count()
        self._surveys: dict[int, Survey] = {}
        #: A survey that is done still takes answers, for as long as somebody keeps it.
        self._kept: WeakValueDictionary[int, Survey] = WeakValueDictionary()
        #: News for contexts that this rank has yet to create.
        self._early: dict[int, list[Callable[[Context], None]]] = {}
        #: Each is called with the sender and the message's arguments.
        self.handlers: dict[str, Callable[..., None]] = {
            "relay": self._on_relay,
            "relayed": self._on_relayed,
            "ask": self._on_ask,
            "answer": self._on_answer,
            "revoked": self._on_revoked,
            "agreement": self._on_agreement,
            "failed": self.on_failed,
        }

    def tell(self, peer: Peer, *message: Any, direct: bool = False) -> None:
        """Send a message: its name, then its arguments.

        Without a link it goes through rank 0, so that questions don't make a full mesh.
        """
        engine = self._engine
        if peer is engine.me:
            self._dispatch(peer, message)
            return
        if peer.link is None:
            hub = engine.hub
            if peer in engine.fates.known:
                return
            if not direct and peer.card.job == hub.card.job and self.can_relay():
                peer, message = hub, ("relay", peer.id, message)
        engine.emit(peer, frame_of(*message))

    def can_relay(self) -> bool:
        """Return whether rank 0 is there to pass messages on."""
        hub = self._engine.hub
        return hub.link is not None and hub not in self._engine.fates.known

    def receive(self, peer: Peer, body: bytes) -> None:
        """Handle a CONTROL frame. Only authenticated peers have links."""
        self._dispatch(peer, loads(body))

    def _dispatch(self, sender: Peer, message: tuple[Any, ...]) -> None:
        self.handlers[message[0]](sender, *message[1:])

    def _on_relay(self, sender: Peer, target_id: PeerId, message: tuple[Any, ...]) -> None:
        target = self._engine.peers[target_id]
        if target in self._engine.fates.known:
            self._engine.fates.pass_on(sender, [target])
        else:
            self.tell(target, "relayed", sender.id, message)

    def _on_relayed(self, hub: Peer, sender_id: PeerId, message: tuple[Any, ...]) -> None:
        self._dispatch(self._engine.peers[sender_id], message)

    # Surveys

    def survey(
        self, peers: Iterable[Peer], topic: Topic | None = None, direct: bool = True
    ) -> Survey:
        """Ask ranks where they are and, given a topic, what they called there.

        If rank 0 passes nothing on, and `direct` allows it, they are dialled.
        """
        engine = self._engine
        with engine.lock:
            survey, number = Survey(set(peers), topic), next(self._numbers)
            self._surveys[number] = self._kept[number] = survey
            for peer in list(survey.silent):
                self.tell(peer, "ask", number, topic)
            if self.can_relay() and any(peer.link is None for peer in survey.silent):
                survey.silent.add(engine.hub)  # its silence would explain the others'
                self.tell(engine.hub, "ask", number, topic)
            self.close_surveys()
            if not survey.done:
                engine.after(_PATIENCE, partial(self._look_at, number, -1 if direct else 0))
        return survey

    def _look_at(self, number: int, answered: int) -> None:
        survey, engine = self._surveys.get(number), self._engine
        if survey is None:
            return
        if len(survey.answers) == answered:
            self._surveys.pop(number).finish()
            return
        if answered < 0 and (engine.hub in survey.silent or not self.can_relay()):
            # Those that have a link too: it may be newer than the question.
            for peer in survey.silent - {engine.hub}:
                self.tell(peer, "ask", number, survey.topic, direct=True)
        engine.after(_PATIENCE, partial(self._look_at, number, len(survey.answers)))

    def close_surveys(self) -> None:
        """Finish the surveys that can get no more answers."""
        for number, survey in list(self._surveys.items()):
            survey.silent.difference_update(self._engine.fates.known)
            if not survey.silent:
                self._surveys.pop(number).finish()

    def _on_ask(self, sender: Peer, number: int, topic: Topic | None) -> None:
        engine = self._engine
        context = engine.contexts.get(topic[0] + 1) if topic else None
        if context is not None and sender is not engine.me:
            engine.fates.pass_on(sender, context.members)
        if engine.fates.own is None or sender is engine.me:
            self.tell(sender, "answer", number, report_of(engine, topic))
        else:
            engine.fates.pass_on(sender, [engine.me])

    def _on_answer(self, sender: Peer, number: int, report: Report) -> None:
        survey = self._kept.get(number)
        if survey is not None:
            survey.answers = {**survey.answers, sender: report}  # tasks read it without the lock
            survey.silent.discard(sender)
            if not survey.silent and not survey.done:
                self._surveys.pop(number).finish()

    # News about a context

    def for_context(self, context_id: int, action: Callable[[Context], None]) -> None:
        """Apply news to a context, now or when this rank has created it."""
        context = self._engine.contexts.get(context_id + 1)
        if context is None:
            self._early.setdefault(context_id, []).append(action)
        else:
            action(context)

    def catch_up(self, context: Context) -> None:
        """Apply the news that came before a context was created."""
        for action in self._early.pop(context.id, ()):
            action(context)

    def _on_revoked(self, sender: Peer, context_id: int, error: Fault) -> None:
        from .revocation import revoke

        self.for_context(context_id, partial(revoke, error, sender))

    def _on_agreement(self, sender: Peer, *message: Any) -> None:
        from .agreement import on_message

        on_message(self._engine, sender, *message)

    def announce_failure(
        self, context: Context, seq: int, error: Fault, surfaced: int | None
    ) -> None:
        """Fail a collective on every member. `surfaced` is the call whose error we raise."""
        # Rank 0 hears last: once it has heard, it may leave and relay no more.
        for peer in sorted(context.members, key=lambda peer: peer is self._engine.hub):
            self.tell(peer, "failed", context.id, seq, error.again(), surfaced)

    def on_failed(
        self, sender: Peer, context_id: int, seq: int, error: Fault, surfaced: int | None
    ) -> None:
        """Take a member's word that a collective has failed."""
        self.for_context(context_id, partial(self._fail, seq, error, surfaced))

    def _fail(self, seq: int, error: Fault, surfaced: int | None, context: Context) -> None:
        context.trouble = True
        context.failed[seq] = context.failed.get(seq) or error
        if surfaced is not None:
            context.surfaced.add(surfaced)
            context.overdue.pop(surfaced, None)
        if isinstance(error, (RankTimeoutError, DeadlockError)):
            # The late rank may never make this call, and its next one must not be taken for it.
            context.refusal = context.refusal or error
            for call in list(context.active.values()):
                if call.seq > seq:
                    call.fail(error.again())
        if seq in context.active:
            # The finder of a mismatch must hear that we raise it, or it will at a later call.
            context.active[seq].fail(error.again(), announce=seq not in context.surfaced)
        for envelope in self._engine.matcher.with_tag(context.collective_id, seq):
            self._engine.discard(envelope)
