"""Turns the bytes that arrive on a link into frames, and checks each of them."""

from __future__ import annotations

from .. import codes, frames
from ..frames import HEADER, RTS_HEAD, SPAN
from .operations import Envelope, Head
from .peer import Link, Peer
from .protocol import Protocol

_READ_SIZE = 128 * 1024
_LARGEST = 2**63 - 1
_BODY_LIMITS = {
    frames.EAGER: frames.EAGER_LIMIT,
    frames.RTS: frames.BODY_LIMIT,
    frames.CTS: 0,
    frames.DATA: _LARGEST,
    frames.FIN: 0,
    frames.RETRACT: 0,
    frames.RETRACTED: 0,
    frames.REFUSED: 0,
    frames.CREDIT: 0,
    frames.CONTROL: frames.BODY_LIMIT,
}


class _BadFrame(Exception):
    """A peer has sent what no correct one would."""


class Reader:
    """Reads for one endpoint. Its callers hold the endpoint's section."""

    def __init__(self, protocol: Protocol) -> None:
        self._protocol = protocol
        self._buffer = memoryview(bytearray(_READ_SIZE))

    def read(self, peer: Peer) -> bool:
        """Handle some of what has arrived from a peer. Return whether there was anything."""
        link = peer.link
        if link is None or not link.readable:
            return False
        arriving = link.arriving
        # A long payload is read straight to where it belongs.
        direct = arriving is not None and arriving.targets
        count = link.read_into(direct[0] if direct else self._buffer)
        if count is None:
            return False
        if not count:
            self._end(peer, link, link.errno, "")
        elif arriving is not None and direct:
            self._advance(arriving, count)
            self.parse(peer, link)
        else:
            self.parse(peer, link, self._buffer[:count])
        return True

    def parse(self, peer: Peer, link: Link, more: bytes | memoryview = b"") -> None:
        """Handle the frames that have been read, up to the first CONTROL frame."""
        try:
            link.input += more
            while link.readable and self._take_frame(peer, link):
                pass
        except _BadFrame as error:
            self._end(peer, link, 0, str(error))
        except MemoryError:
            link.ended = True
            self._protocol.events.add(codes.ON_NO_MEMORY)
        self._protocol.update_interest(peer)

    def _end(self, peer: Peer, link: Link, errno: int, text: str) -> None:
        link.ended = True
        self._protocol.update_interest(peer)
        self._protocol.events.add(codes.ON_LINK_END, peer.number, errno, text)

    def _take_frame(self, peer: Peer, link: Link) -> bool:
        """Handle the next frame, or the header of a DATA frame. Return False if it isn't there."""
        data = link.input
        if link.arriving is not None:
            return self._take_data(peer, link, link.arriving)
        if len(data) < HEADER.size:
            return False
        kind, *fields = HEADER.unpack_from(data)
        head = Head(peer.number, *fields)
        if head.nbytes > _BODY_LIMITS.get(kind, -1):
            raise _BadFrame(f"a frame of kind {kind} and {head.nbytes} bytes")
        if kind == frames.DATA:
            envelope = peer.awaited.get(head.tag)
            if envelope is None or envelope.missing != head.nbytes:
                raise _BadFrame(f"{head.nbytes} bytes of data that nobody asked for")
            link.arriving = envelope
            del data[: HEADER.size]
            return True
        end = HEADER.size + head.nbytes
        if len(data) < end:
            return False
        body = bytes(data[HEADER.size : end])
        del data[:end]
        self._handle(peer, link, kind, head, body)
        return True

    def _take_data(self, peer: Peer, link: Link, envelope: Envelope) -> bool:
        data, targets = link.input, envelope.targets
        while data and envelope.missing:
            count = min(len(data), len(targets[0]) if targets else envelope.missing)
            if targets:
                targets[0][:count] = data[:count]
            del data[:count]
            self._advance(envelope, count)
        if envelope.missing:
            return False
        link.arriving = None
        peer.received += 1
        self._protocol.payload_arrived(peer, envelope)
        return True

    @staticmethod
    def _advance(envelope: Envelope, count: int) -> None:
        envelope.missing -= count
        if envelope.targets and (rest := envelope.targets.popleft()[count:]):
            envelope.targets.appendleft(rest)

    def _handle(self, peer: Peer, link: Link, kind: int, head: Head, body: bytes) -> None:
        protocol = self._protocol
        peer.received += kind != frames.CONTROL or bool(head.flags & frames.COUNTED)
        if kind in (frames.EAGER, frames.RTS) and head.tag < 0:
            raise _BadFrame(f"a message with the tag {head.tag}")
        if kind == frames.EAGER:
            envelope = Envelope(head._replace(flags=head.order), body)
            if not head.flags & frames.NO_CREDIT:
                envelope.cost = head.nbytes + frames.ENVELOPE_COST
            protocol.arrive(envelope)
        elif kind == frames.RTS:
            protocol.arrive(self._parse_rts(peer, head, body))
        elif kind == frames.CONTROL:
            link.paused = True
            protocol.events.add(codes.ON_CONTROL, peer.number, body)
        elif kind == frames.CREDIT:
            peer.credit += head.total
        elif kind == frames.RETRACT:
            protocol.retracted(peer, head.tag)
        else:
            protocol.answered(peer, kind, head.tag)

    @staticmethod
    def _parse_rts(peer: Peer, head: Head, body: bytes) -> Envelope:
        if len(body) <= RTS_HEAD.size or (len(body) - RTS_HEAD.size) % SPAN.size:
            raise _BadFrame(f"an RTS of {len(body)} bytes")
        number, _ = RTS_HEAD.unpack_from(body)
        if not 0 < number <= _LARGEST or number in peer.rts_in or number in peer.awaited:
            raise _BadFrame(f"an RTS with the number {number}")
        sizes = tuple(size for _, size in SPAN.iter_unpack(body[RTS_HEAD.size :]))
        nbytes = sum(sizes)
        if nbytes > (frames.EAGER_LIMIT if head.flags & frames.STARVED else _LARGEST):
            raise _BadFrame(f"an RTS for {nbytes} bytes")
        envelope = peer.rts_in[number] = Envelope(head._replace(nbytes=nbytes), None)
        envelope.number, envelope.sizes = number, sizes
        return envelope
