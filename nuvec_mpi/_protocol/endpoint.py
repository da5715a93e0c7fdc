"""One rank's end of the protocol: eager and rendezvous messages under flow control."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from .._base.constants import ANY_TAG, ERR_NO_MEM
from .._base.errors import MPIError
from .._data.pickling import snapshot
from .._data.region import allocate
from . import frames
from .frames import (
    CALL,
    CONTEXT,
    CONTROL,
    EAGER,
    EAGER_LIMIT,
    ENVELOPE_COST,
    FLAGS,
    FREE,
    HEADER,
    KIND,
    LENGTH,
    TAG,
    TOTAL,
    Header,
    ProtocolError,
    short,
)
from .matching import Matcher
from .operations import Envelope, Probe, Receive, Send
from .peer import Peer

if TYPE_CHECKING:
    from .._data.pickling import Payload

_pack, _unpack, _HEADER_SIZE = HEADER.pack, HEADER.unpack_from, HEADER.size
#: Up to here, joining a header and its payload is cheaper than writing them as two parts.
_JOIN_LIMIT = 8192


class Endpoint(ABC):
    """Turns sends and receives into frames, and frames into completions.

    It touches nothing but each peer's `Link`, and never waits. Callers take turns.
    """

    def __init__(self, me: Peer) -> None:
        self.me = me
        self.matcher = Matcher()
        self._probes: list[Probe] = []
        self._offers_made = 0

    @abstractmethod
    def backlog(self, peer: Peer) -> None:
        """See to it that `peer.outbox` gets flushed."""

    @abstractmethod
    def on_control(self, peer: Peer, body: bytes) -> None:
        """Handle the body of a CONTROL frame."""

    @abstractmethod
    def on_stray(self, envelope: Envelope) -> None:
        """Look at a collective's message that was queued, because no receive fits it."""

    # Sending

    def send(
        self,
        peer: Peer,
        context: int,
        tag: int,
        payload: Payload | memoryview,
        element: int = 0,
        flags: int = 0,
        call: int = 0,
        total: int = 0,
        synchronous: bool = False,
        eager_limit: int = EAGER_LIMIT,
    ) -> Send | None:
        """Start to send a message. Return None if it has left already."""
        if not (isinstance(payload, list) or synchronous or peer is self.me):
            nbytes = len(payload)
            cost = 0 if flags & FREE else nbytes + ENVELOPE_COST
            if nbytes <= eager_limit and cost <= peer.credit:
                head = _pack(EAGER, flags, context, tag, call, total, element, nbytes)
                link = peer.link
                if link is None or peer.outbox:
                    written = 0
                elif nbytes <= _JOIN_LIMIT:
                    written = link.write(head + payload)
                else:
                    written = link.write_many([memoryview(head), memoryview(payload)])
                peer.credit -= cost
                if written == _HEADER_SIZE + nbytes:
                    peer.sent += 1
                    return None
                send = Send(peer, _unpack(head), [])
                rest = memoryview(payload)[max(written - _HEADER_SIZE, 0) :]
                self._stream(send, head[written:], [rest])
                return send
        parts = payload if isinstance(payload, list) else [memoryview(payload)]
        header = (frames.OFFER, flags | FREE, context, tag, call, total, element, 0)
        send = Send(peer, header, parts)
        if peer is self.me:
            self._send_to_self(send, payload, synchronous)
        else:
            self._offer(send, isinstance(payload, list))
        return send

    def emit(self, peer: Peer, frame: bytes) -> None:
        """Put a whole frame on the stream to `peer`."""
        link = peer.link
        written = 0 if link is None or peer.outbox else link.write(frame)
        peer.sent += frame[KIND] != CONTROL
        if written < len(frame):
            peer.outbox.append((memoryview(frame)[written:], None))
            self.backlog(peer)

    def _stream(self, send: Send, head: bytes, parts: list[memoryview]) -> None:
        """Write a frame from the caller's memory. `send` finishes when it has left."""
        peer = send.peer
        *first, last = memoryview(head), *parts
        peer.outbox.extend([*((part, None) for part in first), (last, send)])
        peer.sent += 1
        peer.flush()
        if peer.outbox:
            self.backlog(peer)

    def _offer(self, send: Send, has_parts: bool) -> None:
        peer, parts = send.peer, send.parts
        if len(peer.offers_out) >= frames.OFFER_LIMIT:
            raise MPIError(
                ERR_NO_MEM,
                f"{frames.OFFER_LIMIT:,} sends to rank {peer.card.rank} are waiting for their "
                "receives, which is the limit; wait for some before you start more",
            )
        send.number = self._offers_made = self._offers_made + 1
        peer.offers_out[send.number] = send
        generation, addresses = peer.link.expose(parts) if peer.link else (0, [0] * len(parts))
        body = frames.OFFER_HEAD.pack(send.number, generation, has_parts)
        body += b"".join(map(frames.SPAN.pack, addresses, map(len, parts)))
        self.emit(peer, _pack(*send.header[:LENGTH], len(body)) + body)

    def _send_to_self(self, send: Send, payload: Payload | memoryview, synchronous: bool) -> None:
        copy = snapshot(payload) if isinstance(payload, list) else bytes(payload)
        envelope = Envelope(self.me, send.header, sum(map(len, send.parts)), copy)
        if synchronous:
            envelope.send = send
        else:
            send.finish()
        self._arrive(envelope)

    def retract(self, send: Send) -> None:
        """Cancel a send, unless its receive has matched it first."""
        peer = send.peer
        if send.number in peer.offers_out:
            self.emit(peer, short(frames.RETRACT, send.number))
        elif peer is self.me and not send.done:
            for envelope in self.matcher.with_tag(send.header[CONTEXT], send.header[TAG]):
                if envelope.send is send:
                    self.matcher.remove(envelope)
                    send.cancelled = True
                    send.finish()

    def abandon_send(self, send: Send) -> None:
        """Never read the caller's memory again, and cancel the send if there is still time."""
        peer = send.peer
        send.parent, send.abandoned = None, True
        if send.number in peer.offers_out:
            send.parts = [memoryview(bytes(part)) for part in send.parts]
            if peer.link is not None:
                peer.link.withdraw()
        elif not send.done:
            peer.outbox = deque((memoryview(bytes(view)), end) for view, end in peer.outbox)
        self.retract(send)

    # Receiving

    def post(self, receive: Receive) -> None:
        """Start a receive."""
        matcher = self.matcher
        if receive.context in matcher.arrivals:
            envelope = matcher.find(receive.context, receive.peer, receive.tag)
            if envelope is not None:
                matcher.remove(envelope)
                self.deliver(envelope, receive)
                return
        matcher.post(receive)

    def probe(self, probe: Probe) -> None:
        """Start a probe."""
        envelope = self.matcher.find(probe.context, probe.peer, probe.tag)
        if envelope is None:
            self._probes.append(probe)
        else:
            self._show(envelope, probe)

    def receives_on(self, context: int) -> list[Receive]:
        """Return the receives and probes of a context that no message has matched."""
        waiting = [receive for queue in self.matcher.posted.values() for receive in queue]
        return [receive for receive in (*waiting, *self._probes) if receive.context == context]

    def _show(self, envelope: Envelope, probe: Probe) -> None:
        if probe.claim:
            self.matcher.remove(envelope)
            envelope.claimed = True
        probe.envelope = envelope
        probe.finish()

    def deliver(self, envelope: Envelope, receive: Receive) -> None:
        """Give a message that is no longer queued to its receive."""
        receive.source = peer = envelope.peer
        receive.header = header = envelope.header
        receive.nbytes = envelope.nbytes
        if envelope.offer is not None:
            self._accept(peer, receive, *envelope.offer)
            return
        if not header[FLAGS] & FREE:
            self.repay(peer, envelope.nbytes)
        if envelope.send is not None:
            envelope.send.finish()
        self.store(receive, envelope.payload)

    def discard(self, envelope: Envelope) -> None:
        """Drop a queued message. The sender of an offer is left to retract it."""
        self.matcher.remove(envelope)
        if envelope.offer is not None:
            envelope.peer.offers_in.pop(envelope.offer[0], None)
        elif not envelope.header[FLAGS] & FREE:
            self.repay(envelope.peer, envelope.nbytes)

    def abandon_receive(self, receive: Receive) -> None:
        """Never write to the caller's memory again. A message under way is lost."""
        receive.parent = receive.into = receive.region = None
        peer = receive.source
        if receive in self._probes:
            self._probes.remove(receive)
        elif peer is None:
            self.matcher.unpost(receive)
        elif peer.lands_for is receive and peer.landing is not None:
            peer.landing = deque(allocate(len(view)) for view in peer.landing)
        else:
            for owner, targets in peer.accepted.values():
                if owner is receive:
                    targets[:] = [allocate(len(view)) for view in targets]

    @staticmethod
    def store(receive: Receive, payload: Payload) -> None:
        """Finish a receive with a whole payload."""
        into, region = receive.into, receive.region
        if into is None and region is None:
            receive.payload = payload
        else:
            data = b"".join(payload) if isinstance(payload, list) else payload
            if into is not None:
                nbytes = min(len(data), len(into))
                into[:nbytes] = data[:nbytes]
            elif region is not None:
                region.unpack(data[: region.nbytes])
        receive.finish()

    def repay(self, peer: Peer, nbytes: int) -> None:
        """Give the peer back the credit for an eager message, some of them at a time."""
        peer.owed += nbytes + ENVELOPE_COST
        if peer.owed >= frames.WINDOW // 4 and peer.link is not None:
            self.emit(peer, short(frames.CREDIT, total=peer.owed))
            peer.owed = 0

    def _accept(
        self,
        peer: Peer,
        receive: Receive,
        number: int,
        generation: int,
        has_parts: bool,
        spans: list[tuple[int, int]],
    ) -> None:
        peer.offers_in.pop(number, None)
        into = receive.into
        if into is None and receive.region is not None:
            into = allocate(min(receive.region.nbytes, receive.nbytes))
            receive.payload = [into]
        if into is None:
            receive.payload = targets = [allocate(size) for _, size in spans]
            if not has_parts:
                receive.payload = targets[0]  # type: ignore[assignment]
        else:
            targets, start = [], 0
            for _, size in spans:
                targets.append(into[start : start + size])
                start += size
        if peer.link is not None and peer.link.pull(generation, spans, targets):
            self.emit(peer, short(frames.TAKEN, number))
            self._filled(receive)
        else:
            peer.accepted[number] = (receive, targets)
            self.emit(peer, short(frames.ACCEPT, number, sum(map(len, targets))))

    @staticmethod
    def _filled(receive: Receive) -> None:
        if receive.into is None and receive.region is not None:
            (staged,) = receive.payload
            assert isinstance(staged, memoryview)
            receive.region.unpack(staged)
            receive.payload = b""
        receive.finish()

    def _arrive(self, envelope: Envelope) -> None:
        header, peer = envelope.header, envelope.peer
        receive = self.matcher.take_receive(header[CONTEXT], peer, header[TAG])
        if receive is None:
            self._queue(envelope)
        else:
            self.deliver(envelope, receive)

    def _queue(self, envelope: Envelope) -> None:
        header = envelope.header
        self.matcher.queue(envelope)
        if header[CALL]:
            self.on_stray(envelope)
            return
        for probe in self._probes[:]:
            if (
                probe.context == header[CONTEXT]
                and probe.peer in (envelope.peer, None)
                and probe.tag in (header[TAG], ANY_TAG)
                and not envelope.claimed
            ):
                self._probes.remove(probe)
                self._show(envelope, probe)

    # Reading frames

    def read(self, peer: Peer) -> bool:
        """Handle some of what has arrived from `peer`. Return whether there was anything."""
        link, landing = peer.link, peer.landing
        if link is None:
            return False
        if landing is None:
            data = link.read()
            if not data:
                return False
            self.feed(peer, data)
            if peer.landing is not None:
                self.read(peer)
            return True
        moved = False
        while landing:
            count = link.read_into(landing[0])
            if count < len(landing[0]):
                landing[0] = landing[0][count:]
                return moved or count > 0
            landing.popleft()
            moved = True
        self._land(peer)
        return True

    def feed(self, peer: Peer, data: bytes) -> None:
        """Handle bytes that were read from `peer`, while no body is landing."""
        if peer.partial:
            data, peer.partial = peer.partial + data, b""
        at, end = 0, len(data)
        while end - at >= _HEADER_SIZE:
            header = _unpack(data, at)
            start = at + _HEADER_SIZE
            at = start + header[LENGTH]
            kind = header[KIND]
            if at > end or kind == frames.DATA:
                self._begin_body(peer, header, memoryview(data)[start:at])
            elif kind == EAGER:
                peer.received += 1
                receive = self.matcher.take_receive(header[CONTEXT], peer, header[TAG])
                if receive is None:
                    self._queue(Envelope(peer, header, at - start, data[start:at]))
                else:
                    self._match(peer, header, receive)
                    self.store(receive, data[start:at])
            else:
                self._handle(peer, header, data[start:at])
        if at < end:
            peer.partial = data[at:]

    def _match(self, peer: Peer, header: Header, receive: Receive) -> None:
        receive.source = peer
        receive.header = header
        receive.nbytes = header[LENGTH]
        if not header[FLAGS] & FREE:
            self.repay(peer, header[LENGTH])

    def _begin_body(self, peer: Peer, header: Header, first: memoryview) -> None:
        """Choose where a body goes, so that the rest of it is read straight to there."""
        kind, length = header[KIND], header[LENGTH]
        receive: Receive | None = None
        then: Callable[[], None]
        if kind == frames.DATA:
            receive, targets = peer.accepted.pop(header[TAG], (None, []))
            if receive is None or sum(map(len, targets)) != length:
                raise ProtocolError(f"{length} bytes of data that nobody asked for")
            then = partial(self._filled, receive)
        elif length > frames.BODY_LIMIT or not EAGER <= kind <= CONTROL:
            raise ProtocolError(
                f"a frame of kind {kind} and {length} bytes (the limit is {frames.BODY_LIMIT})"
            )
        else:
            if kind == EAGER:
                receive = self.matcher.take_receive(header[CONTEXT], peer, header[TAG])
            if receive is not None:
                self._match(peer, header, receive)
            if receive is not None and receive.into is not None and length <= len(receive.into):
                targets, then = [receive.into[:length]], receive.finish
            else:
                targets = [allocate(length)]
                then = partial(self._end_body, peer, header, targets[0], receive)
        landing = peer.landing = deque(filter(len, targets))
        peer.landed, peer.lands_for = then, receive
        while first:
            count = min(len(first), len(landing[0]))
            landing[0][:count] = first[:count]
            first, landing[0] = first[count:], landing[0][count:]
            if not landing[0]:
                landing.popleft()
        if not landing:
            self._land(peer)

    def _land(self, peer: Peer) -> None:
        then = peer.landed
        if peer.lands_for is not None:
            peer.received += 1
        peer.landing = peer.landed = peer.lands_for = None
        assert then is not None
        then()

    def _end_body(
        self, peer: Peer, header: Header, body: memoryview, receive: Receive | None
    ) -> None:
        if receive is None:
            self._handle(peer, header, bytes(body))
        else:
            self.store(receive, bytes(body))

    def _handle(self, peer: Peer, header: Header, body: bytes) -> None:
        kind, number = header[KIND], header[TAG]
        if kind == CONTROL:
            self.on_control(peer, body)
            return
        peer.received += 1
        if kind == EAGER:
            self._arrive(Envelope(peer, header, len(body), body))
        elif kind == frames.OFFER:
            self._arrive(self._offered(peer, header, body))
        elif kind == frames.CREDIT:
            peer.credit += header[TOTAL]
        elif kind == frames.RETRACT:
            envelope = peer.offers_in.get(number)
            if envelope is None or not envelope.claimed:
                if envelope is not None:
                    self.discard(envelope)
                self.emit(peer, short(frames.RETRACTED, number))
        elif kind not in (frames.ACCEPT, frames.TAKEN, frames.RETRACTED):
            raise ProtocolError(f"a frame of unknown kind {kind}")
        elif (send := peer.offers_out.pop(number, None)) is None:
            pass  # our retraction crossed the peer's answer
        elif kind == frames.ACCEPT:
            parts, left = [], header[TOTAL]
            for part in send.parts:
                parts.append(part[:left])
                left -= len(parts[-1])
            head = short(frames.DATA, number, length=header[TOTAL] - left)
            self._stream(send, head, parts)
        else:
            send.cancelled = kind == frames.RETRACTED
            send.finish()

    @staticmethod
    def _offered(peer: Peer, header: Header, body: bytes) -> Envelope:
        start = frames.OFFER_HEAD.size
        if len(body) <= start or (len(body) - start) % frames.SPAN.size:
            raise ProtocolError(f"an offer of {len(body)} bytes")
        number, generation, has_parts = frames.OFFER_HEAD.unpack_from(body)
        spans: list[tuple[int, int]] = list(frames.SPAN.iter_unpack(body[start:]))
        envelope = Envelope(peer, header, sum([size for _, size in spans]), b"")
        envelope.offer = (number, generation, has_parts, spans)
        peer.offers_in[number] = envelope
        return envelope
