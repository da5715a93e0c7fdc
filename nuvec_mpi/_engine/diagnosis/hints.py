"""Sentences that may explain why a send or a receive does not finish."""

from __future__ import annotations

from ..._base.constants import ANY_TAG
from ..._base.startup import NamedTuple
from ..._core.frames import EAGER_LIMIT, LOAN_LIMIT, WINDOW
from ..context_state import ContextState
from ..operations import Operation
from ..peers import Peer
from ..rank import Rank
from ..transfers import Receive, Send

HINTS = 3
_MESSAGES_LOOKED_AT = 1000


class NearMiss(NamedTuple):
    """An unreceived message that differs from a receive only in source, tag or communicator."""

    sender: Peer
    tag: int
    context: ContextState


def near_misses(rank: Rank, receive: Receive) -> list[NearMiss]:
    """Return the messages that nearly fit a receive."""
    core, wanted, source = rank.progress.core, receive.request.tag, receive.peer
    return [
        NearMiss(sender, tag, context)
        for context in rank.contexts
        for number, tag in core.unexpected(context.id, _MESSAGES_LOOKED_AT)
        if (context.core is receive.request.context)
        + (source in (sender := rank.peers.by_number[number], None))
        + (wanted in (tag, ANY_TAG))
        == 2
    ]


def hints_for(rank: Rank, leaf: Operation) -> list[str]:
    """Return the hints for any operation."""
    me = rank.peers.name(rank.me)
    if isinstance(leaf, Send) and leaf.request.rendezvous and leaf.peer is not rank.me:
        send = leaf.request
        text = f"{me} sends {send.nbytes} bytes with tag {send.tag}, and waits for the receive"
        if send.nbytes > EAGER_LIMIT:
            return [f"{text}, as a send of more than {EAGER_LIMIT >> 10} KiB does"]
        if send.starved:
            return [
                f"{text}, since its unreceived messages fill the {WINDOW >> 20} MiB allowed; "
                f"a receiver that waits takes more, up to {LOAN_LIMIT >> 30} GiB from all ranks"
            ]
        return [text]
    if not isinstance(leaf, Receive):
        return []
    wanted = "any tag" if leaf.request.tag == ANY_TAG else f"tag {leaf.request.tag}"
    hints = (
        f"{me} waits for {wanted}, and has an unreceived message from "
        f"{rank.peers.name(miss.sender)} with tag {miss.tag} on {miss.context.label}"
        for miss in near_misses(rank, leaf)
    )
    return list(dict.fromkeys(hints))[:HINTS]
