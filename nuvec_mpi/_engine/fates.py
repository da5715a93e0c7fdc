"""Ranks that have ended: how we learn of it, and which waits that dooms."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, NamedTuple

from .._base.errors import DeadlockError, Fault, RankFailedError, RankTimeoutError
from .._base.wording import name_ranks
from .._protocol.operations import Operation, Receive, Send
from .._protocol.peer import Peer, PeerId
from . import interrupts, sites
from .call import Call
from .report import Topic, hints_for, near_misses, sentences, tabulate
from .signature import SYNCHRONIZING, Signature, kind_of

if TYPE_CHECKING:
    from .context import Context
    from .engine import Engine

#: Seconds that an error waits for the launcher or rank 0 to say why a rank has gone.
_WAIT_FOR_CAUSE = 0.4
_CAUSES_SHOWN = 3
#: A rank that ends within so many seconds of an error is taken to end because of it.
_AFTERMATH = 5.0


class Fate(NamedTuple):
    """How a rank ended."""

    #: The rest of a sentence that starts with the rank: "was killed by SIGKILL".
    text: str
    #: It ended by choice and without an error.
    clean: bool = False
    #: Somebody else may know more, as the launcher does of an exit code.
    vague: bool = False
    #: It ended by choice, but before the end of its program.
    early: bool = False
    #: It is the rank's own account, in its goodbye.
    own: bool = False
    #: If so: how many collectives it made on each context, and the latest ones.
    made: Mapping[int, int] = {}
    memoirs: Mapping[Topic, tuple[Signature, sites.Site]] = {}
    #: The latest collective that failed on each context: the context, the call and the error.
    failures: Sequence[tuple[int, int, Fault]] = ()
    #: The ranks that it has messages for, but no link to yet.
    owes: Sequence[PeerId] = ()
    #: If it only ended because these ranks had failed.
    blames: tuple[int, ...] = ()

    @property
    def headline(self) -> str:
        """The first line of the text."""
        return self.text.partition("\n")[0].rstrip(":")


class Fates:
    """The ranks that will start nothing more. Methods need the lock, but `check_send`."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.known: dict[Peer, Fate] = {}
        #: This rank's own, once it is leaving.
        self.own: Fate | None = None
        #: Goes up with every change, so that waiters know when to look again.
        self.changes = 0
        self._cause_due: dict[Peer, float] = {}
        self._blamed: tuple[int, ...] = ()
        self._blamed_at = 0.0
        self._missed: set[int] = set()
        engine.control.handlers["goodbye"] = self._record
        engine.control.handlers["fate"] = self._on_hearsay

    # Learning

    def _record(self, peer: Peer, fate: Fate) -> None:
        engine, old = self._engine, self.known.get(peer)
        if old is not None:
            if old.own and not fate.own:
                fate = fate._replace(made=old.made, memoirs=old.memoirs, blames=old.blames)
            # Its own account of a failure beats an exit code; anything beats a closed socket.
            richer = fate.own and not old.own and (old.clean or not fate.clean)
            if not (richer or (old.vague and not fate.vague) or (old.clean and not fate.clean)):
                return
        self.known[peer] = fate
        self._cause_due.pop(peer, None)
        # Its goodbye may overtake the news of the failure that made it leave.
        for context_id, seq, error in fate.failures:
            engine.control.on_failed(peer, context_id, seq, error, None)
        informed = engine.supervisor is not None or not (fate.clean or peer is engine.hub)
        if fate.vague and informed and old is None:
            self._cause_due[peer] = monotonic() + _WAIT_FOR_CAUSE
            engine.after(_WAIT_FOR_CAUSE, self._changed)
        # After our goodbye, a peer may close its link without one of its own.
        if engine.me is engine.hub and not (fate.clean or (fate.vague and self.own)):
            for other in list(engine.links):
                self.pass_on(other, [peer])
        for context in engine.contexts.values():
            context.trouble = True
        engine.control.close_surveys()
        if peer.link is None:
            self.drop_outbox(peer)
        self._changed()

    def _changed(self) -> None:
        self.changes += 1
        self._engine.wake()

    def _on_hearsay(self, sender: Peer, peer_id: PeerId, fate: Fate) -> None:
        peer = self._engine.peers.get(peer_id)
        if peer is None or peer is self._engine.me:
            return
        if sender.card.job not in (peer.card.job, self._engine.me.card.job) and not fate.own:
            return  # another job's view of a third, or of ours, is no better than our own
        if peer is sender or (peer.link is None and self._engine.me.id not in fate.owes):
            self._record(peer, fate)
        elif not fate.clean:
            # A rank that finished will tell us in turn. Not now: we are amid a peer's frames.
            self._engine.after(0, partial(self._believe, peer, fate))

    def _believe(self, peer: Peer, fate: Fate) -> None:
        self._engine.drain(peer)
        if peer.link is None or not fate.own:
            self._record(peer, fate)

    def exited(self, peer: Peer, text: str) -> None:
        """Take the launcher's word that a process is gone."""
        self._engine.drain(peer)
        self.lose(peer, Fate(text))

    def lose(self, peer: Peer, fate: Fate) -> None:
        """Close what is left of the connection to a peer, and note why."""
        self._engine.detach(peer)
        self._engine.connections.forget(peer)
        peer.landing, peer.partial = None, b""
        if peer not in self.known or not fate.vague:
            self._record(peer, fate)
        self.drop_outbox(peer)
        self._changed()

    def drop_outbox(self, peer: Peer) -> None:
        """Give up on writing to a lost peer. Small messages need no receiver if it finished."""
        clean = self.known[peer].clean
        while peer.outbox:
            send = peer.outbox.popleft()[1]
            if send is not None and clean and not send.number:
                send.finish()

    def pass_on(self, listener: Peer, peers: Iterable[Peer]) -> None:
        """Tell `listener` what we know of any of `peers`."""
        for peer in peers:
            fate = self.own if peer is self._engine.me else self.known.get(peer)
            if fate is not None and peer is not listener:
                self._engine.control.tell(listener, "fate", peer.id, fate)

    def note(self, error: Fault) -> Fault:
        """Remember whom an error blames, in case it makes this rank leave."""
        if isinstance(error, RankFailedError | RankTimeoutError):
            self._blamed, self._blamed_at = error.ranks, monotonic()
        supervisor = self._engine.supervisor
        if supervisor and isinstance(error, RankFailedError) and {*error.ranks} - self._missed:
            # However this rank ends now, the launcher must not take that for the first cause.
            self._missed.update(error.ranks)
            supervisor.send({"event": "bereaved", "ranks": list(error.ranks)})
        return error

    def with_blame(self, fate: Fate) -> Fate:
        """Return this rank's fate, saying so if it leaves over an error that it has caught."""
        if fate.blames or "\n" in fate.text:
            return fate  # a traceback tells the story itself
        if interrupts.seconds_since_raised() < _AFTERMATH and "KeyboardInterrupt" not in fate.text:
            # Those whose calls this fails will then wait for their own Ctrl-C.
            fate = fate._replace(text=f"{fate.text}, after a KeyboardInterrupt")
        recent = monotonic() - self._blamed_at < _AFTERMATH
        if not (recent and self._blamed) or self._engine.me.card.rank in self._blamed:
            return fate
        text = f"{fate.text}, after an error that {name_ranks(self._blamed)} had caused"
        return fate._replace(text=text, blames=self._blamed)

    # Asking

    def dead(self, peers: Iterable[Peer]) -> list[Peer]:
        """Return those of `peers` that have failed."""
        return [peer for peer in peers if peer in self.known and not self.known[peer].clean]

    def unsettled(self) -> bool:
        """Return whether the cause of some rank's end may still come in."""
        return max(self._cause_due.values(), default=0.0) > monotonic()

    def is_silenced(self, peer: Peer) -> bool:
        """Return whether nothing more can come from a peer."""
        if peer not in self.known:
            return False
        return peer.link is None or not (peer.accepted or peer.landing)

    def _is_lost(self, peer: Peer) -> bool:
        return peer in self.known and self._cause_due.get(peer, 0.0) <= monotonic()

    def culprits(self, leaf: Operation, patient: bool) -> list[Peer]:
        """Return the ended ranks without which `leaf` can't finish.

        A `patient` caller still hopes that a collective's dead member had done its part.
        """
        if isinstance(leaf, Call):
            relayed = leaf.context.index and not leaf.context.direct
            if not (relayed or kind_of(leaf.call) in SYNCHRONIZING):
                patient = True  # its transfers show whom it needs
            found = [peer for part in leaf.transfers for peer in self.culprits(part, patient)]
            for peer in filter(self._is_lost, leaf.context.members):
                fate = self.known[peer]
                made = fate.made.get(leaf.context.id)
                if not (patient or fate.clean) if made is None else made <= leaf.seq:
                    found.append(peer)
            return [] if leaf.suspect else found
        if isinstance(leaf, Receive) and leaf.source is not None:
            return [leaf.source] if leaf.source.link is None and self._is_lost(leaf.source) else []
        if isinstance(leaf, Send) and not leaf.number and not self.dead([leaf.peer]):
            return []  # a small message to a rank that has finished is dropped
        for choice in leaf.needs():
            others = [peer for peer in choice if peer is not self._engine.me]
            dead = self.dead(filter(self._is_lost, others))
            if all(map(self._is_lost, others)) and (len(choice) == 1 or dead):
                return others
            if dead and (awaited := self._unmourned(leaf, dead)):
                return awaited
        return []

    def _unmourned(self, leaf: Operation, dead: list[Peer]) -> list[Peer]:
        """Return the dead that fail a wildcard receive, though others could still match it.

        Those are ranks of another job or group: a pool polls for its workers' results, and
        nothing else would tell it.
        """
        engine = self._engine
        context = engine.contexts.get(leaf.context | 1) if isinstance(leaf, Receive) else None
        if context is None or not context.split:
            dead = [peer for peer in dead if peer.card.job != engine.me.card.job]
        return [peer for peer in dead if context is None or peer not in context.acknowledged]

    # Dooming

    def check(self, operation: Operation, patient: bool, polling: bool = False) -> bool:
        """Fail each leaf that needs an ended rank. Return whether any did.

        A receive from a rank that finished cleanly may yet be cancelled, and so does not
        fail while the program is only `polling`.
        """
        leaves = [operation] if isinstance(operation, Call) else list(operation.leaves())
        doomed = False
        for leaf in leaves:
            culprits = self.culprits(leaf, patient)
            if isinstance(leaf, Call) and culprits and not self.dead(culprits):
                # They may have made this call, with other arguments.
                leaf.investigate({}, otherwise=partial(self.error, leaf, culprits))
            elif culprits and (not polling or self.dead(culprits)):
                self._engine.fail(leaf, self.error(leaf, culprits))
                doomed = True
        return doomed

    def check_send(self, context: Context, peer: Peer) -> None:
        """Raise if a message to `peer` is of no use."""
        if context.revoked:
            raise context.raising(context.revoked.again())
        with self._engine.lock:
            if not (self.dead([peer]) and self._is_lost(peer)):
                return
            error = self.error(context, [peer])
        raise context.raising(error)

    def error(self, subject: Operation | Context, culprits: Iterable[Peer]) -> Fault:
        """Return the error for a call that needs ended ranks, with the first causes."""
        engine, culprits = self._engine, list(dict.fromkeys(culprits))
        dead = self.dead(culprits)
        culprits = [peer for peer in dead if not self.known[peer].blames] or dead or culprits
        name, frame = sites.caller(sys._getframe())
        if isinstance(subject, Call):
            name, subject = subject.signature.name, subject.context
        label = subject.label if not isinstance(subject, Operation) else engine.label_of(subject)
        opening = f"{name or 'a call'} on {label}"
        fates = {peer: self.known[peer] for peer in culprits}
        ranks = [rank for peer in culprits for rank in fates[peer].blames or [peer.card.rank]]
        hints = []
        if isinstance(subject, Receive) and not dead:
            hints = hints_for(engine, subject)
            senders = {envelope.peer for envelope in near_misses(engine, subject)}
            if (
                senders
                and not fates[culprits[0]].blames
                and (senders & fates.keys() or not fates[culprits[0]].early)
            ):
                rows = {peer: fate.headline for peer, fate in fates.items()}
                rows[engine.me] = f"waiting in {name} at {sites.place(frame)}"
                lines = [f"{opening}: nothing can match this receive", tabulate(engine, rows)]
                return DeadlockError("\n".join([*lines, *hints]), [engine.me.card.rank, *ranks])
        blamed = {(peer.card.job, rank) for peer in fates for rank in fates[peer].blames}
        first = {peer: fate for peer, fate in self.known.items() if peer.id in blamed}
        causes = sentences(engine, {peer: fate.text for peer, fate in (first | fates).items()})
        lines = [*causes[:_CAUSES_SHOWN], *hints]
        if not (dead or blamed):
            lines.append("This call needs a rank that has ended. Did it leave too early?")
        return self.note(RankFailedError(f"{opening}: " + "\n".join(lines), ranks))
