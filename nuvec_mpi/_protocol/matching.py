"""MPI's matching rule: the oldest message, or the oldest receive, that fits."""

from __future__ import annotations

from collections import OrderedDict, deque
from collections.abc import Iterator

from .._base.constants import ANY_TAG
from .frames import CONTEXT, TAG
from .operations import Envelope, Receive
from .peer import Peer


class Matcher:
    """Receives that wait for a message, and messages that wait for a receive.

    Both are indexed by (context, peer, tag), so that a match costs the same however
    long the queues are.
    """

    def __init__(self) -> None:
        self.posted: dict[tuple[int, Peer | None, int], deque[Receive]] = {}
        self.queued: dict[tuple[int, Peer, int], deque[Envelope]] = {}
        #: The queued envelopes again, in order of arrival, for wildcards.
        self.arrivals: dict[int, dict[Peer, OrderedDict[Envelope, None]]] = {}
        self._serial = 0

    def post(self, receive: Receive) -> None:
        """Keep a receive that no queued message fits."""
        receive.serial = self._serial = self._serial + 1
        key = (receive.context, receive.peer, receive.tag)
        if key in self.posted:
            self.posted[key].append(receive)
        else:
            self.posted[key] = deque((receive,))

    def unpost(self, receive: Receive) -> bool:
        """Forget a posted receive. Return False if it was not waiting."""
        key = (receive.context, receive.peer, receive.tag)
        waiting = self.posted.get(key)
        if not waiting or receive not in waiting:
            return False
        waiting.remove(receive)
        if not waiting:
            del self.posted[key]
        return True

    def take_receive(self, context: int, peer: Peer, tag: int) -> Receive | None:
        """Remove and return the oldest receive that such a message fits."""
        posted = self.posted
        if len(posted) == 1:  # a blocking call, nearly always
            (best,) = posted
            if best[0] != context or best[1] not in (peer, None) or best[2] not in (tag, ANY_TAG):
                return None
        else:
            oldest = 0
            for key in (
                (context, peer, tag),
                (context, peer, ANY_TAG),
                (context, None, tag),
                (context, None, ANY_TAG),
            ):
                if key in posted and (not oldest or posted[key][0].serial < oldest):
                    best, oldest = key, posted[key][0].serial
            if not oldest:
                return None
        waiting = posted.pop(best)
        receive = waiting.popleft()
        if waiting:
            posted[best] = waiting
        return receive

    def queue(self, envelope: Envelope) -> None:
        """Keep a message that no posted receive fits."""
        envelope.serial = self._serial = self._serial + 1
        context, peer = envelope.header[CONTEXT], envelope.peer
        key = (context, peer, envelope.header[TAG])
        if key in self.queued:
            self.queued[key].append(envelope)
        else:
            self.queued[key] = deque((envelope,))
        senders = self.arrivals.setdefault(context, {})
        if peer not in senders:
            senders[peer] = OrderedDict()
        senders[peer][envelope] = None

    def find(self, context: int, peer: Peer | None, tag: int) -> Envelope | None:
        """Return the oldest queued message that such a receive fits."""
        senders = self.arrivals.get(context)
        if not senders:
            return None
        if peer is None:
            found = filter(None, [self.find(context, sender, tag) for sender in senders])
            return min(found, key=lambda envelope: envelope.serial, default=None)
        if tag == ANY_TAG:
            return next(iter(senders[peer])) if peer in senders else None
        waiting = self.queued.get((context, peer, tag))
        return waiting[0] if waiting else None

    def remove(self, envelope: Envelope) -> None:
        """Take a message out of the queue."""
        context, peer = envelope.header[CONTEXT], envelope.peer
        key = (context, peer, envelope.header[TAG])
        self.queued[key].remove(envelope)
        if not self.queued[key]:
            del self.queued[key]
        senders = self.arrivals[context]
        del senders[peer][envelope]
        if not senders[peer]:
            del senders[peer]
            if not senders:
                del self.arrivals[context]

    def envelopes(self, context: int) -> Iterator[Envelope]:
        """Yield every queued message of a context."""
        for waiting in self.arrivals.get(context, {}).values():
            yield from waiting

    def with_tag(self, context: int, tag: int) -> list[Envelope]:
        """Return the queued messages of a context that have this tag."""
        return [
            envelope
            for peer in self.arrivals.get(context, ())
            for envelope in self.queued.get((context, peer, tag), ())
        ]
