"""Ordered requests and replies between the engines of a group.

They travel as ordinary messages and are handled under the engine's lock as they arrive. So
the deadlock proof counts them, and never finds one that has arrived but is yet to be served.
"""

from __future__ import annotations

import marshal
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any

from .._base.constants import ERR_COMM, ERR_RMA_RANGE
from .._base.errors import MPIError
from .._collectives.internal import share
from .._core.active import Request
from .._core.codes import NO_MEMORY
from .._data.region import EMPTY, Region, allocate
from .._engine.context import Context, derive_id
from .._engine.operations import AllOf, Operation
from .._engine.peers import Peer

Data = bytes | memoryview

#: Up to here, data is copied into its request. More follows by itself, with no copy.
INLINE = 16384
_REQUEST, _BULK = 0, 1  # tags


class Awaited(Operation):
    """Something that the program on another rank must do."""

    def __init__(self, channel: RequestChannel, rank: int) -> None:
        self.context = channel.context
        self.peer = channel.members[rank]

    def needs(self) -> list[Sequence[Peer]]:
        return [(self.peer,)]


class Condition(Awaited):
    """The same, which is done once a function has returned True. Any thread may call that."""

    def __init__(self, channel: RequestChannel, rank: int, holds: Callable[[], bool]) -> None:
        super().__init__(channel, rank)
        self._holds = holds
        self._done = False

    @property
    def done(self) -> bool:
        if not self._done and self._holds():
            self._done = True
        return self._done

    @done.setter
    def done(self, value: bool) -> None:
        self._done = value


class Reply(Awaited):
    """The answer to a request. Its data goes into `region`."""

    region = EMPTY
    value: Any = None

    def needs(self) -> list[Sequence[Peer]]:
        ended = self.context.engine.exits.known.get(self.peer)
        still_serves = ended is not None and ended.clean and self.peer.link is not None
        return [] if still_serves else [(self.peer,)]


class _Inlet:
    """Keeps a receive posted for whatever comes next from one rank."""

    def __init__(self, rank: int, receives: Iterator[Request]) -> None:
        self.rank = rank
        self._receives = receives
        self._go_on()

    def _go_on(self) -> None:
        for receive in self._receives:
            self._receive = receive
            if receive.listen(self._go_on):
                return

    def stop(self) -> None:
        """Take no more messages."""
        self._receives = iter(())
        self._receive.fail(MPIError(ERR_COMM, "the window or file has been freed or reset"))


def convene(parent: Context, kind: int, value: Any) -> tuple[int, list[Any]]:
    """Return the id for a channel among a communicator's ranks, and each rank's value."""
    if parent.split:
        raise parent.raising(MPIError(ERR_COMM, "this call needs an intracommunicator"))
    context_id = derive_id(parent.id, parent.next_seq)
    return context_id, share(parent, kind, value)


class _ChannelContext(Context):
    """The context of a window or a file, which passes on errors and resets to its channel."""

    def __init__(
        self, channel: RequestChannel, parent: Context, context_id: int, noun: str
    ) -> None:
        self._channel = channel
        self._noun = noun
        super().__init__(parent.engine, context_id, parent.members)

    @property
    def label(self) -> str:
        return self.name or f"a {self._noun} of {self.size} ranks"

    def raising(self, error: MPIError) -> MPIError:
        self._channel.on_error(super().raising(error))
        return error

    def renew(self, context_id: int) -> None:
        with self.engine.lock:
            served, outlast = self._channel.stop_listening()
            self._channel.start_over()
            super().renew(context_id)
            self._channel.listen(served, outlast)


class RequestChannel:
    """A group whose ranks serve each other's requests, in the order in which each sent them."""

    def __init__(self, parent: Context, context_id: int, noun: str) -> None:
        """`noun` is what reports call it while it has no name."""
        self.engine, self.members = parent.engine, parent.members
        self.rank, self.size = parent.rank, parent.size
        #: Each is called under the lock with the sender's rank, the data and the arguments.
        self.handlers: dict[str, Callable[..., None]] = {"reply": self._on_reply}
        #: Runs the error handler of the window or file.
        self.on_error: Callable[[MPIError], None] = lambda error: None
        self._tickets = count(1)
        self._replies: dict[int, Reply] = {}
        self._inlets: list[_Inlet] = []
        self.context: Context = _ChannelContext(self, parent, context_id, noun)

    def raising(self, error: MPIError) -> MPIError:
        """Return the error to raise, after running the error handler."""
        return self.context.raising(error)

    def refuse(self, code: int, detail: str) -> MPIError:
        """Return the error for a wrong call, after running the error handler."""
        return self.raising(MPIError(code, detail))

    def listen(self, ranks: Sequence[int], outlast: bool) -> None:
        """Start to serve `ranks`. With `outlast`, this rank doesn't exit before they finish."""
        engine = self.engine
        others = [rank for rank in ranks if rank != self.rank]
        if others:
            with engine.lock:
                self._inlets = [_Inlet(rank, self._serve(rank)) for rank in others]
                if outlast:
                    self.context.clients = [self.members[rank] for rank in others]
                engine.progress.stand_by()

    def listen_also(self, ranks: Sequence[int]) -> None:
        """Serve some more ranks. The caller holds the lock."""
        known = {self.rank, *(inlet.rank for inlet in self._inlets)}
        self._inlets += [_Inlet(rank, self._serve(rank)) for rank in ranks if rank not in known]

    def stop_listening(self) -> tuple[list[int], bool]:
        """Undo `listen`, and return its arguments. The caller holds the lock."""
        served, outlast = [inlet.rank for inlet in self._inlets], bool(self.context.clients)
        self.context.clients = []
        while self._inlets:
            self._inlets.pop().stop()
        return served, outlast

    def start_over(self) -> None:
        """Forget all that depends on messages which a reset drops. The caller holds the lock."""
        self._replies.clear()

    def free(self) -> None:
        """Stop serving, and give up the context."""
        engine = self.engine
        with engine.lock:
            self.stop_listening()
            self.handlers.clear()
        self.context.free()

    def wait(self, operations: Sequence[Operation]) -> None:
        """Block until all are done, or raise why one never will be."""
        if operations:
            whole = operations[0] if len(operations) == 1 else AllOf(operations)
            self.context.finish(whole)
            for operation in operations:
                if isinstance(operation.error, MPIError):
                    raise self.raising(operation.error)

    # Sending and serving. The caller holds the lock.

    def tell(self, rank: int, verb: str, *args: Any, data: Data = b"") -> None:
        """Have a rank run the handler for `verb`. Long `data` is read until it has done so."""
        send = self.context.core.start_send
        if rank == self.rank:
            self.handlers[verb](rank, data, *args)
            self.engine.progress.wake()
        elif len(data) <= INLINE:
            send(marshal.dumps((verb, args, data), 2), rank, _REQUEST, 0, 0)
            self.note_message()
        else:
            send(marshal.dumps((verb, args, len(data)), 2), rank, _REQUEST, 0, 0)
            send(data, rank, _BULK, 0, 0)

    def ask(
        self, rank: int, verb: str, *args: Any, data: Data = b"", into: Region = EMPTY
    ) -> Reply:
        """Like `tell`, with a first argument more: the ticket for the handler's `answer`."""
        ticket = next(self._tickets)
        reply = self._replies[ticket] = Reply(self, rank)
        reply.region = into
        self.tell(rank, verb, ticket, *args, data=data)
        return reply

    def answer(
        self, rank: int, ticket: int, value: Any = None, data: Data = b"", refusal: str = ""
    ) -> None:
        """Reply to a request, unless its ticket is 0."""
        if ticket:
            self.tell(rank, "reply", ticket, value, refusal, data=data)

    def note_message(self) -> None:
        """Count a short message that has been sent or received."""

    def note_fetched(self, data: Data) -> None:
        """Look at the data of a reply."""

    def landing(self, verb: str, args: tuple[Any, ...]) -> memoryview | None:
        """Return where a request's long data may go directly. Its handler then gets none."""
        return self._replies[args[0]].region.view if verb == "reply" else None

    def _on_reply(self, rank: int, data: Data, ticket: int, value: Any, refusal: str) -> None:
        reply = self._replies.pop(ticket)
        if data:
            reply.region.unpack(data)
            self.note_fetched(data)
        if refusal:
            reply.error = MPIError(ERR_RMA_RANGE, refusal)
        reply.value, reply.region = value, EMPTY
        reply.finish()

    def _serve(self, rank: int) -> Iterator[Request]:
        receive = self.context.core.start_receive
        while True:
            yield (request := receive(None, rank, _REQUEST))
            if not _has_arrived(request):
                return
            verb, args, data = marshal.loads(request.take_payload())  # type: ignore[arg-type]
            if isinstance(data, int):
                place = self.landing(verb, args)
                into = allocate(data) if place is None else place
                yield (request := receive(into, rank, _BULK))
                if not _has_arrived(request):
                    return
                data = into if place is None else b""
            else:
                self.note_message()
            self.handlers[verb](rank, data, *args)


def _has_arrived(request: Request) -> bool:
    if request.fault == NO_MEMORY:
        raise MemoryError
    return request.error is None and not request.fault
