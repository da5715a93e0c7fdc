"""One rank's engine: the parts of this layer, put together."""

from __future__ import annotations

import os
import signal
import socket
from _thread import RLock, get_ident
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import count
from os import sched_yield
from select import POLLIN
from typing import TYPE_CHECKING, Protocol

from .._base.constants import ERR_INTERN, ERR_OTHER
from .._base.errors import Fault, MPIError
from .._base.settings import Settings
from .._bootstrap.addresses import reach
from .._protocol.frames import CONTEXT, ProtocolError
from .._protocol.operations import Envelope, Operation, Receive, Send
from .._protocol.peer import Card, Peer, PeerId
from . import diagnosis, interrupts, mismatch
from .call import Call
from .connections import Connections
from .control import Control
from .fates import Fate, Fates
from .progress import Progress
from .report import Record, name_peers, report_of
from .waiting import Wait

if TYPE_CHECKING:
    from .._bootstrap.supervisor import Message, Supervisor
    from .agreement import Ledger
    from .context import Context
    from .task import Task

_HISTORY = 64
#: Seconds that the launcher gets to find out where silent ranks are.
_INSPECTION_TIME = 0.8


class Inspection(Operation):
    """A request to the launcher to look at ranks that don't answer."""

    def __init__(self, peers: Iterable[Peer]) -> None:
        self.peers = {peer.card.rank: peer for peer in peers}
        self.findings: dict[Peer, str] = {}


class Referee(Protocol):
    """Knows of ranks that are alive but will not do their part, as a test runner does."""

    def objection(self, operation: Operation, waited: float | None) -> Fault | None:
        """Return the error that ends a wait of so many seconds, or a poll if that is None."""


class Engine(Progress):
    """Everything that one rank knows and does. A process may have several."""

    #: Set on the class, for every engine.
    referee: Referee | None = None

    def __init__(
        self,
        cards: Sequence[Card],
        rank: int,
        settings: Settings,
        key: bytes = b"",
        listener: socket.socket | None = None,
        supervisor: Supervisor | None = None,
    ) -> None:
        #: The ranks of this job, in order.
        self.world = tuple(map(Peer, cards))
        super().__init__(self.world[rank])
        self.hub = self.world[0]
        self.peers: dict[PeerId, Peer] = {peer.id: peer for peer in self.world}
        self.settings = settings
        self.timeout = settings.timeout
        self.type_check = settings.type_check
        #: By the id of their collectives.
        self.contexts: dict[int, Context] = {}
        #: The latest collectives that could have returned before a mismatch showed.
        self.history: deque[Record] = deque(maxlen=_HISTORY)
        self.inquiries: list[Task] = []
        #: The agreements on each context that has had any.
        self.ledgers: dict[int, Ledger] = {}
        #: The ranks that may yet ask something of each open window or file, by its context's id.
        self.clients: dict[int, list[Peer]] = {}
        self.noticed: set[str] = set()
        #: The ranks that a timeout has just blamed. They are why this rank is late, in turn.
        self.held_up_by: list[Peer] = []
        #: The thread that reports speak of when none is blocked.
        self.home = get_ident()
        #: Somebody is at a debugger's prompt, so deadlines stand still.
        self.paused = False
        #: Makes the error for any call, once the engine can't be used.
        self.broken: Callable[[], MPIError] | None = None
        self.supervisor = supervisor
        self._inspections: dict[int, Inspection] = {}
        self._inspection_numbers = count()
        self.control = Control(self)
        self.control.handlers["deadlock"] = partial(diagnosis.on_deadlock, self)
        self.fates = Fates(self)
        self.connections = Connections(self, key)
        interrupts.defer_under(self.lock)
        with self.lock:
            if listener is not None:
                self.connections.listen(listener)
            if supervisor is not None:
                self.watch(supervisor.fileno(), POLLIN, self._on_supervisor)
                self.stand_by()

    # Waiting. The caller does not hold the lock.

    def wait(self, operation: Operation) -> None:
        """Block until `operation` is done; its `error` says whether it failed.

        Raises on a timeout or deadlock, and leaves it to the caller what to `abandon`.
        """
        if not self.spin(operation):
            Wait(self, operation).run()

    def complete(self, operation: Operation, context: Context) -> None:
        """Finish an operation for a blocking call, or end it and raise why."""
        try:
            if not (operation.done or self.spin(operation)):
                Wait(self, operation, final=True).run()
            if operation.error is not None:
                raise operation.error
        except BaseException as error:
            with self.lock:
                for leaf in list(operation.leaves()):
                    self.abandon(leaf)
            if isinstance(error, MPIError):
                context.raising(error)
            raise

    def test(self, operation: Operation) -> bool:
        """Make progress without waiting. Return whether `operation` is done."""
        self.calls += 1
        if not operation.done and not self.sweep() and not operation.done:
            if self.broken is not None:
                raise self.broken()
            if self.fates.known:
                with self.lock:
                    self.fates.check(operation, patient=False, polling=True)
            if self.referee and (objection := self.referee.objection(operation, None)):
                raise objection
            sched_yield()  # the rank that we poll for may need this core
        return operation.done

    # Ending operations. The caller holds the lock.

    def abandon(self, leaf: Operation) -> None:
        """Stop using the memory of an operation that nobody will wait for."""
        if isinstance(leaf, Send):
            self.abandon_send(leaf)
        elif isinstance(leaf, Receive):
            self.abandon_receive(leaf)

    def offers_on(self, context_id: int) -> list[Send]:
        """Return the sends on a context that still wait for their receives."""
        sends = (send for peer in self.links for send in peer.offers_out.values())
        return [send for send in sends if send.header[CONTEXT] == context_id]

    def fail(self, leaf: Operation, error: Exception) -> None:
        """End an operation with an error; a collective, on all its ranks."""
        if isinstance(leaf, Call) and isinstance(error, Fault):
            leaf.fail(error, announce=True)
            return
        parent = leaf.parent
        self.abandon(leaf)
        leaf.error, leaf.parent = error, parent
        leaf.finish()
        self.wake()

    # What the lower layers ask of us

    def on_control(self, peer: Peer, body: bytes) -> None:
        self.control.receive(peer, body)

    def on_stray(self, envelope: Envelope) -> None:
        mismatch.inspect(self, envelope)

    def need_link(self, peer: Peer) -> None:
        if peer in self.fates.known:
            self.fates.drop_outbox(peer)
        elif self.broken is None:
            self.connections.dial(peer)

    def link_ended(self, peer: Peer, error: Exception | None) -> None:
        if isinstance(error, ProtocolError):
            fate = Fate(f"sent {error}; do all ranks run the same version of nuvec-mpi?")
        elif error is None or isinstance(error, ConnectionError):
            fate = Fate("ended without finalizing: it was killed, or it crashed", vague=True)
        else:
            self.connections.vanished(peer, error)
            return
        self.fates.lose(peer, fate)

    def break_down(self, cause: BaseException) -> None:
        detail = f"{cause!r} was raised in the middle of a transfer, so MPI can't be used any more"
        code = ERR_INTERN
        if isinstance(cause, MPIError):
            code, detail = cause.error_class, str(cause)
        self.close(detail, code)

    def close(self, reason: str, code: int = ERR_OTHER) -> None:
        """Close every descriptor at once. Later calls raise, and give `reason`."""
        with self.lock:
            if not self.closed:
                self.broken = partial(MPIError, code, reason)
                if os.getpid() == self.me.card.pid:
                    for link in self.links.values():
                        link.withdraw()  # the memory that we offered may now be reused
                for context in self.contexts.values():
                    context.trouble = True
                self.connections.close()
                self.shut()

    def disown(self) -> None:
        """In a forked child: close our copies of the descriptors, and disturb nobody."""
        self.lock = RLock()  # a thread that we no longer have may hold the old one
        self.asleep.clear()
        self.ready.clear()
        self.waits.clear()
        self.close("this process is a fork of a rank, and only the rank itself can communicate")
        if self.supervisor is not None:
            self.supervisor.close()
            self.supervisor = None

    # Peers and names

    def meet(self, card: Card) -> Peer:
        """Return the peer that a card stands for, which may be of another job."""
        peer = self.peers.setdefault((card.job, card.rank), Peer(card))
        if reach(card.addresses) > reach(peer.card.addresses):  # it has opened another listener
            peer.card = card
        return peer

    def name_of(self, peer: Peer) -> str:
        """Return "rank 2"."""
        return name_peers(self, [peer])

    def label_of(self, leaf: Operation) -> str:
        """Return what reports call the communicator of an operation."""
        context: Context | None = getattr(leaf, "context", None)
        if isinstance(leaf, Receive):
            context = self.contexts.get(leaf.context | 1)
        elif isinstance(leaf, Send):
            context = self.contexts.get(leaf.header[CONTEXT] | 1)
        return context.label if context else "a communicator"

    def clash(self, sent: int, expected: int) -> bool:
        """Return whether the type check refuses data of one element type for another."""
        return self.type_check and sent != expected and sent != 0 and expected != 0

    # The launcher

    def inspect(self, peers: Iterable[Peer]) -> Inspection:
        """Ask our launcher, if we have one, where silent ranks are."""
        inspection = Inspection(peer for peer in peers if peer.card.job == self.me.card.job)
        with self.lock:
            if self.supervisor is None:
                inspection.finish()
            else:
                number = next(self._inspection_numbers)
                self._inspections[number] = inspection
                ranks = list(inspection.peers)
                self.supervisor.send({"event": "inspect", "id": number, "ranks": ranks})
                self.after(_INSPECTION_TIME, partial(self._inspected, number, {}))
        return inspection

    def _inspected(self, number: int, findings: dict[int, str]) -> None:
        inspection = self._inspections.pop(number, None)
        if inspection is not None:
            inspection.findings = {inspection.peers[rank]: findings[rank] for rank in findings}
            inspection.finish()

    def _on_supervisor(self, events: int) -> None:
        assert self.supervisor is not None
        messages = self.supervisor.receive()
        if messages is None:
            os.kill(os.getpid(), signal.SIGKILL)  # no rank outlives its launcher
        for message in messages or ():
            self._on_launcher_event(message)

    def _on_launcher_event(self, message: Message) -> None:
        assert self.supervisor is not None
        event = message["event"]
        if event == "exited" and message["rank"] != self.me.card.rank:
            self.fates.exited(self.world[message["rank"]], message["text"])
        elif event == "inspected":
            self._inspected(message["id"], message["ranks"])
        elif event == "where":
            self.supervisor.send({"event": "here", "text": report_of(self).where})
        elif event == "pause":
            self.paused = message["on"]
