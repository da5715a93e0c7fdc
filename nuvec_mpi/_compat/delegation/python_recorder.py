"""What stands in for the compiled recorder: it notes which threads are in mpi4py's methods.

It sees no call from compiled code, so counts of collectives or messages could be wrong. It keeps
none, and the watchers then claim no mismatch and no deadlock.
"""

from __future__ import annotations

import _thread
import os
from contextlib import suppress
from typing import Any

from . import record


class PythonRecorder:
    """It has the methods of the compiled `Recorder`."""

    def __init__(self) -> None:
        self._record: record.Record | None = None
        self._threads: dict[int, record.ThreadRecord] = {}
        self._sites: dict[str, int] = {}
        self._lock = _thread.RLock()

    def start(self, memory: tuple[int, int], sockets: tuple[int, int], *rest: Any) -> bool:
        """Begin to record."""
        self._record = calls = record.Record.from_address(memory[0])
        calls.watched = True
        os.register_at_fork(after_in_child=lambda: self._forget(sockets[0]))
        _thread.start_new_thread(self._respond, (calls, sockets[0]))
        return True

    def _forget(self, watcher: int) -> None:
        if self._record is not None:
            self._record = None
            self._threads.clear()
            os.close(watcher)

    def _respond(self, calls: record.Record, watcher: int) -> None:
        with suppress(OSError):
            while request := os.read(watcher, 1):
                if request in (record.ABORT, record.EXIT):
                    from ..._runtime.launchers import pmi  # here, to keep start-up short

                    pmi.abort_for_library(calls.exit_code)
                    os._exit(calls.exit_code)
        calls.watched = False

    def enter(self, method: str, limit: float, comm: int = 0, call: int = 0, /) -> None:
        """Note that a method of mpi4py begins."""
        if (calls := self._record) is not None:
            thread = self._threads.get(_thread.get_ident()) or self._claim(calls)
            thread.number += 1
            thread.site, thread.limit = self._sites.get(method) or self._name(calls, method), limit
            thread.method += 1

    def leave(self) -> None:
        """Note that the method has ended."""
        if (thread := self._threads.get(_thread.get_ident())) and thread.method:
            thread.method -= 1

    def distrust(self, comm: int, /) -> None:
        """There is no count to distrust."""

    def consult(self, seconds: float, /) -> bool:
        """There is nothing to compare."""
        return True

    def _claim(self, calls: record.Record) -> record.ThreadRecord:
        with self._lock:
            at, thread = len(self._threads), record.ThreadRecord()
            if at < record.THREADS:
                calls.tids[at], thread = _thread.get_native_id(), calls.threads[at]
            self._threads[_thread.get_ident()] = thread
            return thread

    def _name(self, calls: record.Record, method: str) -> int:
        with self._lock:
            site = self._sites.setdefault(method, len(self._sites) + 1)
            calls.sites[site].text = start = site * record.NAME
            text = memoryview(calls).cast("B")[record.Record.site_text.offset + start :]
            text[: len(method)] = method.encode()
            return site
