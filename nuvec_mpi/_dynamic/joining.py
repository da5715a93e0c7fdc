"""Communicators whose ranks have no parent communicator in common, or don't all call on it."""

from __future__ import annotations

from _pickle import dumps, loads
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

from .._base.arguments import integer
from .._base.constants import ERR_GROUP, ERR_OTHER, ERR_RANK
from .._base.errors import MPIError
from .._bootstrap.addresses import ANY_HOST, reach
from .._bootstrap.sealing import seal, unseal
from .._collectives.internal import before, exchange, share
from .._comm.communicator import AnyComm, Communicator
from .._core import active
from .._engine.context import Context, child_id, derive_id
from .._engine.engine import Engine
from .._engine.peers import Card, Peer
from .._engine.signature import CREATE, INTERCOMM
from .._engine.transfers import Receive, Send

#: What one group's leader tells the other's: a seed for the id, its ranks, and keys to their jobs.
Offer = tuple[int, list[Card], dict[str, bytes]]

#: How often each engine has made a communicator from the same origin.
_uses: WeakKeyDictionary[Engine, dict[int, Iterator[int]]] = WeakKeyDictionary()
#: Where each engine talks to other leaders. These are never closed, which would drop messages.
_lines: WeakKeyDictionary[Engine, dict[Peer, active.Context]] = WeakKeyDictionary()


def among(parent: AnyComm, members: tuple[Peer, ...], origin: Hashable) -> AnyComm | None:
    """Return a communicator of `members`, who all call this with one `origin`."""
    engine = parent.engine
    if engine.me not in members:
        return None
    seed = derive_id(origin, [peer.id for peer in members])
    use = next(_uses.setdefault(engine, {}).setdefault(seed, count()))
    state = parent.child(child_id(seed, use), members)
    exchange(state, CREATE, b"")
    return state


def qualified(stringtag: str, members: Sequence[Peer], world: Context | None) -> Hashable:
    """Return a tag that starts afresh when the world does, as after a test that has failed."""
    within = world is not None and all(peer in world.rank_of for peer in members)
    return stringtag, world.id if world and within else None


def _sealed(engine: Engine, holder: Peer, offer: Offer) -> bytes:
    """Return an offer as it travels: its keys only for those with the key to `holder`'s job."""
    return seal(engine.connections.keys[holder.card.job], dumps(offer, 4))


def _unsealed(engine: Engine, holder: Peer, sealed: bytes) -> Offer:
    return loads(unseal(engine.connections.keys[holder.card.job], sealed))  # type: ignore[no-any-return]


def _check_reach(local: Communicator, peers: Sequence[Peer]) -> None:
    """Refuse to join jobs on several hosts if some rank listens only on its loopback."""
    hosts, jobs = {peer.card.host for peer in peers}, {peer.card.job for peer in peers}
    hidden = [peer for peer in peers if reach(peer.card.addresses) < ANY_HOST]
    if hidden and len(hosts) > 1 and len(jobs) > 1:
        raise local.refuse(
            ERR_OTHER,
            f"the groups span hosts, but {local.engine.peers.name_all(hidden)} can be reached "
            "only from the same host. Join them with Accept and Connect instead",
        )


def bridge(
    local: AnyComm, leader: int, swap: Callable[[Offer], Offer], low: bool | None = None
) -> AnyComm:
    """Return an intercommunicator to another group. On the leader, `swap` trades offers with it.

    The group that is `low` comes first in a `Merge` in which both say the same.
    """
    engine = local.engine
    if not 0 <= (leader := integer(leader)) < local.size:
        raise local.refuse(ERR_RANK, f"the leader is {leader}, of {local.size} ranks")
    seed = local.next_id()
    outcome: Any = None
    if local.rank == leader:
        keys = engine.connections.keys
        jobs = {peer.card.job for peer in local.members}
        offer = seed, [peer.card for peer in local.members], {job: keys[job] for job in jobs}
        with before(local, INTERCOMM):
            try:
                outcome = _sealed(engine, engine.me, swap(offer))
            except (MPIError, OSError, TypeError, ValueError) as error:
                outcome = error  # the others must not be left waiting
    outcome = share(local, INTERCOMM, outcome)[leader]
    if isinstance(outcome, Exception):
        raise local.raising(outcome) if isinstance(outcome, MPIError) else outcome
    other_seed, cards, other_keys = _unsealed(engine, local.members[leader], outcome)
    with engine.lock:
        engine.connections.keys = {**other_keys, **engine.connections.keys}
        remote = tuple(map(engine.peers.meet, cards))
    if not set(remote).isdisjoint(local.members):
        raise local.refuse(ERR_GROUP, "the two groups of an intercommunicator must not overlap")
    _check_reach(local, (*local.members, *remote))
    if low is None:
        low = local.members[0].id < remote[0].id
    first, second = (local.members, remote) if low else (remote, local.members)
    return local.child(derive_id(*sorted((seed, other_seed))), first + second, len(first))


def _swap_with(context: Context, space: int, peer: Peer, tag: int, offer: Offer) -> Offer:
    """Trade offers with another leader, in a space of messages that the program can't touch."""
    engine = context.engine
    context.check_usable()
    sealed, number = _sealed(engine, peer, offer), derive_id(space, tag) >> 1
    with engine.lock:
        lines = _lines.setdefault(engine, {})
        if peer not in lines:
            line_id = derive_id("leaders", *sorted((engine.me.id, peer.id)))
            owner: Any = None  # the core doesn't ask it about messages of our own
            endpoint = engine.progress.core
            lines[peer] = active.core.Context(endpoint, owner, line_id, [peer.number], 0, range(1))
        send = lines[peer].start_send(sealed, 0, number, 0, 0)
        receive = lines[peer].start_receive(None, 0, number)
        context.side_requests += (send, receive)
        if context.revoked:
            receive.fail(context.revoked.again())
    try:
        context.finish(Receive(receive, context))
        context.finish(Send(send, context))
    finally:
        with engine.lock:
            context.side_requests = tuple(set(context.side_requests) - {send, receive})
    return _unsealed(engine, engine.me, bytes(receive.take_payload()))  # type: ignore[arg-type]


def over_peer_comm(
    local: AnyComm, leader: int, find_remote: Callable[[], tuple[Context, Peer, int]]
) -> AnyComm:
    """Return an intercommunicator to the group whose leader shares a communicator with ours.

    Only the leader calls `find_remote`, for that communicator, the other leader and a tag.
    """

    def swap(offer: Offer) -> Offer:
        common, peer, tag = find_remote()
        return _swap_with(common, derive_id(common.id, "leaders"), peer, tag, offer)

    return bridge(local, leader, swap)


def between_groups(
    parent: AnyComm,
    members: tuple[Peer, ...],
    local_leader: int,
    find_remote: Callable[[], Sequence[Peer]],
    remote_leader: int,
    stringtag: str,
    world: Context | None,
) -> AnyComm | None:
    """Return an intercommunicator from `members` to the group that their leader finds."""
    local = among(parent, members, ("between", qualified(stringtag, members, world)))
    if local is None:
        return None

    def swap(offer: Offer) -> Offer:
        remote = find_remote()
        if not 0 <= (leader := integer(remote_leader)) < len(remote):
            raise MPIError(ERR_RANK, f"the remote leader is {leader}, of {len(remote)} ranks")
        leaders = [local.engine.me, remote[leader]]
        space = derive_id("leaders", qualified(stringtag, leaders, world))
        return _swap_with(local, space, remote[leader], 0, offer)

    try:
        return bridge(local, local_leader, swap)
    finally:
        local.free()
