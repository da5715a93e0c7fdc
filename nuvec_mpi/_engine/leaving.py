"""How a rank ends: say goodbye, deliver what is owed, half-close, drain."""

from __future__ import annotations

from collections.abc import Callable
from math import inf

from .._base.deadline import Deadline, block_timeout
from .._base.errors import MismatchError, RankFailedError
from .._bootstrap.link import SocketLink
from .._bootstrap.shm import RingLink
from .._protocol.operations import Operation
from . import mismatch
from .engine import Engine
from .fates import Fate
from .report import memoirs
from .task import Steps, Task

#: Seconds that peers get to take our last words and hang up.
_COURTESY = 1.0
#: Seconds for finding out how ranks disagreed, which silent ones slow down.
_INQUIRY_TIME = 5.0


class _Until(Operation):
    def __init__(self, condition: Callable[[], bool]) -> None:
        self._condition = condition

    @property
    def done(self) -> bool:  # type: ignore[override]
        return self._condition()


def linger(engine: Engine, condition: Callable[[], bool], seconds: float) -> bool:
    """Make progress until `condition` holds under the lock. Return False if time runs out."""
    until, deadline = _Until(condition), Deadline(seconds)
    while not engine.closed:
        engine.calls += 1
        moved = engine.sweep()
        with engine.lock:
            if until.done:
                return True
        if deadline.expired():
            break
        if not moved:
            engine.sleep(until, deadline.nap())
    return False


def say_goodbye(engine: Engine, fate: Fate) -> None:
    """Tell the peers that this rank will start nothing more, and why. Only once."""
    with engine.lock:
        if engine.fates.own is not None or engine.closed:
            return
        contexts, unlinked = engine.contexts.values(), {*engine.peers.values()} - {*engine.links}
        engine.fates.own = engine.fates.with_blame(fate)._replace(
            own=True,
            made={each.id: each.next_seq for each in contexts if not (each.active or each.failed)},
            memoirs=memoirs(engine),
            failures=[
                (context.id, seq, error)
                for context in contexts
                if context.failed and (error := context.failed[seq := max(context.failed)])
                if not isinstance(error, RankFailedError)
            ],
            owes=[peer.id for peer in unlinked if peer.outbox],
        )
        for peer in list(engine.links):
            engine.control.tell(peer, "goodbye", engine.fates.own)
        if not fate.clean and engine.me is not engine.hub:
            engine.inquiries.append(Task(engine, _spread(engine)).schedule())


def _spread(engine: Engine) -> Steps:
    """Tell the unlinked ranks of our failure, if rank 0 is not there to pass it on."""
    hub = engine.hub
    yield (survey := engine.control.survey([hub]))
    with engine.lock:
        if hub not in survey.answers and not engine.fates.dead([hub]):
            for peer in set(engine.world) - {engine.me, *engine.links}:
                engine.control.tell(peer, "goodbye", engine.fates.own, direct=True)


def _outlast_clients(engine: Engine, fate: Fate, patience: float) -> None:
    """Say goodbye, but serve the windows and files left open until their other ranks end."""
    clients = {peer for peers in engine.clients.values() for peer in peers}
    ended = engine.fates.known.keys()
    # A client tells by its link that we still serve, and we see by it that the client ends.
    with engine.lock:
        for peer in clients - ended - engine.links.keys():
            engine.need_link(peer)
    linger(engine, lambda: clients - ended <= engine.links.keys(), _COURTESY)
    say_goodbye(engine, fate)
    with engine.lock:
        for peer in clients - ended - engine.links.keys():
            engine.control.tell(peer, "goodbye", engine.fates.own, direct=True)
    linger(engine, lambda: clients <= ended, patience)


def leave(engine: Engine, fate: Fate) -> MismatchError | None:
    """End the engine in good order. Return a mismatch that no call has raised."""

    def inquiries_done() -> bool:
        return all(task.done for task in engine.inquiries)

    def delivered() -> bool:
        return not any(
            send is not None and not send.abandoned
            for peer in engine.peers.values()
            if (peer.offers_out or peer.outbox) and peer not in engine.fates.known
            for send in (*peer.offers_out.values(), *(send for _, send in peer.outbox))
        )

    def flushed() -> bool:
        ended = engine.fates.known
        peers = engine.links if fate.clean else engine.peers.values()
        return not any(peer.outbox and peer not in ended for peer in peers)

    def open_sockets() -> list[SocketLink]:
        links, dead = engine.links, engine.fates.dead(engine.links)
        return [links[p] for p in links if p not in dead and not isinstance(links[p], RingLink)]

    try:
        # A receiver may be hours behind, but a failing job doesn't wait for it.
        patience = (block_timeout() or engine.timeout or inf) if fate.clean else _COURTESY / 2
        if fate.clean:
            linger(engine, inquiries_done, _INQUIRY_TIME)
        if fate.clean and engine.clients:
            _outlast_clients(engine, fate, patience)
        say_goodbye(engine, fate)
        linger(engine, inquiries_done, _COURTESY)
        linger(engine, delivered, patience)
        linger(engine, flushed, patience)
        with engine.lock:
            engine.connections.leave_word()
            engine.connections.stop_connecting()
            for link in engine.links.values():
                link.half_close()
        # Closing a socket that has unread input throws away what it has yet to send.
        if not linger(engine, lambda: not open_sockets(), min(patience, _COURTESY)):
            linger(engine, lambda: not any(link.unsent() for link in open_sockets()), patience)
        if not fate.clean or engine.closed:
            return None
        linger(engine, inquiries_done, _INQUIRY_TIME)
        with engine.lock:
            return mismatch.at_exit(engine)
    finally:
        engine.close("MPI has been finalized")
