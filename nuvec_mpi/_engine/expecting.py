"""Taking the very frame that a blocking call expects next, straight off its link.

This skips posting, matching and sweeping, but is the same protocol. Whatever else turns
up is left in `peer.partial` for the next sweep, and the caller then goes the general way.
The caller holds the lock, which is why these give up after `link.SOON` without a byte.
"""

from __future__ import annotations

from os import sched_yield
from struct import Struct
from time import monotonic
from typing import TYPE_CHECKING

from .._bootstrap.link import READ_SIZE, SOON
from .._protocol import frames
from .._protocol.frames import EAGER, HEADER, LENGTH, OFFER_HEAD, SPAN, Header
from .._protocol.peer import Peer

if TYPE_CHECKING:
    from .._data.region import Region
    from .context import Context
    from .engine import Engine

_unpack, _HEADER_SIZE = HEADER.unpack_from, HEADER.size
#: The length comes last in a header, and is all that may differ between ranks that agree.
LENGTH_AT = _HEADER_SIZE - 8
_length = Struct("<Q").unpack_from


def take(engine: Engine, peer: Peer, head: bytes) -> bytes | None:
    """Return the body of the peer's next frame, if its header is `head` but for the length."""
    if engine.matcher.queued:
        header = _unpack(head)
        waiting = engine.matcher.queued.get((header[2], peer, header[3]))
        if waiting:
            envelope = waiting[0]
            if envelope.header[:LENGTH] != header[:LENGTH] or envelope.offer is not None:
                return None
            engine.matcher.remove(envelope)
            return envelope.payload  # type: ignore[return-value]
    link = peer.link
    if link is None or peer.landing is not None:
        return None
    data = peer.partial or link.read_soon(READ_SIZE)
    if len(data) >= _HEADER_SIZE and data[:LENGTH_AT] == head[:LENGTH_AT]:
        end = _HEADER_SIZE + _length(data, LENGTH_AT)[0]
        if end <= len(data):
            peer.received += 1
            peer.partial = data[end:]
            if peer.partial:
                _leave(engine, peer, peer.partial)
            return data[_HEADER_SIZE:end]
    _leave(engine, peer, data)
    return None


def _leave(engine: Engine, peer: Peer, data: bytes) -> None:
    peer.partial = data
    engine.unparsed.add(peer)
    if engine.asleep:
        engine.wake()


def take_into(engine: Engine, peer: Peer, head: bytes, slot: memoryview) -> bool:
    """Put the body of the peer's next frame into `slot`, if its header is exactly `head`."""
    link, arrivals, size = peer.link, engine.matcher.arrivals, len(slot)
    if link is None or peer.landing is not None or (arrivals and _unpack(head)[2] in arrivals):
        return False
    # For a short body, one more copy is cheaper than a second read.
    data = peer.partial or link.read_soon(_HEADER_SIZE + (size if size <= READ_SIZE else 0))
    have, end = len(data) - _HEADER_SIZE, 0.0
    if have > size or not data.startswith(head):
        _leave(engine, peer, data)
        return False
    if have:
        slot[:have] = data[_HEADER_SIZE:]
    while have < size:
        if count := link.read_into(slot[have:]):
            have, end = have + count, 0.0
        elif monotonic() < (end := end or monotonic() + SOON):
            sched_yield()
        else:
            _leave(engine, peer, head + slot[:have])
            return False
    peer.partial = b""
    peer.received += 1
    return True


def pull_into(engine: Engine, peer: Peer, head: bytes, slot: memoryview) -> bool:
    """Like `take_into` for an offer, if its payload can be read from the peer's memory."""
    body, link = take(engine, peer, head), peer.link
    if body is None or link is None:
        return False
    number, generation, _ = OFFER_HEAD.unpack_from(body)
    span = SPAN.unpack_from(body, OFFER_HEAD.size)
    if span[1] == len(slot) and link.pull(generation, [span], [slot]):
        engine.emit(peer, frames.short(frames.TAKEN, number))
        return True
    peer.received -= 1
    _leave(engine, peer, head + body + peer.partial)
    return False


def receive_now(
    context: Context, peer: Peer, tag: int, region: Region | None
) -> tuple[Header, bytes] | None:
    """Return the peer's next message if it is small, has this tag, and suits `region`."""
    engine = context.engine
    matcher = engine.matcher
    with engine.lock:
        link = peer.link
        if link is None or peer.landing is not None or context.revoked:
            return None
        if matcher.posted or context.id in matcher.arrivals or engine.due or engine.waits:
            return None
        engine.calls += 1
        try:
            data = peer.partial or link.read_soon(READ_SIZE)
            if len(data) >= _HEADER_SIZE:
                kind, flags, space, sent_tag, _, _, element, length = header = _unpack(data)
                end = _HEADER_SIZE + length
                if (
                    (kind == EAGER and space == context.id and end <= len(data))
                    and (tag == sent_tag or tag < 0)
                    and (
                        region is None
                        or (length <= region.nbytes and element == region.element and not flags)
                    )
                ):
                    peer.received += 1
                    peer.partial = data[end:]
                    if peer.partial:
                        _leave(engine, peer, peer.partial)
                    if not flags & frames.FREE:
                        engine.repay(peer, length)
                    return header, data[_HEADER_SIZE:end]
            _leave(engine, peer, data)
        except BaseException as cause:
            engine.break_down(cause)
            raise
    return None
