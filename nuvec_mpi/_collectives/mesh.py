"""The shortcut for a blocking Allgather among a few ranks: the mesh of `moving.allgather`."""

from __future__ import annotations

from .._data.memory import copy
from .._data.region import Region
from .._engine.call import Call
from .._engine.expecting import pull_into, take, take_into
from .._protocol import frames
from .._protocol.frames import EAGER, EAGER_LIMIT, FREE, HEADER, OFFER
from .driver import Plan, Rounds, drive

_OFFER_SIZE = frames.OFFER_HEAD.size + frames.SPAN.size
#: Where a block can't be pulled, an offer only adds a round trip. Past this size, that costs
#: less than a block that waits in the link until it has left the cache.
_STREAMED = 256 * 1024


def allgather_now(plan: Plan, mine: memoryview, result: Region) -> bool:
    """Make the collective, unless something needs the general way from the start.

    Frames that come as expected are taken straight off their links. From the first that
    doesn't, a `Call` waits for the rest.
    """
    context, size, out = plan.context, plan.total, result.view
    engine, members, me = context.engine, context.members, context.index
    assert out is not None
    with engine.lock:
        if context.trouble or engine.due or engine.waits:
            return False
        engine.calls += 1
        space, seq, flags = context.collective_id, context.next_seq, FREE | plan.order
        pulls = size > EAGER_LIMIT and any(peer.link and peer.link.can_pull for peer in members)
        limit = EAGER_LIMIT if pulls else _STREAMED
        kind, length = (EAGER, size) if size <= limit else (OFFER, _OFFER_SIZE)
        head = HEADER.pack(kind, flags, space, seq, plan.call, size, plan.element, length)
        land = take_into if kind == EAGER else pull_into
        missing, sends = [*range(me + 1, len(members)), *range(me)], []
        try:
            for index in missing:
                peer = members[index]
                if send := engine.send(
                    peer, space, seq, mine, plan.element, flags, plan.call, size, False, limit
                ):
                    sends.append(send)
            copy(mine, out[me * size : (me + 1) * size])
            while missing and not (sends and kind == EAGER):  # nothing here would flush those
                start = missing[-1] * size
                if not land(engine, members[missing[-1]], head, out[start : start + size]):
                    break
                missing.pop()
            while sends and not missing:
                peer, number = sends[-1].peer, sends[-1].number
                if not number or take(engine, peer, frames.short(frames.TAKEN, number)) is None:
                    break
                del peer.offers_out[sends.pop().number]
        except BaseException as cause:
            engine.break_down(cause)
            raise
        if not (missing or sends):
            context.next_seq = seq + 1
            return True
        call = Call(context, plan.call, size, plan.element, plan.order)
        for send in sends:
            call.adopt(send)
        # Before any wait: the sends above may be waiting for peers that wait for these.
        each = result.count // len(members)
        for index in missing:
            slot = result.part(index * each, each)
            slot.order = result.order
            call.receive(index, slot)
    drive(call, _nothing_more())
    return True


def _nothing_more() -> Rounds[None]:
    yield from ()
