"""The small all-gather that barriers, small reductions and small objects all come down to.

Two ranks swap their parts. More send theirs to the hub, which sends back the list.
`exchange` is the algorithm; `exchange_now` is its shortcut for a blocking call.
"""

from __future__ import annotations

import marshal

from .._engine.call import Call
from .._engine.context import Context
from .._engine.expecting import LENGTH_AT, take
from .._protocol.frames import EAGER, EAGER_LIMIT, FREE, HEADER
from .driver import Rounds, drive

_pack = HEADER.pack


def exchange(
    call: Call, mine: bytes | memoryview, heard: list[bytes] | None = None
) -> Rounds[list[bytes]]:
    """Return every member's part. `heard` is how far `exchange_now` got, if it began."""
    context = call.context
    count, index = len(context.members), context.index
    if count == 2 or index:
        partner = 1 - index if count == 2 else 0
        if heard is None:
            call.send(partner, mine)
        answer = call.receive(partner)
        yield
        if count > 2:
            return marshal.loads(answer.payload)  # type: ignore[arg-type, no-any-return]
        theirs = bytes(answer.payload)  # type: ignore[arg-type]
        return [theirs, bytes(mine)] if index else [bytes(mine), theirs]
    parts = [bytes(mine), *(heard or ())]
    receives = [call.receive(leaf) for leaf in range(len(parts), count)]
    yield
    parts += [bytes(receive.payload) for receive in receives]  # type: ignore[arg-type]
    bundle = marshal.dumps(parts, 2)
    for leaf in range(1, count):
        call.send(leaf, bundle)
    yield
    return parts


def exchange_now(
    context: Context, call: int, mine: bytes, total: int = 0, element: int = 0, order: int = 0
) -> list[bytes]:
    """Make a whole collective of `exchange`, with the same frames but none of the bookkeeping.

    Ranks that agree write the same header, so one comparison matches a frame and checks
    it. Anything else, or a wait that isn't brief, hands the call over to `exchange`.
    """
    engine = context.engine
    with engine.lock:
        seq = context.next_seq
        heard = None
        if not (context.trouble or engine.due or engine.waits):
            engine.calls += 1
            head = _pack(
                EAGER, FREE | order, context.collective_id, seq, call, total, element, len(mine)
            )
            peer = context.partner
            try:
                if peer is None:
                    heard = [mine]
                    if _serve(context, head, heard):
                        context.next_seq = seq + 1
                        return heard
                    del heard[0]
                elif peer.link is not None and not peer.outbox:
                    engine.emit(peer, head + mine)
                    answer = take(engine, peer, head)
                    if answer is not None:
                        context.next_seq = seq + 1
                        if len(context.members) > 2:
                            return marshal.loads(answer)  # type: ignore[no-any-return]
                        return [answer, mine] if context.index else [mine, answer]
                    heard = []
            except BaseException as cause:
                engine.break_down(cause)
                raise
        general = Call(context, call, total, element, order)
    return drive(general, exchange(general, mine, heard))


def _serve(context: Context, head: bytes, parts: list[bytes]) -> bool:
    """Do the hub's part, adding to `parts`. Return whether it could be finished."""
    engine, leaves = context.engine, context.members[1:]
    for peer in leaves:
        part = take(engine, peer, head)
        if part is None:
            return False
        parts.append(part)
    bundle = marshal.dumps(parts, 2)
    if len(bundle) > EAGER_LIMIT:
        return False
    frame = head[:LENGTH_AT] + len(bundle).to_bytes(8, "little") + bundle
    for peer in leaves:
        engine.emit(peer, frame)
    return True
