"""How a rank ends: say goodbye, deliver what is owed, perhaps wait, half-close, drain."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from math import inf

from .._base.deadline import Deadline, block_timeout
from .._base.errors import MismatchError, RankFailedError
from .._bootstrap.link import Link
from .context import Context
from .diagnosis.report import recall_all
from .diagnosis.surveys import Ping
from .engine import Engine
from .exit_states import PeerExit
from .task import TaskSteps

#: Seconds that peers get to take our last words and hang up.
_COURTESY = 1.0
#: Seconds for finding out how ranks disagreed, which silent ones slow down.
_INQUIRY_TIME = 5.0
#: Seconds between looks at what makes no event, such as output that has left.
_LOOK = 0.005


def linger(engine: Engine, condition: Callable[[], bool], seconds: float) -> bool:
    """Make progress until `condition` holds under the lock. Return False if time runs out."""

    def holds() -> bool:
        with engine.lock:
            return condition()

    progress, deadline = engine.progress, Deadline(seconds)
    while not progress.closed:
        progress.catch_up()
        nap = min(deadline.nap(), _LOOK + deadline.elapsed / 8)
        if progress.wait_for_change(holds, nap, spin=False):
            return True
        if deadline.expired():
            break
    return False


def say_goodbye(engine: Engine, own: PeerExit) -> None:
    """Tell the peers that this rank will start nothing more, and why. Only once."""
    with engine.lock:
        progress, contexts = engine.progress, list(engine.contexts)
        if engine.exits.own is not None or progress.closed:
            return
        unlinked = {*engine.peers.by_id.values()} - {*progress.links}
        settled = [each for each in contexts if not (each.open_collectives() or each.failed)]
        engine.exits.own = engine.exits.with_blame(own)._replace(
            own=True,
            made={each.id: each.next_seq for each in settled},
            recent_collectives=recall_all(engine),
            failures=[
                (context.id, seq, error)
                for context in contexts
                if context.failed and (error := context.failed[seq := max(context.failed)])
                if not isinstance(error, RankFailedError)
            ],
            owes=[peer.id for peer in unlinked if progress.traffic(peer).writing],
        )
        for peer in list(progress.links):
            engine.control.tell(peer, "goodbye", engine.exits.own)
        if not own.clean and engine.me is not engine.peers.rank0:
            engine.surveys.inquire(_spread(engine))


def _spread(engine: Engine) -> TaskSteps:
    """Tell the unlinked ranks of our failure, if rank 0 is not there to pass it on."""
    rank0 = engine.peers.rank0
    yield (survey := engine.surveys.ask([rank0], Ping()))
    with engine.lock:
        if rank0 not in survey.answers and not engine.exits.dead([rank0]):
            for peer in set(engine.peers.world) - {engine.me, *engine.progress.links}:
                engine.control.tell(peer, "goodbye", engine.exits.own, direct=True)


def _outlast_clients(engine: Engine, own: PeerExit, patience: float) -> None:
    """Say goodbye, but serve the windows and files left open until their other ranks end."""
    contexts = [each for each in engine.contexts if isinstance(each, Context)]
    clients = {peer for context in contexts for peer in context.clients}
    ended, linked = engine.exits.known.keys(), engine.progress.links.keys()
    if not clients:
        return
    # A client tells by its link that we still serve, and we see by it that the client ends.
    with engine.lock:
        for peer in clients - ended - linked:
            engine.connections.need_link(peer)
    linger(engine, lambda: clients - ended <= linked, _COURTESY)
    say_goodbye(engine, own)
    with engine.lock:
        for peer in clients - ended - linked:
            engine.control.tell(peer, "goodbye", engine.exits.own, direct=True)
    linger(engine, lambda: clients <= ended, patience)


def _await_all(engine: Engine) -> None:
    """Wait until every rank of the job has ended, or is in `Finalize`.

    One rank watches all, and tells the others: the first that waits here, and so as a rule rank 0,
    which has all the links already.
    """
    exits, world = engine.exits, engine.peers.world
    earlier, unseen = deque(world[: engine.me.card.rank]), deque(world)
    unseen.remove(engine.me)

    def is_over() -> bool:
        while earlier and not exits.all_ended:
            news = exits.known.get(peer := earlier[0])
            if news is None:
                engine.connections.need_link(peer)
            if news is None or (news.waits and peer.link is not None):
                return False
            earlier.popleft()
        for _ in range(0 if exits.all_ended else len(unseen)):
            if (peer := unseen.popleft()) not in exits.known:
                engine.connections.need_link(peer)
                unseen.append(peer)
        return exits.all_ended or not unseen

    if linger(engine, is_over, inf):
        with engine.lock:
            for peer in set(world).intersection(engine.progress.links):
                if peer in exits.known and exits.known[peer].waits:
                    engine.control.tell(peer, "all ended")


def leave(engine: Engine, own: PeerExit) -> MismatchError | None:
    """End the engine in good order. Return a mismatch that no call has raised."""
    progress, ended, settled = engine.progress, engine.exits.known, engine.surveys.are_settled

    def delivered() -> bool:
        peers = engine.peers.by_id.values()
        return not any(progress.traffic(peer).sending for peer in peers if peer not in ended)

    def flushed() -> bool:
        peers = progress.links if own.clean else engine.peers.by_id.values()
        return not any(progress.traffic(peer).writing for peer in peers if peer not in ended)

    def open_sockets() -> list[Link]:
        dead = engine.exits.dead(progress.links)
        return [
            link for peer, link in progress.links.items() if peer not in dead and not link.rings
        ]

    try:
        # A receiver may be hours behind, but a failing job doesn't wait for it.
        patient = own.clean or own.by_choice
        patience = (block_timeout() or engine.settings.timeout or inf) if patient else _COURTESY / 2
        if own.clean:
            linger(engine, settled, _INQUIRY_TIME)
            _outlast_clients(engine, own, patience)
        say_goodbye(engine, own)
        linger(engine, settled, _COURTESY)
        linger(engine, delivered, patience)
        if own.waits:
            _await_all(engine)
        linger(engine, flushed, patience)
        with engine.lock:
            engine.connections.leave_word()
            engine.connections.stop_connecting()
            for link in progress.links.values():
                link.half_close()
        # Closing a socket that has unread input throws away what it has yet to send.
        if not linger(engine, lambda: not open_sockets(), min(patience, _COURTESY)):
            linger(engine, lambda: not any(link.unsent() for link in open_sockets()), patience)
        if not own.clean or progress.closed:
            return None
        linger(engine, settled, _INQUIRY_TIME)
        with engine.lock:
            return engine.mismatches.at_exit()
    finally:
        engine.close("MPI has been finalized")
