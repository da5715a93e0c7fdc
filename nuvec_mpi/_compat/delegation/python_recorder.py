"""What stands in for the compiled recorder: it notes the calls of mpi4py's blocking methods.

It sees no call from compiled code and no request, and knows a communicator only by its members.
So its counts may be wrong. The watchers use them for notices and to name a late rank, never
to end a job.
"""

from __future__ import annotations

import _thread
import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from types import ModuleType
from typing import Any

from ..._base.deadline import block_timeout
from ..._base.stacks import line_at, steps_of
from ..._engine.signature import encode
from ..._trace.records import BEGIN, END, END_TAKING_PART, RECORD
from . import record
from .functions import FUNCTIONS, KINDS

#: For each method that waits for one message: the transfer's kind, and the places of peer and tag.
_MESSAGES = {
    **dict.fromkeys(("Send", "Ssend", "send", "ssend"), (record.SENDING_SYNCHRONOUSLY, 2, 3)),
    **dict.fromkeys(("Recv", "recv"), (record.RECEIVING, 2, 3)),
    **dict.fromkeys(("Probe", "Mprobe", "probe", "mprobe"), (record.RECEIVING, 1, 2)),
}
_COLLECTIVES = {name.lower().removeprefix("comm_"): kind for kind, name in enumerate(KINDS)}
#: Any number beyond the library's functions says that a thread waits, without naming one.
_SOME_CALL = len(FUNCTIONS) + 1
_DEEPEST = 16


class PythonRecorder:
    """It has the methods of the compiled `Recorder`."""

    def __init__(self, mpi: ModuleType) -> None:
        self._mpi = mpi
        self._record: record.Record | None = None
        self._trace = -1
        self._threads: dict[int, tuple[int, record.ThreadRecord]] = {}
        #: The nodes of `Record.sites`; and the site of each stack, with steps that keep its ids.
        self._nodes: dict[tuple[int, int, str], int] = {}
        self._sites: dict[object, tuple[int, object]] = {}
        self._text_used = 0
        self._slots: dict[int, int] = {}
        self._lock = _thread.RLock()

    def start(self, memory: tuple[int, int], sockets: tuple[int, int], *rest: Any) -> bool:
        """Begin to record."""
        self._slot_key = self._mpi.Comm.Create_keyval(nopython=True)
        self._record = calls = record.Record.from_address(memory[0])
        self._trace, calls.watched = sockets[1], True
        self._slot_of(calls, self._mpi.COMM_WORLD)
        os.register_at_fork(after_in_child=lambda: self._forget(sockets))
        _thread.start_new_thread(self._respond, (calls, sockets[0]))
        return True

    def _forget(self, descriptors: Sequence[int]) -> None:
        if self._record is not None:
            self._record = None
            self._threads.clear()
            for each in {*descriptors} - {-1}:
                os.close(each)

    def _respond(self, calls: record.Record, watcher: int) -> None:
        with suppress(OSError):
            while request := os.read(watcher, 1):
                if request in (record.ABORT, record.EXIT):
                    from ..._runtime.launchers import pmi  # here, to keep start-up short

                    pmi.abort_for_library(calls.exit_code)
                    os._exit(calls.exit_code)
        calls.watched = False

    def wrap(
        self,
        name: str,
        method: Callable[..., Any],
        timed: Callable[..., Any],
        seconds: float,
        on_error: Callable[[str, type[BaseException]], None] | None,
        reduction: object,
    ) -> Callable[..., Any]:
        """Return a recorded method of mpi4py."""

        def recorded(*args: Any, **kwargs: Any) -> Any:
            try:
                self._enter(name, block_timeout() or seconds, args, kwargs)
                return timed(*args, **kwargs)
            except Exception as error:
                if on_error is not None:
                    on_error(name, type(error))
                raise
            finally:
                self._leave()

        return recorded

    def _enter(
        self, method: str, limit: float, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        if (calls := self._record) is None:
            return
        with self._lock:
            place, thread = self._threads.get(_thread.get_ident()) or self._claim(calls)
            thread.number += 1
            thread.site, thread.limit = self._site(calls, method), limit
            thread.method += 1
            thread.count = 0
            with suppress(TypeError, OverflowError, self._mpi.Exception):  # the call will say why
                if args and isinstance(args[0], self._mpi.Intracomm) and args[0]:
                    self._note_wait(calls, thread, method, args, kwargs)
            thread.call = _SOME_CALL
            if self._trace >= 0 and thread.method == 1:
                self._write_trace(calls, place, thread, BEGIN)

    def _note_wait(
        self,
        calls: record.Record,
        thread: record.ThreadRecord,
        method: str,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> None:
        mpi, slot = self._mpi, self._slot_of(calls, args[0])
        if slot < 0:
            return
        if kind := _COLLECTIVES.get(method.lower()):
            context = calls.contexts[slot]
            fields = record.COLLECTING, calls.ids[slot], encode(kind), context.seq, 1
            context.seq += 1
        elif method in _MESSAGES:
            kind, *places = _MESSAGES[method]
            receives = kind == record.RECEIVING
            names = ("source" if receives else "dest", mpi.ANY_SOURCE), ("tag", mpi.ANY_TAG)
            peer, tag = (
                args[at] if at < len(args) else kwargs.get(name, default if receives else 0)
                for at, (name, default) in zip(places, names, strict=True)
            )
            peer = record.ANY if peer == mpi.ANY_SOURCE else peer
            fields = kind, calls.ids[slot], peer, record.ANY if tag == mpi.ANY_TAG else tag, 0
        else:
            return
        thread.awaited[0], thread.count = record.TransferRecord(*fields), 1

    def _leave(self) -> None:
        place, thread = self._threads.get(_thread.get_ident(), (0, None))
        if (calls := self._record) is not None and thread is not None and thread.method:
            thread.method -= 1
            thread.call = 0
            calls.finished += 1
            if self._trace >= 0 and not thread.method:
                self._write_trace(calls, place, thread, END)

    def consult(self, seconds: float, /) -> bool:
        """There is nothing to compare."""
        return True

    def _write_trace(
        self, calls: record.Record, place: int, thread: record.ThreadRecord, kind: int
    ) -> None:
        wait = thread.awaited[0] if thread.count else record.TransferRecord(peer=-1)
        peer, seq, members = wait.peer, 0, 0
        if wait.kind == record.COLLECTING:
            peer, seq, members = (
                -1,
                wait.tag % 2**32,
                calls.contexts[self._slots[wait.context]].size,
            )
            kind = END_TAKING_PART if kind == END else kind
        fields = kind, place, thread.site, peer, time.time_ns(), 0, wait.context, seq, members
        with suppress(OSError):
            os.write(self._trace if calls.watched else -1, RECORD.pack(*fields))

    def _claim(self, calls: record.Record) -> tuple[int, record.ThreadRecord]:
        at, thread = len(self._threads), record.ThreadRecord()
        if at < record.THREADS:
            calls.tids[at], thread = _thread.get_native_id(), calls.threads[at]
        self._threads[_thread.get_ident()] = at, thread
        return at, thread

    def _slot_of(self, calls: record.Record, comm: Any) -> int:
        """Return a communicator's place in `Record.contexts`, or -1. An attribute remembers it."""
        if known := comm.Get_attr(self._slot_key):
            return int(known) - 2
        world = self._mpi.COMM_WORLD
        group, everybody = comm.Get_group(), world.Get_group()
        ranks = group.Translate_ranks(None, everybody)
        group.Free()
        everybody.Free()
        id_, slot = hash((comm == world, *ranks)) % 2**62 | 1, -1
        if min(ranks) >= 0 and (id_ in self._slots or len(self._slots) < record.CONTEXTS):
            slot = self._slots.setdefault(id_, len(self._slots))
            context = calls.contexts[slot]
            context.size, context.rank = len(ranks), comm.Get_rank()
            context.name, calls.ids[slot] = b"COMM_WORLD" * (comm == world), id_
        comm.Set_attr(self._slot_key, slot + 2)
        return slot

    def _site(self, calls: record.Record, method: str) -> int:
        steps = steps_of(sys._getframe())[:_DEEPEST]
        key = method, *[(id(code), offset) for code, offset in steps]  # a code's hash is slow
        if key in self._sites:
            return self._sites[key][0]
        site = self._node(calls, 0, 0, method)
        for code, offset in steps if site else ():
            text = f"{code.co_name}\n{code.co_filename}"
            if not (outer := self._node(calls, site, line_at(code, offset), text)):
                break
            site = outer
        if len(self._sites) < record.SITES:
            self._sites[key] = site, steps
        return site

    def _node(self, calls: record.Record, parent: int, line: int, text: str) -> int:
        """Return the site that is one step further out than `parent`, or 0 if there is no room."""
        if (parent, line, text) not in self._nodes:
            data, site = text.encode(errors="backslashreplace") + b"\0", len(self._nodes) + 1
            if site >= record.SITES or self._text_used + len(data) > record.Record.site_text.size:
                return 0
            start = record.Record.site_text.offset + self._text_used
            memoryview(calls).cast("B")[start : start + len(data)] = data
            calls.sites[site] = record.SiteRecord(parent, line, self._text_used)
            self._text_used += len(data)
            self._nodes[parent, line, text] = site
        return self._nodes[parent, line, text]
