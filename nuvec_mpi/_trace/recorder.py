"""`--trace`, on a rank: wraps the API so that every call is recorded."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from itertools import count
from time import monotonic_ns
from types import FrameType, FunctionType
from typing import Any

from .._api.handle import Handle
from .._base.stacks import Stack, stack_at, steps_of
from .._bootstrap import supervisor
from .._data.sentinels import is_in_place
from .._data.specs import single
from .._engine import sites
from .._runtime.placement import discover
from .call_notes import CallNotes, TracedThread
from .engine_hooks import context_of, open_requests, watch_lower_layers
from .pipe_setup import clock_offset, open_pipe
from .records import BEGIN, END, END_TAKING_PART, END_WAITING, RECORD, site_records, site_text

#: The parameters that hold a call's data. The first that is given tells its size.
_BUFFERS = ("sendbuf", "buf", "origin", "recvbuf")
#: These pickle an object for each rank. In the others, a second pickle is our own doing.
_SEVERAL_OBJECTS = ("scatter", "alltoall", "neighbor_alltoall")
#: The classes whose lower-case methods communicate. Elsewhere those are Python conveniences.
_FOR_OBJECTS = ("Comm", "Request", "Message")
#: How many stacks are remembered. A recursive program can have any number.
_TRAILS = 4096


class _Recorder:
    def __init__(self, pipe: int, offset: int) -> None:
        self.thread = TracedThread()
        self._pipe: int | None = pipe
        self._offset = offset
        self._sites: dict[bytes, int] = {}
        #: The site of each recent stack, and its steps, which keep the ids in the key valid.
        self._trails: dict[tuple[object, ...], tuple[int, object]] = {}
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
        steps = steps_of(frame)
        key = name, *[(id(code), offset) for code, offset in steps]  # a code's hash is slow
        if (known := self._trails.get(key)) is None:
            if len(self._trails) >= _TRAILS:
                self._trails.clear()
            known = self._trails[key] = self._number(name, stack_at(steps)), steps
        return known[0]

    def _number(self, name: str, stack: Stack) -> int:
        text = site_text(name, stack)
        if (number := self._sites.get(text)) is None:
            number = next(self._site_numbers)
            for record in site_records(number, text):
                self._write(record)
            self._sites[text] = number
        return number

    def wrap(self, function: FunctionType) -> Callable[..., Any]:
        """Return `function`, recorded whenever the program itself calls it."""
        name, thread = function.__name__, self.thread
        code = getattr(
            function, "__wrapped__", function
        ).__code__  # the checker may have wrapped it
        write, pack, offset = self._write, RECORD.pack, self._offset
        parameters = code.co_varnames[: code.co_argcount]
        buffers = [(parameters.index(each), each) for each in _BUFFERS if each in parameters]
        if name == "Recv" or name.islower():
            buffers = []  # what counts is what arrives
        waits = name.lower().startswith("wait")

        # Error reports take a call's name from its frames, and skip those named like this.
        @wraps(function)
        def _traced(*args: Any, **kwargs: Any) -> Any:
            frame = sys._getframe().f_back
            if thread.notes is not None or frame is None or sites.is_ours(frame):
                return function(*args, **kwargs)
            site = self._site(name, _outside_mpi4py(frame))
            size = _declared_size(buffers, args, kwargs) if buffers else 0
            state = context_of(args[0]) if args else None
            before = (state.id, state.next_seq) if state else (0, 0)
            write(pack(BEGIN, thread.number, site, -1, monotonic_ns() + offset, size, 0, 0, 0))
            notes = thread.notes = CallNotes()
            if waits and args:
                notes.open = open_requests(_awaited_handles(args, kwargs))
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


def _awaited_handles(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Return the request of a `Wait`, or the requests of a class method such as `Waitall`."""
    if not isinstance(args[0], type):
        return args[0]
    return args[1] if len(args) > 1 else kwargs.get("requests")


def _outside_mpi4py(frame: FrameType) -> FrameType:
    """Return the frame that called `mpi4py.util`, if that is what makes this call."""
    while str(frame.f_globals.get("__name__")).startswith("mpi4py.util.") and frame.f_back:
        frame = frame.f_back
    return frame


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


def start(namespace: dict[str, Any]) -> None:
    """Record the calls to what `namespace` holds, if this process is a rank of our launcher."""
    place, contact = discover(), os.environ.get(supervisor.VARIABLE)
    if place.launcher != "nuvec-mpirun" or not contact:
        return
    try:
        connection = supervisor.Supervisor(contact, place.rank, "trace")
        try:
            offset = clock_offset(connection)
            recorder = _Recorder(open_pipe(connection), offset)
        finally:
            connection.close()
    except OSError as error:
        print(f"nuvec-mpi: rank {place.rank} is not traced: {error}", file=sys.stderr)
        return
    watch_lower_layers(recorder.thread)
    _wrap_api(namespace, recorder)
