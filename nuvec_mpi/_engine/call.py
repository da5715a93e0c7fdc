"""One collective on one rank: its transfers, and the checks on what arrives."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol

from .._base.errors import Fault
from .._protocol.frames import CALL, ELEMENT, FLAGS, FREE, ORDER, TOTAL, Header
from .._protocol.operations import Operation, Receive, Send
from .._protocol.peer import Peer
from . import mismatch, sites
from .signature import SYNCHRONIZING, Signature, amount

if TYPE_CHECKING:
    from .._base.deadline import Deadline
    from .._data.pickling import Payload
    from .._data.region import Region
    from .context import Context


class Typed(Protocol):
    """Anything that tells the element type and memory order of some data."""

    @property
    def element(self) -> int: ...

    @property
    def order(self) -> int: ...


class Call(Operation):
    """A collective in progress. It is `done` whenever its transfers so far are."""

    done = True
    #: One deadline spans all the rounds of a blocking call.
    deadline: Deadline | None = None
    #: The program's line, kept only if a report might need it after the call has returned.
    site: sites.Trail = ()
    #: The thread that is in this call, if it blocks.
    thread: int | None = None
    #: A mismatch has been seen and is being looked into; nothing more is sent.
    suspect = False
    #: An array arrived in another memory order than the one that it was put into.
    scrambled = False

    def __init__(
        self, context: Context, call: int, total: int = 0, element: int = 0, order: int = 0
    ) -> None:
        """Take the context's next sequence number."""
        self.context = context
        self.engine = engine = context.engine
        self.call = call
        self.total = total
        self.element = element
        self.order = order
        self.transfers: set[Send | Receive] = set()
        self._flags = FREE if call & 0xFF in SYNCHRONIZING else 0
        if not self._flags:
            self.note_site()
        with engine.lock:
            self.seq = seq = context.next_seq
            context.next_seq = seq + 1
            context.active[seq] = self
            if context.trouble:
                self._meet_trouble()
            if context.collective_id in engine.matcher.arrivals:
                for envelope in engine.matcher.with_tag(context.collective_id, seq):
                    mismatch.inspect(engine, envelope)

    @property
    def signature(self) -> Signature:
        """What the other ranks must agree with."""
        return Signature(self.call, self.total, self.element)

    def note_site(self) -> None:
        """Remember the program's line."""
        self.site = sites.trail(sys._getframe(1))

    def _meet_trouble(self) -> None:
        context, fates = self.context, self.engine.fates
        if error := context.revoked or context.refusal or context.failed.get(self.seq):
            self.fail(error.again())
        elif context.overdue:
            self.fail(context.overdue.pop(seq := min(context.overdue)), announce=True, about=seq)
        elif self.engine.broken is not None:
            self.error = self.engine.broken()
        else:
            fates.check(self, patient=True)
        context.trouble = bool(
            context.revoked
            or context.refusal
            or context.overdue
            or self.engine.broken
            or max(context.failed, default=-1) > self.seq
            or not fates.known.keys().isdisjoint(context.members)
        )

    def send(self, index: int, payload: Payload | memoryview, like: Typed | None = None) -> None:
        """Start to send to a member. `like` tells the type and memory order of the payload."""
        engine, context = self.engine, self.context
        like = like or self
        peer = context.members[index]
        with engine.lock:
            if self.error is None and not self.suspect:
                try:
                    send = engine.send(
                        peer,
                        context.collective_id,
                        self.seq,
                        payload,
                        like.element,
                        like.order | self._flags,
                        self.call,
                        self.total,
                    )
                except BaseException as cause:
                    engine.break_down(cause)
                    raise
                if send is not None:
                    self.adopt(send)

    def adopt(self, send: Send) -> None:
        """Count a send that has been started among the transfers. Hold the lock."""
        if self.error is not None:
            self.engine.abandon(send)
        elif not send.done:
            send.parent, self.done = self, False
            self.transfers.add(send)

    def receive(self, index: int, region: Region | None = None) -> Receive:
        """Start to receive from a member: exactly what fills `region`, or else a payload."""
        engine, context = self.engine, self.context
        into = region.view if region else None
        receive = Receive(context.collective_id, context.members[index], self.seq, into, region)
        with engine.lock:
            if self.error is None and not self.suspect:
                receive.parent, self.done = self, False
                self.transfers.add(receive)
                try:
                    engine.post(receive)
                except BaseException as cause:
                    engine.break_down(cause)
                    raise
        return receive

    def child_done(self, child: Send | Receive) -> None:
        if child.cancelled:
            return  # the peer has given up on this call, and will say why
        self.transfers.discard(child)
        if isinstance(child, Receive):
            header, region, peer = child.header, child.region, child.peer
            assert peer is not None
            if header[CALL] != self.call or header[TOTAL] != self.total:
                self.disagree(peer, header)
            elif region is not None:
                self.check_fit(peer, child.nbytes, header[ELEMENT], header[FLAGS] & ORDER, region)
            elif self.engine.clash(header[ELEMENT], self.element):
                self.disagree(peer, header)
            elif self.order and header[FLAGS] & ORDER not in (0, self.order):
                self.scrambled = True
        if not self.transfers and not self.suspect:
            self.finish()

    def check_fit(self, sender: Peer, nbytes: int, element: int, order: int, slot: Region) -> bool:
        """Fail the call unless data of this size and type fits `slot`; return whether it does."""
        if order and slot.order and order != slot.order:
            self.scrambled = True
        if nbytes == slot.nbytes and (
            element == slot.element or not self.engine.clash(element, slot.element)
        ):
            return True
        me = self.engine.me
        self.misfit(sender, amount(nbytes, element), me, amount(slot.nbytes, slot.element))
        return False

    def misfit(self, sender: Peer, sent: str, receiver: Peer, room: str) -> None:
        """Fail the call, because what one rank sent is not what another expects."""
        name = self.engine.name_of
        slot = "its own slot holds" if sender is receiver else f"{name(receiver)} expects"
        cause = f"{name(sender)} gives {sent}, but {slot} {room}"
        self.investigate({}, ([sender, receiver], cause))

    def disagree(self, peer: Peer, header: Header) -> None:
        """Fail the call, because a peer's frame shows that it makes another one."""
        self.investigate({peer: Signature(header[CALL], header[TOTAL], header[ELEMENT])})

    def investigate(
        self,
        evidence: dict[Peer, Signature],
        misfit: mismatch.Misfit | None = None,
        otherwise: Callable[[], Fault] | None = None,
    ) -> None:
        """Hold the call until every member has been asked what it called; then fail it.

        If they all agree and nothing is a `misfit`, the error comes from `otherwise`.
        """
        with self.engine.lock:
            if self.error is None and not self.suspect:
                self.suspect, self.done = True, False
                mismatch.investigate(self.context, self.seq, evidence, misfit, otherwise)

    def fail(self, error: Fault, announce: bool = False, about: int | None = None) -> None:
        """End the call with an error, on every member if `announce`. Hold the lock."""
        if self.error is not None:
            return
        self.error = self.engine.fates.note(error)
        self.context.failed[self.seq] = error.again()
        for transfer in self.transfers:
            self.engine.abandon(transfer)
        self.transfers.clear()
        for envelope in self.engine.matcher.with_tag(self.context.collective_id, self.seq):
            self.engine.discard(envelope)
        if announce:
            surfaced = self.seq if about is None else about
            self.engine.control.announce_failure(self.context, self.seq, error, surfaced)
        self.finish()
        self.engine.wake()

    def end(self) -> None:
        """Take the call off the context's list, however it went."""
        context = self.context
        with self.engine.lock:
            if context.active.get(self.seq) is self:  # not if the context has been renewed
                del context.active[self.seq]
            if self.error is not None and not self.site:
                self.note_site()
            if self.site:
                self.engine.history.append(
                    (
                        context.id,
                        self.seq,
                        self.signature,
                        self.site,
                        context.members,
                        context.failed,
                    )
                )
            context.retire()

    def needs(self) -> list[Sequence[Peer]]:
        if self.suspect:
            return []
        return [choice for transfer in self.transfers for choice in transfer.needs()]
