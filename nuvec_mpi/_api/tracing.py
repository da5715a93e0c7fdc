"""`--trace`, on a rank: wraps the API so that every call is recorded.

Without the flag this module is not even imported.
"""

from __future__ import annotations

import fcntl
import os
import select
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import wraps
from itertools import count
from time import monotonic_ns
from types import FrameType, FunctionType
from typing import Any

from .._base.deadline import Deadline
from .._bootstrap import supervisor
from .._bootstrap.trace_records import BEGIN, END, END_TAKING_PART, END_WAITING, RECORD, SITE, TEXT
from .._collectives import objects
from .._collectives.driver import Plan
from .._data import pickling
from .._data.sentinels import is_in_place
from .._data.specs import single
from .._engine import expecting, sites
from .._engine.agreement import Agreement
from .._engine.call import Call
from .._engine.context import Context
from .._engine.engine import Engine
from .._protocol.operations import Operation, Receive
from .._protocol.peer import Peer
from .._rma.locks import Claim
from .._runtime.placement import discover
from .._runtime.world import PROCESS
from . import messaging
from .handle import Handle

_ROUND_TRIPS = 8
#: Seconds for the launcher to answer. Without it, the rank runs untraced.
_PATIENCE = 30.0
_PIPE_BYTES = 1 << 20
#: The parameters that hold a call's data. The first that is given tells its size.
_BUFFERS = ("sendbuf", "buf", "origin", "recvbuf")
#: These pickle an object for each rank. In the others, a second pickle is our own doing.
_SEVERAL_OBJECTS = ("scatter", "alltoall", "neighbor_alltoall")
#: The classes whose lower-case methods communicate. Elsewhere those are Python conveniences.
_FOR_OBJECTS = ("Comm", "Request", "Message")


class _Notes:
    """What the lower layers have seen of the call that a thread is making."""

    __slots__ = ("awaited", "begun", "collective", "pickled", "received")

    def __init__(self) -> None:
        self.pickled: list[int] = []
        self.received = 0
        self.awaited = -1
        #: The collective that it has waited for, and one that it has begun on another context
        #: than its handle's. Each is a context's id, a sequence number and a size.
        self.collective: tuple[int, int, int] | None = None
        self.begun: tuple[int, int, int] | None = None


class _Thread(threading.local):
    _numbers = count()
    notes: _Notes | None = None

    def __init__(self) -> None:
        self.number = next(self._numbers)


class _Recorder:
    def __init__(self, pipe: int, offset: int) -> None:
        self.thread = _Thread()
        self._pipe: int | None = pipe
        self._offset = offset
        self._sites: dict[tuple[str, str, int], int] = {}
        self._site_numbers = count()
        os.register_at_fork(after_in_child=self._stop)

    def _stop(self) -> None:
        pipe, self._pipe = self._pipe, None
        if pipe is not None:
            os.close(pipe)

    def _write(self, record: bytes) -> None:
        if self._pipe is not None:
            try:
                os.write(self._pipe, record)
            except OSError:
                self._pipe = None

    def _site(self, name: str, frame: FrameType) -> int:
        key = name, frame.f_code.co_filename, frame.f_lineno
        number = self._sites.get(key)
        if number is None:
            number = next(self._site_numbers)
            text = f"{name} {sites.place(frame)}".encode(errors="backslashreplace")
            for start in range(0, len(text), 40):
                self._write(TEXT.pack(SITE, number, text[start : start + 40]))
            self._sites[key] = number
        return number

    def wrap(self, function: FunctionType) -> Callable[..., Any]:
        """Return `function`, recorded whenever the program itself calls it."""
        name, code, thread = function.__name__, function.__code__, self.thread
        write, pack, offset = self._write, RECORD.pack, self._offset
        parameters = code.co_varnames[: code.co_argcount]
        buffers = [(parameters.index(each), each) for each in _BUFFERS if each in parameters]
        if name == "Recv" or name.islower():
            buffers = []  # what counts is what arrives

        # Error reports take a call's name from its frames, and skip those named like this.
        @wraps(function)
        def _traced(*args: Any, **kwargs: Any) -> Any:
            frame = sys._getframe().f_back
            if thread.notes is not None or frame is None or sites.is_ours(frame):
                return function(*args, **kwargs)
            site = self._site(name, _outside_mpi4py(frame))
            size = _declared_size(buffers, args, kwargs) if buffers else 0
            state = _context_of(args[0]) if args else None
            before = (state.id, state.next_seq) if state else (0, 0)
            write(pack(BEGIN, thread.number, site, -1, monotonic_ns() + offset, size, 0, 0, 0))
            notes = thread.notes = _Notes()
            try:
                return function(*args, **kwargs)
            finally:
                now, thread.notes = monotonic_ns() + offset, None
                kind, collective = END, (0, 0, 0)
                if state and state.next_seq > before[1]:
                    kind, collective = END_TAKING_PART, (*before, len(state.members))
                elif notes.begun:
                    kind, collective = END_TAKING_PART, notes.begun
                elif notes.collective:
                    kind, collective = END_WAITING, notes.collective
                sent = sum(notes.pickled if name in _SEVERAL_OBJECTS else notes.pickled[:1])
                size = sent or size or notes.received
                context, seq, members = collective
                awaited, seq = notes.awaited, seq & 0xFFFFFFFF
                write(pack(kind, thread.number, site, awaited, now, size, context, seq, members))

        return _traced


def _outside_mpi4py(frame: FrameType) -> FrameType:
    """Return the frame that called `mpi4py.util`, if that is what makes this call."""
    while str(frame.f_globals.get("__name__")).startswith("mpi4py.util.") and frame.f_back:
        frame = frame.f_back
    return frame


def _context_of(handle: object) -> Context | None:
    """Return where the collectives of a communicator, a window or a file take place."""
    state = getattr(handle, "_state", None)
    state = getattr(state, "window", None) or getattr(state, "opened", state)
    return state if isinstance(state, Context) else None


def _declared_size(
    buffers: list[tuple[int, str]], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> int:
    for place, name in buffers:
        spec: Any = args[place] if place < len(args) else kwargs.get(name)
        with suppress(Exception):  # the call itself will say what is wrong
            if not is_in_place(spec):
                try:
                    return single(spec, False).nbytes
                except Exception:  # it has a count for each rank
                    return single(spec[0], False).nbytes
    return 0


def _payload_size(payload: Any) -> int:
    return sum(map(len, payload)) if isinstance(payload, list) else len(payload)


def _last_awaited(leaves: Iterable[Operation], notes: _Notes) -> None:
    last = max(leaves, key=lambda leaf: getattr(leaf, "finished_at", 0), default=None)
    if isinstance(last, Call):
        notes.collective = last.context.id, last.seq, len(last.context.members)
    elif isinstance(last, Agreement):
        notes.collective = _key_of(last)
    elif isinstance(last, Claim):  # its peer only keeps the queue
        notes.awaited = _rank_of(last.holders[0] if last.holders else None)
    else:
        notes.awaited = _rank_of(getattr(last, "source", None) or getattr(last, "peer", None))


def _key_of(agreement: Agreement) -> tuple[int, int, int]:
    context = agreement._context
    return context.collective_id, agreement.number, len(context.members)  # apart from its calls


def _rank_of(peer: Peer | None) -> int:
    world = PROCESS.world
    return peer.card.rank if peer and world and peer.card.job == world.me.card.job else -1


def _watch_lower_layers(thread: _Thread) -> None:
    """Have the sizes of messages, and the ranks that waits were for, noted."""
    dump, load, judge, finish = pickling.dump, pickling.load, messaging.judge, Operation.finish
    receive_now, share = expecting.receive_now, objects.share
    start, agree = Plan.start, Agreement.__init__

    def note_next(context: Context) -> None:
        if thread.notes is not None:
            thread.notes.begun = context.id, context.next_seq, len(context.members)

    def _share(context: Context, *args: Any) -> Any:
        if thread.notes is not None and not thread.notes.begun:  # ranks meet in the first
            note_next(context)
        return share(context, *args)

    def _start(plan: Plan, context: Context | None = None) -> Any:
        note_next(context or plan.context)
        return start(plan, context)

    def _agree(agreement: Agreement, context: Context, flag: int) -> None:
        agree(agreement, context, flag)
        if thread.notes is not None:
            thread.notes.begun = _key_of(agreement)

    def _dump(obj: Any) -> Any:
        payload = dump(obj)
        if thread.notes is not None:
            thread.notes.pickled.append(_payload_size(payload))
        return payload

    def _load(payload: Any) -> Any:
        if thread.notes is not None:
            thread.notes.received += _payload_size(payload)
        return load(payload)

    def _judge(state: Any, receive: Receive, region: Any) -> None:
        if thread.notes is not None:
            thread.notes.received += receive.nbytes
        judge(state, receive, region)

    def _receive_now(context: Context, peer: Peer, tag: int, region: Any) -> Any:
        message = receive_now(context, peer, tag, region)
        if message and thread.notes is not None:
            thread.notes.awaited = _rank_of(peer)
            thread.notes.received += len(message[1]) if region else 0  # `load` counts an object
        return message

    def _finish(operation: Any) -> None:
        operation.finished_at = monotonic_ns()
        finish(operation)

    def watched(wait: Callable[..., None]) -> Callable[..., None]:
        def _wait(engine: Engine, operation: Operation, *args: Any) -> None:
            with engine.lock:
                leaves = list(operation.leaves())
            try:
                wait(engine, operation, *args)
            finally:
                if leaves and thread.notes is not None:
                    _last_awaited(leaves, thread.notes)

        return _wait

    replacements = {
        id(dump): _dump,
        id(load): _load,
        id(judge): _judge,
        id(receive_now): _receive_now,
        id(share): _share,
    }
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("nuvec_mpi._"):  # each has imported them by name
            for name, value in list(vars(module).items()):
                if id(value) in replacements:
                    setattr(module, name, replacements[id(value)])
    Operation.finish = _finish  # type: ignore[assignment]
    Plan.start, Agreement.__init__ = _start, _agree  # type: ignore[method-assign,assignment]
    for name in ("wait", "complete"):
        setattr(Engine, name, watched(getattr(Engine, name)))


def _wrap_api(namespace: dict[str, Any], recorder: _Recorder) -> None:
    for_objects = tuple(namespace[name] for name in _FOR_OBJECTS)
    owners: dict[type, bool] = {}
    for name, value in list(namespace.items()):
        if isinstance(value, FunctionType) and name[0].isupper():
            namespace[name] = recorder.wrap(value)
        elif isinstance(value, type) and issubclass(value, Handle):
            for base in value.__mro__:
                if issubclass(base, Handle) and base is not Handle:
                    owners[base] = issubclass(value, for_objects)
    for owner, lower_case in owners.items():
        for name, member in list(vars(owner).items()):
            if name[0].isupper() or (lower_case and name[0] != "_"):
                if isinstance(member, FunctionType):
                    setattr(owner, name, recorder.wrap(member))
                elif isinstance(member, (classmethod, staticmethod)):
                    setattr(owner, name, type(member)(recorder.wrap(member.__func__)))  # type: ignore[arg-type]


def _ask(line: supervisor.Supervisor, question: supervisor.Message) -> supervisor.Message:
    line.send(question)
    poller, deadline = select.poll(), Deadline(_PATIENCE)
    poller.register(line, select.POLLIN)
    while not (answers := line.receive()):
        if answers is None or deadline.expired():
            raise ConnectionError("the launcher does not answer")
        poller.poll(1000 * deadline.nap())
    return answers[0]


def _clock_offset(line: supervisor.Supervisor) -> int:
    """Return what to add to our clock to get the launcher's, going by the quickest round trip."""
    trips = []
    for _ in range(_ROUND_TRIPS):
        asked = monotonic_ns()
        answer = _ask(line, {"event": "clock"})
        if answer["shared"]:
            return 0
        answered = monotonic_ns()
        trips.append((answered - asked, answer["now"] - (asked + answered) // 2))
    return int(min(trips)[1])


def _open_pipe(line: supervisor.Supervisor) -> int:
    """Return a pipe to this host's agent, which removes its name."""
    path = os.path.join(tempfile.gettempdir(), f"nuvec-mpi-trace-{os.urandom(8).hex()}")
    os.mkfifo(path, 0o600)
    # Until the agent has its end open, we need a reader in order to open ours.
    reader = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        pipe = os.open(path, os.O_WRONLY)
        with suppress(OSError, AttributeError):
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        _ask(line, {"event": "pipe", "path": path})
    finally:
        os.close(reader)
        with suppress(FileNotFoundError):
            os.unlink(path)
    return pipe


def start(namespace: dict[str, Any]) -> None:
    """Record the calls to what `namespace` holds, if this process is a rank of our launcher."""
    place, contact = discover(), os.environ.get(supervisor.VARIABLE)
    if place.launcher != "nuvec-mpirun" or not contact:
        return
    try:
        line = supervisor.Supervisor(contact, place.rank, "trace")
        try:
            offset = _clock_offset(line)
            recorder = _Recorder(_open_pipe(line), offset)
        finally:
            line.close()
    except OSError as error:
        print(f"nuvec-mpi: rank {place.rank} is not traced: {error}", file=sys.stderr)
        return
    _watch_lower_layers(recorder.thread)
    _wrap_api(namespace, recorder)
