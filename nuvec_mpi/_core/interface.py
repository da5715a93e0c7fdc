"""The core's interface. Only type checkers import this.

The core does what happens for every message: it reads and writes links, matches, keeps credit,
runs schedules, and waits briefly. It knows peers by number, and nothing of why a wait is long.

Every method is atomic and may be called from any thread. The program's code never runs while
the core changes its state. The core calls out, to an `Owner` or to an endpoint's `dispatch`, only
between changes, so those may call the core again. A signal handler or a destructor may too.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from .._data.pickling import Payload
from .plan import Plan, Rule, Step, Trail
from .staging import Staging

#: `planner(owner, sendbuf, recvbuf, op, root)` checks a collective's arguments and binds them.
Planner = Callable[[Any, Any, Any, Any, Any], Plan]

#: What a call returns: None if it blocks, and else a handle of the class that is registered.
Made = TypeVar("Made")


class Owner(Protocol):
    """What a context calls for all that is not the same for every message."""

    def check_address(self, rank: Any, tag: Any, receiving: bool) -> tuple[int, int]:
        """Return a rank and a tag that were not plain ints in range as such, or raise."""

    def check_status(self, status: Any) -> None:
        """Raise, since an argument is neither None nor of the registered status class."""

    def check_usable(self, peer: int) -> None:
        """Raise if the context is stopped or the endpoint closed; or if a send is of no use.

        `peer` is the number of a destination that has been marked as failed, or else -1.
        """

    def admit(self, request: Request) -> None:
        """Look at a collective that has just taken its number, and may fail it.

        This is called if the context is troubled, if an event is pending, or if the endpoint has
        begun no collective for `frames.ABSENCE` seconds. Unless the call has failed, its first
        step is taken when this returns.
        """

    def complete(self, status: Any, *requests: Request) -> None:
        """Finish a blocking call whose requests are not all done and regular, or raise.

        The status, if it is not None, is for the first. If this raises, the core fails those
        requests that are still not done, with that error.
        """

    def abandon(self, request: Request, error: BaseException) -> None:
        """Tell the other ranks that a collective is being left with an exception."""

    def poll_failed(self, probe: Request) -> None:
        """Raise if a probe that has found nothing never will. Only for a watchful endpoint."""


class Request(Protocol):
    """A send, a receive, a probe or a collective.

    It goes on if it is dropped, and lets go of its buffers when it is done, unless it is
    persistent or withheld. It is *regular* if it is done and Python has nothing to add: no error,
    fault or staging, not withheld, not `scrambled`, and for a receive into a buffer, a message
    that fits it and whose element type does not clash with it.
    """

    @property
    def kind(self) -> int:
        """SEND, RECEIVE, PROBE or COLLECTIVE."""

    @property
    def context(self) -> Context:
        """Where it was made."""

    @property
    def persistent(self) -> bool:
        """Whether it can be started again."""

    @property
    def active(self) -> bool:
        """Whether it has been started, and not retired since."""

    @property
    def done(self) -> bool:
        """Whether it has completed, failed or been cancelled; or is not active."""

    @property
    def cancelled(self) -> bool:
        """Whether `cancel` has worked."""

    @property
    def error(self) -> BaseException | None:
        """What was given to `fail`."""

    @property
    def fault(self) -> int:
        """Why the core itself has ended it, or NO_FAULT."""

    @property
    def finish_order(self) -> int:
        """A number that is higher for each request of the endpoint that finishes later."""

    @property
    def staging(self) -> Staging | None:
        """Its packed copies. The core calls `load` before each start. Python calls `store`."""

    # Messages. PROC_NULL gives a request that is done at once, with no peer and no source.

    @property
    def peer(self) -> int:
        """The number of the peer that it names, ANY_SOURCE or PROC_NULL."""

    @property
    def tag(self) -> int:
        """Its tag or ANY_TAG; for a collective, its sequence number."""

    @property
    def nbytes(self) -> int:
        """The size of its buffer or payload; -1 for a receive that has no buffer, or a probe."""

    @property
    def element(self) -> int:
        """The element type of its buffer, or of a collective's signature."""

    @property
    def rendezvous(self) -> bool:
        """Whether a send has made an RTS, and so needs its receive."""

    @property
    def starved(self) -> bool:
        """Whether it did so only for lack of credit."""

    @property
    def matched(self) -> tuple[int, int, int, int] | None:
        """The message that it has matched: peer number, tag, size as sent, and element type."""

    @property
    def scrambled(self) -> bool:
        """Whether an array arrived in another memory order than the one that it was put into."""

    @property
    def withheld(self) -> bool:
        """Whether `withhold` is in force."""

    def take_payload(self) -> Payload:
        """Return what a receive without a buffer has got, and let go of it."""

    def describe(self, status: Any) -> None:
        """Fill in a status, but for its error field.

        A matched receive or probe gives the sender's rank, the tag, and the size that was kept.
        A receive from PROC_NULL gives PROC_NULL. All else gives ANY_SOURCE, ANY_TAG and no size.
        """

    def withhold(self) -> bool:
        """Keep an unmatched receive from writing to its buffer. Return False if it is too late."""

    def restore(self) -> None:
        """Copy the message of a withheld receive that is done into its buffer, and end that."""

    def receive(self, spec: Any, into_buffer: bool) -> Request:
        """Start to receive the message that a probe has claimed, into `spec` or as a payload."""

    # Collectives

    @property
    def signature(self) -> tuple[int, int, int]:
        """The call, the total and the element type that the other ranks must agree with."""

    @property
    def thread(self) -> int:
        """The thread that made it if it blocks, and else 0."""

    @property
    def site(self) -> Trail:
        """The program's line. It is empty for a blocking call that synchronizes."""

    @property
    def halted(self) -> bool:
        """Whether it takes no more steps, and only waits to be failed."""

    @property
    def problem(self) -> tuple[int, int, int, int, int, int, int, int, int] | None:
        """Why the core has halted it.

        That is OTHER_SIGNATURE, MISFIT or OUT_OF_MEMORY; the number of the peer that sent the
        message, and of the one whose data it was; the message's call, total, element type and
        size; and the size and element type of the block that it was meant for.
        """

    @property
    def paused(self) -> bool:
        """Whether it waits for Python to take a COMBINE step for which there is no kernel."""

    @property
    def combine(self) -> Callable[[list[Payload]], Payload | memoryview] | None:
        """The plan's function for such steps."""

    def operands(self) -> list[Payload] | None:
        """Return copies of the blocks to combine, once for each pause; else None."""

    def resume(self, result: Payload | memoryview) -> None:
        """Store the result of that step, and go on. Do nothing if the call has failed."""

    def halt(self) -> bool:
        """Take no more steps. Return False if it was done or halted already."""

    def transfers(self) -> list[tuple[int, int, bool]]:
        """Return the kind and peer of each open transfer, and whether it is tied to the peer.

        A send is tied if it has made an RTS, and a receive if it has been matched.
        """

    # All kinds

    def start(self) -> None:
        """Start a persistent request that is not active. The owner's checks apply."""

    def cancel(self) -> None:
        """Cancel a receive that is unmatched, or ask for a rendezvous send to be cancelled."""

    def fail(self, error: BaseException) -> bool:
        """End it, unless it is done. Return whether it was ended.

        Its memory is never read or written again. A send that is under way goes on from a
        copy, and is retracted if it can be. A message that is arriving is lost. A collective
        drops the unexpected messages that have its number.
        """

    def listen(self, listener: object) -> bool:
        """Have an ON_DONE event made when it is done. Return False, and don't, if it is already.

        One that doesn't block and has a staging to store makes one anyway, with None.
        """

    def retire(self) -> None:
        """Make a request that is done inactive."""

    def release(self) -> None:
        """Say that a persistent request will not be started again."""


class Schedule(Protocol):
    """The steps of one rank in a collective, checked and ready to run. See `plan.py`."""

    def __init__(
        self,
        steps: Sequence[Step],
        scratch: Sequence[tuple[int, ...]],
        sources: int,
        targets: int,
        synchronizing: bool,
        rule: Rule | None,
    ) -> None:
        """Take the steps, what each scratch block is like, and the numbers of the other blocks."""


class Context(Protocol):
    """A communicator's id, members and sequence number, and the calls that are made on it.

    Ranks in point-to-point calls count within the remote group. Schedules address `members`.
    Tags go from 0 to 2**31 - 1. A call that returns a request, or blocks, ends by calling the
    endpoint's `dispatch` if an event is pending; `start_send` and `start_receive` don't.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        owner: Owner,
        context_id: int,
        members: Sequence[int],
        rank: int,
        remote: range,
    ) -> None:
        """Open a context under an even id. It is closed by `free`, or when it is dropped."""

    @property
    def owner(self) -> Any:
        """What it calls back."""

    @property
    def next_seq(self) -> int:
        """The number of the next collective."""

    #: While this is set, each collective is shown to the owner's `admit`. At first it is.
    troubled: bool

    def send(self, spec: Any, dest: Any, tag: Any, synchronous: bool, mode: int, /) -> Made:  # type: ignore[type-var]
        """Send a buffer. Return None if `mode` is BLOCKING, and else see `register`."""

    def send_payload(  # type: ignore[type-var]
        self, payload: Payload, dest: Any, tag: Any, synchronous: bool, mode: int, /
    ) -> Made:
        """Like `send`. A list of parts always makes an RTS."""

    def receive(self, spec: Any, source: Any, tag: Any, status: Any, mode: int, /) -> Made:  # type: ignore[type-var]
        """Receive into a buffer. For PROC_NULL, as in `send`, the spec is not looked at."""

    def receive_payload(self, source: Any, tag: Any, status: Any, mode: int, /) -> Made:  # type: ignore[type-var]
        """Like `receive`, with no buffer. If BLOCKING, return the payload: b"" for PROC_NULL."""

    def exchange(
        self, sendspec: Any, dest: Any, sendtag: Any, recvspec: Any, source: Any, recvtag: Any,
        status: Any, mode: int, /,
    ) -> tuple[Request, Request] | None:  # fmt: skip
        """Receive and send at once, with buffers that may overlap. Check all before either starts.

        Unless it is BLOCKING, return the receive and the send.
        """

    def probe(
        self, source: Any, tag: Any, status: Any, claim: bool, blocking: bool, /
    ) -> Request | bool:
        """Return whether a message fits; if it is to `claim` one, the probe in place of True.

        PROC_NULL gives True. A probe that doesn't block is a poll: see `Endpoint.poll`.
        """

    def start_send(
        self, data: Payload | memoryview, dest: int, tag: int, element: int, order: int, /
    ) -> Request:
        """Start a send of our own, with any 63-bit tag. The owner is not asked."""

    def start_receive(self, into: memoryview | None, source: int, tag: int, /) -> Request:
        """Start a receive of our own, likewise. What doesn't fit is dropped."""

    def collective(  # type: ignore[type-var]
        self, planner: Planner, sendbuf: Any, recvbuf: Any, op: Any, root: Any, mode: int, /
    ) -> Made:
        """Make a collective on buffers, BLOCKING or NONBLOCKING. Return as `send` does.

        The core may keep a plan's schedule, and bind later arguments by that schedule's rule
        instead of calling the planner.
        """

    def run_plan(self, plan: Plan, mode: int, /) -> Any:
        """Make a collective whose arguments are bound, in any mode. Return as `send` does."""

    def run_payloads(
        self, schedule: Schedule, call: int, total: int, sources: Sequence[Payload],
        combine: Callable[[list[Payload]], Payload] | None, /,
    ) -> list[Payload]:  # fmt: skip
        """Make a blocking collective whose targets are open, and return them; b"" if unused."""

    def requests(self) -> list[Request]:
        """Return the requests that are not done, oldest first."""

    def discard(self, seq: int = -1, /) -> None:
        """Drop the unexpected messages of one collective, or else all, and repay their credit.

        The sender of a STARVED one gets a FIN; any other RTS is left for its sender to retract.
        """

    def stop(self) -> None:
        """From now on, call the owner's `check_usable` before each message, which must raise."""

    def renew(self, context_id: int, next_seq: int = 0, /) -> None:
        """Drop every unexpected message, and go on under another id, troubled and not stopped."""

    def free(self) -> bool:
        """Close the context when it has no open or unreleased request. Return whether it is.

        If not, ON_RETIRED follows. Closing drops its messages, and those that arrive later.
        A request that is started after that opens it again.
        """


class Endpoint(Protocol):
    """One rank's links, queues and events. Peer 0 is the rank itself."""

    def __init__(self, dispatch: Callable[[], object], type_check: bool) -> None:
        """Take the function that handles pending events, and whether element types can clash."""

    #: While this is set, Python hears of each poll that finds nothing.
    watchful: bool
    #: While this is set, a compiled window calls its owner's `note_poll` for each flush, unlock
    #: and sync.
    sampling: bool

    @property
    def polls(self) -> int:
        """Goes up with each poll, and with each of those calls of a compiled window."""

    @property
    def window_news(self) -> int:
        """Goes up when a compiled window stores, or fetches more than a flag or another value."""

    @property
    def changes(self) -> int:
        """Goes up when a request finishes or pauses, with each event, and with `wake`."""

    @property
    def has_events(self) -> bool:
        """Whether `next_event` would return one."""

    def next_event(self) -> tuple[Any, ...] | None:
        """Return an event. Those about requests come first, and the others in order.

        ON_CONTROL, peer, body: nothing more is read from that peer until `resume`.
        ON_LINK_END, peer, errno or 0, text: all has been read, or the text says what was wrong
            with a frame. The link stays attached, but is not read again.
        ON_NO_LINK, peer: its output has become non-empty while it has no link.
        ON_STRAY, peer, context id, seq, call, total, element, whether it was an RTS: a message
            for a collective that has ended here, or whose context has. It has been dropped.
        ON_RETIRED, context id: see `Context.free`.
        ON_READY, descriptor, events: it is not polled again until `watch` is called again.
        ON_ALARM: the time of `set_alarm` has come.
        ON_NO_MEMORY: there was no memory for a frame or a loan, so the endpoint must be closed.
        ON_DONE, request, listener. ON_PAUSED, request: unless it is blocking.
        ON_HALTED, request: it has a `problem`.
        """

    # Peers and links. Python makes the sockets, and closes them after `detach`.

    def add_peer(self) -> int:
        """Return the number of a new peer."""

    def attach(
        self, peer: int, descriptor: int, rings: memoryview | None, side: int, pid: int
    ) -> None:
        """Start to use a non-blocking socket; with `rings`, only for wake-ups and its end."""

    def detach(self, peer: int) -> None:
        """Stop using a peer's link. A message that was arriving is never completed."""

    def mark_failed(self, peer: int) -> None:
        """From now on, call the owner's `check_usable` before each send to this peer."""

    def drop_output(self, peer: int, finish_eager: bool) -> None:
        """Forget what is yet to be written. The sends stay open, unless they are to finish."""

    def send_control(self, peer: int, body: bytes, counted: bool) -> None:
        """Put a CONTROL frame on the stream to another peer."""

    def resume(self, peer: int) -> None:
        """Go on reading after a CONTROL frame."""

    def read(self, peer: int) -> bool:
        """Handle some of what has arrived from a peer. Return whether there was anything."""

    def peer_state(self, peer: int) -> tuple[int, int, bool, bool, bool]:
        """Return the frames sent and received, and three facts.

        Those are whether output is waiting, whether a send that has not failed is open, and
        whether a payload that was asked for, or has begun, has yet to arrive. A frame is sent when
        it is queued, and received when its last byte is. CONTROL frames count only if COUNTED.
        """

    def unexpected(self, context_id: int, limit: int) -> list[tuple[int, int]]:
        """Return the peer and tag of the oldest unexpected messages of a context."""

    def recent_collectives(self) -> list[tuple[int, int, int, int, int, Trail]]:
        """Return the latest 64 that have a `site`: context id, seq, signature and site."""

    # Progress

    def watch(self, descriptor: int, events: int) -> None:
        """Make one ON_READY event when a descriptor is ready for `select.POLLIN` or `POLLOUT`."""

    def unwatch(self, descriptor: int) -> None:
        """Stop that, and drop such an event if it is pending."""

    def set_alarm(self, seconds: float) -> None:
        """Make one ON_ALARM event after this time, which may be inf, in place of an earlier one."""

    def progress(self) -> bool:
        """Do what can be done without waiting, on every descriptor. Return whether any was."""

    def poll(self) -> None:
        """Make progress for a program that polls, and so lend credit.

        The processor is only given away after many polls with no work between them.
        """

    def wait(self, changes: int, seconds: float, spin: bool) -> None:
        """Make progress, and lend credit, until `changes` is another or an event is pending.

        It also returns after `seconds`, and for a signal. It sleeps, after a `spin` if asked.
        """

    def wake(self) -> None:
        """Add one to `changes`, and so end every `wait`."""

    def stand_by(self) -> bool:
        """Make progress whenever the program makes no calls, and now and then while it does.

        Return True when an event may be pending, and False when the endpoint is closed.
        """

    def close(self) -> None:
        """Detach every link, end every request with CLOSED, drop the events, and end all waits.

        It is safe in a forked child, where it disturbs neither the parent nor the peers.
        """


class WindowCalls(Protocol):
    """A window's frequent calls. `_rma/` makes them all, and the compiled core the usual ones.

    An access returns what to wait for, or None if it is done with the caller's buffers.
    """

    def put(self, origin: Any, rank: Any, target: Any, /) -> Any: ...
    def get(self, origin: Any, rank: Any, target: Any, /) -> Any: ...
    def accumulate(self, origin: Any, rank: Any, target: Any, op: Any, /) -> Any: ...
    def get_accumulate(
        self, origin: Any, result: Any, rank: Any, target: Any, op: Any, /
    ) -> Any: ...
    def fetch_and_op(self, origin: Any, result: Any, rank: Any, disp: Any, op: Any, /) -> Any: ...
    def compare_and_swap(
        self, origin: Any, compare: Any, result: Any, rank: Any, disp: Any, /
    ) -> Any: ...
    def fence(self, assertion: Any, /) -> None: ...
    def expose(self, members: tuple[Any, ...], assertion: Any, /) -> None: ...
    def start(self, members: tuple[Any, ...], assertion: Any, /) -> None: ...
    def complete(self) -> None: ...
    def end_exposure(self, blocking: bool, /) -> bool: ...
    def lock(self, rank: Any, lock_type: Any, assertion: Any, /) -> None: ...
    def unlock(self, rank: Any, /) -> None: ...
    def lock_all(self, assertion: Any, /) -> None: ...
    def unlock_all(self) -> None: ...
    def flush(self, rank: Any, remotely: bool, /) -> None: ...
    def flush_all(self, remotely: bool, /) -> None: ...
    def sync(self) -> None: ...


class Module(Protocol):
    """The functions of an implementation. A *handle* is an instance of the request class."""

    #: Whether `attach` takes rings.
    HAS_RINGS: bool
    #: Whether it copies items with gaps by itself. If not, they always have a staging.
    HAS_TYPE_MAPS: bool

    @property
    def Endpoint(self) -> type[Endpoint]:
        """The class."""

    @property
    def Context(self) -> type[Context]:
        """The class."""

    @property
    def Schedule(self) -> type[Schedule]:
        """The class."""

    def register(self, role: str, value: Any, /) -> None:
        """Tell the core of something that lies in a layer above it.

        "request", "persistent": the classes of the handles that NONBLOCKING and PERSISTENT
            calls return. Each is made without its constructor, with the request in `_state`.
        "status": the class whose `_fields` are C ints: the low 31 bits of the size, its other bits
            above the cancelled flag, and then F_SOURCE, F_TAG and F_ERROR.
        "operations": the `_state` of each predefined op, in the order of their codes.
        "observer": None, or a function that is called with each request of the program and
            False when it has been started, and with it and True when a blocking call or
            `finish` has ended it well.
        "call": None, or a function that is called as the program begins a message or a collective.
            It returns the seconds for which it is not to hear of more calls of that kind.
        "trail": None, or a function that returns a request's `site`, in place of the few frames
            that are cheap to record.
        """

    def dump(self, obj: Any, /) -> Payload:
        """Return what `pickling.dump` does."""

    def load(self, payload: Payload | memoryview, /) -> Any:
        """Return what `pickling.load` does."""

    def finish(self, handle: Any, status: Any, blocking: bool, /) -> Payload | bool | None:
        """Poll, or wait briefly, for a handle's request, and retire it if it is regular.

        Then fill in the status, make the handle null unless it is persistent, and return its
        payload, or True if it has none. Return False if a poll finds it open and the endpoint
        is not watchful. In every other case return None: that leaves it to Python.
        """

    def finish_all(self, handles: Any, statuses: Any, blocking: bool, /) -> bool | None:
        """Like `finish` for a list or tuple, but only if all are regular and none has a payload.

        Null and inactive handles are passed over. `statuses` is None or a list of at least as
        many, whose error fields are cleared; those of the handles passed over are emptied.
        """

    def find_done(self, handles: Any, blocking: bool, /) -> list[int] | None:
        """Return the places of the active requests that are done, after a poll or a brief wait.

        Return None where `finish` would for an open request, and if none is active.
        """

    def start_all(self, handles: Any, /) -> bool:
        """Start a list of persistent requests of the core, if all are that and none is active."""

    def set_handler(self, number: int, handler: Any, /) -> Any:
        """Do `signal.signal`; if possible, without touching the handler that the kernel calls."""

    def map_file(self, memory: memoryview, descriptor: int, /) -> None:
        """Put a file's pages in place of an anonymous `mmap`'s, and keep no descriptor open."""

    def set_ptracer(self, pid: int, /) -> bool:
        """Let a process and its descendants read our memory. Return whether Yama took note."""
