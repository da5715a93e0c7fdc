"""One rank's end of the protocol: eager and rendezvous messages under flow control."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from select import POLLIN, POLLOUT
from typing import TYPE_CHECKING

from ..._base.constants import ANY_TAG
from ..._data.memory import allocate
from .. import codes, frames
from ..frames import EAGER_LIMIT, ENVELOPE_COST, HEADER, LISTED, NO_CREDIT, STARVED
from .events import Events
from .matching import Posted, Unexpected
from .operations import Envelope, Frame, Head, Probe, Receive, Send, copy_into, orders_differ
from .peer import Peer
from .poller import Poller

if TYPE_CHECKING:
    from ..._data.pickling import Payload

#: How many ids of closed contexts are remembered.
_CLOSED_LIMIT = 16384


def _place_of(context_id: int) -> int:
    return context_id // 2 % _CLOSED_LIMIT


def duplicate(payload: Payload | memoryview) -> Payload:
    """Return a payload that no change to this one affects."""
    if not isinstance(payload, list):
        return bytes(payload)
    copies = [allocate(part.nbytes) for part in payload]
    for copy, part in zip(copies, payload, strict=True):
        copy_into(copy, part)
    return copies


class Numbering:
    """The id of an open context, and the number of its next collective."""

    def __init__(self, context_id: int, next_seq: int) -> None:
        self.id = context_id
        self.next_seq = next_seq


class Protocol:
    """Turns sends and receives into frames, and messages into completions.

    It never waits. Its callers hold the endpoint's section.
    """

    def __init__(self, poller: Poller, events: Events, type_check: bool) -> None:
        self.events = events
        self.peers = [Peer(0)]
        self.closed = False
        self.unexpected = Unexpected()
        #: For each collective that is active, by context and number: what looks at a message
        #: that has come before its receive.
        self.inspectors: dict[tuple[int, int], Callable[[Head], None]] = {}
        self._poller = poller
        self._type_check = type_check
        self._receives: Posted[Receive] = Posted()
        self._probes: Posted[Probe] = Posted()
        self._contexts: dict[int, Numbering] = {}
        #: Each id plus one, in the place that `_place_of` gives, until another needs that place.
        self._closed_ids = memoryview(bytearray(8 * _CLOSED_LIMIT)).cast("Q")
        self._starving: set[Peer] = set()
        self._rts_made = self._lent = 0

    def clash(self, sent: int, expected: int, nbytes: int) -> bool:
        """Return whether the type check refuses data of one element type for another."""
        return bool(self._type_check and sent != expected and sent and expected and nbytes)

    # Contexts

    def _forget_closed(self, context_id: int) -> None:
        if self._closed_ids[_place_of(context_id)] == context_id + 1:
            self._closed_ids[_place_of(context_id)] = 0

    def open_context(self, context_id: int, next_seq: int) -> Numbering:
        """Start to take messages for an id."""
        self._forget_closed(context_id)
        numbering = self._contexts[context_id] = Numbering(context_id, next_seq)
        return numbering

    def reopen_context(self, numbering: Numbering) -> bool:
        """Take messages for a closed context again. Return False if its id is open."""
        self._forget_closed(numbering.id)
        was_closed = numbering.id not in self._contexts
        self._contexts.setdefault(numbering.id, numbering)
        return was_closed

    def close_context(self, numbering: Numbering) -> None:
        """Drop a context's messages, and those that come later, unless its id is another's now."""
        if self._contexts.get(numbering.id) is numbering:
            del self._contexts[numbering.id]
            self._closed_ids[_place_of(numbering.id)] = numbering.id + 1
            self.discard_all(numbering.id)
            self.discard_all(numbering.id + 1)

    # Output

    def emit(self, peer: Peer, parts: list[memoryview], send: Send | None, counted: bool) -> None:
        """Put a frame on the stream to a peer. `send` is complete when it has been written."""
        if self.closed:
            return
        frame = Frame(parts, send)
        if send is not None:
            send.frame = frame
        peer.output.append(frame)
        peer.sent += counted
        if len(peer.output) > 1:
            return
        if peer.link is None:
            self.events.add(codes.ON_NO_LINK, peer.number)
        else:
            self.flush(peer)

    def emit_short(self, peer: Peer, kind: int, number: int = 0, total: int = 0) -> None:
        """Send a frame that has no body."""
        self.emit(peer, [memoryview(HEADER.pack(kind, 0, 0, 0, number, 0, total, 0))], None, True)

    def flush(self, peer: Peer) -> bool:
        """Write what a peer's link takes. Return whether it took anything."""
        moved = peer.flush()
        self.update_interest(peer)
        return moved

    def update_interest(self, peer: Peer) -> None:
        """Have a peer's link polled for what can be done with it."""
        if (link := peer.link) is not None:
            writing = link.writable and bool(peer.output)
            self._poller.set_interest(link.descriptor, POLLIN * link.readable | POLLOUT * writing)

    def drop_output(self, peer: Peer, finish_eager: bool) -> None:
        """Forget what is yet to be written to a peer, and the sends that wait for its answer."""
        if peer.link is not None and peer.output and peer.output[0].begun:
            peer.link.writable = False  # the rest of the stream would mean something else
        for unanswered in peer.rts_out.values():
            unanswered.parts = []
        peer.rts_out.clear()
        peer.open_sends.clear()
        output, peer.output = peer.output, deque()
        for frame in output:
            if (send := frame.send) is not None:
                send.frame = None
                if finish_eager and not send.rendezvous:
                    peer.complete(send)
        self.update_interest(peer)

    # Sending

    def send(self, send: Send) -> None:
        """Start a send."""
        peer = self.peers[send.peer]
        if not peer.number:
            self._send_to_self(peer, send)
            return
        peer.open_sends.add(send)
        small = send.nbytes <= EAGER_LIMIT and not (send.listed or send.synchronous)
        cost = 0 if send.flags & NO_CREDIT else send.nbytes + ENVELOPE_COST
        if small and cost <= peer.credit:
            peer.credit -= cost
            header = self._header(frames.EAGER, send.flags, send, send.nbytes)
            self.emit(peer, [header, *send.parts], send, True)
        elif len(peer.rts_out) >= frames.RTS_LIMIT:
            peer.complete(send, codes.TOO_MANY_SENDS)
        else:
            send.rendezvous, send.starved = True, small
            send.number = self._rts_made = self._rts_made + 1
            peer.rts_out[send.number] = send
            spans = [frames.SPAN.pack(0, len(part)) for part in send.parts]
            body = b"".join([frames.RTS_HEAD.pack(send.number, 0), *spans])
            flags = STARVED * small | LISTED * send.listed
            header = self._header(frames.RTS, flags, send, len(body))
            self.emit(peer, [header, memoryview(body)], None, True)

    @staticmethod
    def _header(kind: int, flags: int, send: Send, length: int) -> memoryview:
        fields = send.element, send.context, send.tag, send.call, send.total
        return memoryview(HEADER.pack(kind, flags | send.order, *fields, length))

    def _send_to_self(self, me: Peer, send: Send) -> None:
        try:
            payload = duplicate(send.parts if send.listed else send.parts[0])
        except MemoryError:
            me.complete(send, codes.NO_MEMORY)
            return
        fields = send.element, send.context, send.tag, send.call, send.total
        envelope = Envelope(Head(0, send.order, *fields, send.nbytes), payload)
        if send.synchronous:
            send.rendezvous, send.envelope, envelope.send = True, envelope, send
        else:
            me.complete(send)
        self.arrive(envelope)

    def answered(self, peer: Peer, kind: int, number: int) -> None:
        """Handle the answer to an RTS."""
        send = peer.rts_out.pop(number, None)
        if send is None:
            return  # our RETRACT has crossed the first answer
        if kind == frames.CTS:
            header = memoryview(HEADER.pack(frames.DATA, 0, 0, 0, number, 0, 0, send.nbytes))
            self.emit(peer, [header, *send.parts], None if send.done else send, True)
        elif not send.done:
            send.cancelled = kind == frames.RETRACTED
            peer.complete(send, codes.PEER_NO_MEMORY if kind == frames.REFUSED else codes.NO_FAULT)
        send.parts = []

    def retract(self, send: Send) -> None:
        """Cancel a rendezvous send, unless its receiver has matched it first."""
        peer, envelope = self.peers[send.peer], send.envelope
        if envelope is not None and not envelope.claimed:
            self.unexpected.remove(envelope)
            send.cancelled = not send.done
            peer.complete(send)
        elif send.number in peer.rts_out and not send.retracting:
            send.retracting = True
            self.emit_short(peer, frames.RETRACT, send.number)

    def abandon_send(self, send: Send) -> None:
        """End a send without a word. What is under way goes on from a copy, or is retracted."""
        peer, frame = self.peers[send.peer], send.frame
        send.on_done, send.done = None, True
        peer.open_sends.discard(send)
        try:
            if frame is not None:
                frame.parts, frame.send = deque([memoryview(b"".join(frame.parts))]), None
            if send.number in peer.rts_out:
                send.parts = [memoryview(b"".join(send.parts))]
            else:
                send.parts, send.frame = [], None
        except MemoryError:
            self.drop_output(peer, False)
            send.parts = []
            self.events.add(codes.ON_NO_MEMORY)
        self.retract(send)
        send.envelope = None

    # Receiving

    def post(self, wish: Receive) -> None:
        """Start a receive or a probe."""
        envelope = next(self.unexpected.fitting(wish.context, wish.peer, wish.tag), None)
        if isinstance(wish, Probe):
            if envelope is None:
                self._probes.add(wish)
            else:
                self._show(envelope, wish)
        elif envelope is None:
            self._receives.add(wish)
        else:
            self.unexpected.remove(envelope)
            self.deliver(envelope, wish)

    def unpost(self, wish: Receive) -> bool:
        """Forget a receive or a probe. Return False if it has been matched."""
        return self._probes.remove(wish) if isinstance(wish, Probe) else self._receives.remove(wish)

    def abandon_receive(self, receive: Receive) -> None:
        """Never write to a receive's memory again. A message under way is lost."""
        self.unpost(receive)
        if (envelope := receive.envelope) is not None:
            envelope.targets.clear()
            envelope.receive = envelope.payload = receive.envelope = None
        receive.on_done = receive.into = None

    def arrive(self, envelope: Envelope) -> None:
        """Match a new message, or else keep it, or drop it if no receive can come."""
        head = envelope.head
        if (receive := self._receives.take(head)) is not None:
            self.deliver(envelope, receive)
            return
        inspect = self.inspectors.get((head.context, head.tag))
        if inspect is None and self._is_late(head):
            self.drop_stray(envelope)
            return
        self.unexpected.add(envelope)
        if head.flags & STARVED:
            peer = self.peers[head.peer]
            peer.starved[envelope.number] = envelope
            self._starving.add(peer)
        if inspect is not None:
            inspect(head)
        while not envelope.claimed and (probe := self._probes.take(head)) is not None:
            self._show(envelope, probe)

    def _is_late(self, head: Head) -> bool:
        numbering = self._contexts.get(head.context & ~1)
        if numbering is None:
            return self._closed_ids[_place_of(head.context)] == head.context | 1
        return bool(head.context & 1) and head.tag < numbering.next_seq

    def _show(self, envelope: Envelope, probe: Probe) -> None:
        if probe.claim:
            self.unexpected.remove(envelope)
            envelope.claimed, probe.envelope = True, envelope
        probe.matched = envelope.head
        probe.finish()

    def deliver(self, envelope: Envelope, receive: Receive) -> None:
        """Give a message that is no longer queued to its receive."""
        head = receive.matched = envelope.head
        peer = self.peers[head.peer]
        receive.scrambled = orders_differ(head.order, receive.order)
        self._repay(peer, envelope)
        if envelope.send is not None:
            peer.complete(envelope.send)
        if envelope.whole:
            self._store(envelope, receive)
        elif envelope.asked or self._ask(peer, envelope, receive.into):
            envelope.receive, receive.envelope = receive, envelope
            peer.wanted.add(envelope.number)
        else:
            self._forget_rts(peer, envelope)
            self.emit_short(peer, frames.REFUSED, envelope.number)
            receive.finish(codes.NO_MEMORY)

    def _ask(self, peer: Peer, envelope: Envelope, into: memoryview | None) -> bool:
        """Send a CTS. Return False if there is no memory for the payload."""
        head = envelope.head
        if into is not None:
            targets = [into[: head.nbytes]]
        else:
            listed = head.flags & LISTED
            try:
                targets = [allocate(size) for size in (envelope.sizes if listed else [head.nbytes])]
            except MemoryError:
                return False
            envelope.payload = targets if listed else targets[0]
        envelope.asked, envelope.missing = True, head.nbytes
        envelope.targets = deque(filter(len, targets))
        self._forget_rts(peer, envelope)
        if peer.link is not None:  # or else the receive stays open until Python fails it
            peer.awaited[envelope.number] = envelope
            self.emit_short(peer, frames.CTS, envelope.number)
        return True

    @staticmethod
    def _forget_rts(peer: Peer, envelope: Envelope) -> None:
        peer.rts_in.pop(envelope.number, None)
        peer.starved.pop(envelope.number, None)

    def payload_arrived(self, peer: Peer, envelope: Envelope) -> None:
        """Handle the end of a DATA frame."""
        del peer.awaited[envelope.number]
        peer.wanted.discard(envelope.number)
        envelope.whole = True
        if isinstance(envelope.payload, memoryview) and len(envelope.payload) <= EAGER_LIMIT:
            envelope.payload = bytes(envelope.payload)
        if (receive := envelope.receive) is not None:
            envelope.receive = receive.envelope = None
            self._store(envelope, receive)

    @staticmethod
    def _store(envelope: Envelope, receive: Receive) -> None:
        if envelope.payload is None:
            pass  # it has gone straight into the buffer
        elif receive.into is None:
            receive.payload = envelope.payload
        else:
            copy_into(receive.into, envelope.payload)
        receive.finish()

    def retracted(self, peer: Peer, number: int) -> None:
        """Handle a RETRACT frame."""
        envelope = peer.rts_in.get(number)
        if number in peer.awaited or (envelope is not None and envelope.claimed):
            return
        if envelope is not None:
            self.unexpected.remove(envelope)
            self._forget_rts(peer, envelope)
        self.emit_short(peer, frames.RETRACTED, number)

    # Dropping messages

    def discard(self, envelope: Envelope) -> None:
        """Drop a message that no receive has matched."""
        peer = self.peers[envelope.head.peer]
        self.unexpected.remove(envelope)
        self._forget_rts(peer, envelope)
        self._repay(peer, envelope)
        envelope.claimed = False
        if envelope.head.flags & STARVED and not envelope.asked and peer.link is not None:
            self.emit_short(peer, frames.FIN, envelope.number)

    def discard_claimed(self, probe: Probe) -> None:
        """Drop the message that a probe has claimed, unless it has been given to a receive."""
        if probe.envelope is not None:
            self.discard(probe.envelope)

    def discard_all(self, context: int, tag: int = ANY_TAG) -> None:
        """Drop the unexpected messages that have a context id and a tag."""
        for envelope in list(self.unexpected.fitting(context, tag=tag)):
            self.discard(envelope)

    def drop_stray(self, envelope: Envelope) -> None:
        """Drop a message that has come too late, and tell Python if it is a collective's."""
        head = envelope.head
        self.discard(envelope)
        if head.context & 1:
            place = head.peer, head.context - 1, head.tag
            signature = head.call, head.total, head.element
            self.events.add(codes.ON_STRAY, *place, *signature, bool(envelope.number))

    # Credit

    def _repay(self, peer: Peer, envelope: Envelope) -> None:
        cost, envelope.cost = envelope.cost, 0
        returned = min(cost, peer.loan)
        peer.loan -= returned
        self._lent -= returned
        peer.owed += cost - returned
        if peer.owed >= frames.REPAYMENT:
            self._send_credit(peer)

    def _send_credit(self, peer: Peer) -> None:
        if peer.owed and peer.link is not None:
            self.emit_short(peer, frames.CREDIT, total=peer.owed)
            peer.owed = 0

    def lend(self) -> None:
        """Fetch STARVED messages, since what this rank waits for may be held up behind them."""
        for peer in list(self._starving):
            if not peer.starved or peer.link is None:
                self._starving.remove(peer)
            elif not peer.wanted:
                self._fetch(peer)

    def _fetch(self, peer: Peer) -> None:
        while peer.starved:
            envelope = next(iter(peer.starved.values()))
            cost = envelope.head.nbytes + ENVELOPE_COST
            if peer.owed < cost:
                if self._lent + frames.LOAN > frames.LOAN_LIMIT:
                    return
                self._lent += frames.LOAN
                peer.loan += frames.LOAN
                peer.owed += frames.LOAN
            if not self._ask(peer, envelope, None):
                # As for an eager message, or it would pass for a deadlock.
                self.events.add(codes.ON_NO_MEMORY)
                return
            peer.owed -= cost
            envelope.cost = cost
        self._send_credit(peer)

    def close(self) -> None:
        """Forget every message, and send nothing more."""
        self.closed = True
        self.unexpected = Unexpected()
        for peer in self.peers:
            self.drop_output(peer, False)
            peer.rts_in.clear()
            peer.starved.clear()
