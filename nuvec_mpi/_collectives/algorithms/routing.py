"""Any set of transfers: straight between the members, or else through the hub."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import product
from operator import itemgetter

from ..._core.plan import NOTHING, Blocks
from ..builder import Builder

#: Up to this many ranks, each may talk to all; beyond, rings and trees keep the links few.
MESH = 8

#: To or from whom, and what.
Transfers = Sequence[tuple[int, Blocks]]
#: The sender and receiver of every transfer of every member.
Pattern = Iterable[tuple[int, int]]

_member = itemgetter(0)


def transfer(steps: Builder, sends: Transfers, receives: Transfers, pattern: Pattern) -> None:
    """Start some transfers. Every member must call this, since the hub may have to relay."""
    me = steps.me
    if steps.direct or me == 0:
        for member, blocks in sends:
            steps.send(member, blocks)
        for member, blocks in receives:
            steps.receive(member, blocks)
        if not steps.direct:
            _relay(steps, sorted(pair for pair in pattern if 0 not in pair and pair[0] != pair[1]))
        return
    for member, blocks in sorted(sends, key=_member):
        steps.send(me if member == me else 0, blocks)
    for member, blocks in sorted(receives, key=_member):
        steps.receive(me if member == me else 0, blocks, origin=member)


def _relay(steps: Builder, pairs: list[tuple[int, int]]) -> None:
    carried = [steps.scratch(NOTHING) for _ in pairs]
    for (sender, _), block in zip(pairs, carried, strict=True):
        steps.receive(sender, block)
    steps.wait()
    for (_, receiver), block in zip(pairs, carried, strict=True):
        steps.send(receiver, block)


def hand_over(steps: Builder, sender: int, receiver: int, given: Blocks, into: Blocks) -> None:
    """Move one block, and wait for that. A hub that relays it keeps no copy.

    Every member must call this for every such move, in the same order.
    """
    relayed = not steps.direct and 0 not in (sender, receiver)
    if steps.me == sender:
        steps.send(0 if relayed else receiver, given)
        steps.wait()
    elif steps.me == receiver:
        steps.receive(0 if relayed else sender, into, origin=sender)
        steps.wait()
    elif relayed and steps.me == 0:
        steps.receive(sender, carried := steps.scratch(NOTHING))
        steps.wait()
        steps.send(receiver, carried)
        steps.release(carried)


def all_pairs(steps: Builder) -> Pattern:
    """Return the pattern in which each member sends to each of its remote group."""
    if steps.local == steps.remote:
        return product(steps.local, steps.local)
    return [*product(steps.local, steps.remote), *product(steps.remote, steps.local)]


def with_root(
    steps: Builder, root: int | None, inward: bool, sends: Transfers, receives: Transfers
) -> None:
    """Start the transfers to or from a root, which is None for a rank that only stands by."""
    roots: Sequence[int] = [root or 0]
    others: Sequence[int] = steps.local
    if steps.local != steps.remote and not steps.direct:
        # The hub may not know which of its group is the root. So all of that group take part.
        with_us = root is None or root == steps.me
        roots, others = (steps.local, steps.remote) if with_us else (steps.remote, steps.local)
        sending = with_us != inward
        real = dict(sends if sending else receives)
        padded = [(member, real.get(member, NOTHING)) for member in steps.remote]
        sends, receives = (padded, []) if sending else ([], padded)
    transfer(steps, sends, receives, product(others, roots) if inward else product(roots, others))
