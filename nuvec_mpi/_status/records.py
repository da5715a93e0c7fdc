"""Finding and reading the records of this user's ranks on this host, from outside."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from time import time
from typing import Any

from .._base.proc import fields_of
from .record import ASK_OWN, CALL, IDENTITY, LABEL, OWN_ANSWER, WAIT, WHOLE_ANSWER, read_slot
from .state import State

_LINK = f"/memfd:{LABEL} (deleted)"
_FLAGS = os.O_NONBLOCK | os.O_NOCTTY


class Found:
    """A record in another process. Its methods raise OSError once that has let go of it."""

    def __init__(self, pid: int, path: str) -> None:
        #: As this process knows it, which differs for a rank in a container.
        self.pid = pid
        self._path = path
        self._inode = os.stat(path).st_ino
        self.identity: dict[str, Any] = self.read(IDENTITY)

    def read(self, slot: int) -> Any:
        """Return a slot's value."""
        with _opened(self._path, os.O_RDONLY, self._inode) as file:
            return read_slot(file, slot)

    def ring(self, question: bytes) -> None:
        """Ask a question."""
        path, inode = f"/proc/{self.pid}/fd/{self.identity['bell']}", self.identity["bell_inode"]
        with _opened(path, os.O_WRONLY, inode) as bell, suppress(BlockingIOError):
            os.write(bell, question)

    def is_stopped(self) -> bool:
        """Return whether a signal or a debugger has stopped the rank."""
        return fields_of(self.pid)[:1] in (["T"], ["t"])

    def silent_state(self) -> State:
        """Return the state of a rank that doesn't answer."""
        last = None
        if note := self.read(WAIT) or self.read(CALL):
            last = State.from_plain(note[1])._replace(seconds=max(time() - note[0], 0))
        doing = "stopped" if self.is_stopped() else "holds_gil"
        return State(doing, host=self.identity["host"], pid=self.identity["pid"], last=last)


class Asking:
    """A question to some records, which are asked side by side. This never waits."""

    def __init__(self, records: Iterable[Found], question: bytes) -> None:
        self.records = list(records)
        self.answers: dict[Found, dict[int, State]] = {}
        #: Those that may yet answer, each with the serial number of its previous answer.
        self.awaited: dict[Found, int] = {}
        self._slot = OWN_ANSWER if question == ASK_OWN else WHOLE_ANSWER
        for record in self.records:
            with suppress(OSError):
                if not record.is_stopped():
                    serial = (record.read(self._slot) or [0])[0]
                    record.ring(question)
                    self.awaited[record] = serial

    def poll(self) -> bool:
        """Take the answers that have come. Return whether there were any."""
        count = len(self.answers)
        for record, serial in list(self.awaited.items()):
            try:
                answer = record.read(self._slot)
            except OSError:
                del self.awaited[record]
                continue
            if answer and answer[0] > serial:
                del self.awaited[record]
                self.answers[record] = {n: State.from_plain(at) for n, at in answer[1].items()}
        return len(self.answers) > count

    def state_of(self, record: Found) -> State:
        """Return what a rank has said of itself, or else what its record shows."""
        return self.answers.get(record, {}).get(record.identity["rank"]) or record.silent_state()


@contextmanager
def _opened(path: str, mode: int, inode: int) -> Iterator[int]:
    """Open another process's descriptor, unless its number has come to mean something else."""
    if os.stat(path).st_ino != inode:
        raise FileNotFoundError(path)
    file = os.open(path, mode | _FLAGS)
    try:
        if os.fstat(file).st_ino != inode:
            raise FileNotFoundError(path)
        yield file
    finally:
        os.close(file)


def records_of(pid: int) -> list[Found]:
    """Return the records of a process, if it is this user's. It has one for each job."""
    folder, found = f"/proc/{pid}/fd", dict[tuple[str, int], Found]()
    with suppress(OSError):
        for name in os.listdir(folder) if os.stat(folder).st_uid == os.geteuid() else ():
            with suppress(OSError):
                path = f"{folder}/{name}"
                if os.readlink(path) == _LINK and (record := Found(pid, path)).identity:
                    found.setdefault((record.identity["job"], record.identity["rank"]), record)
    return list(found.values())


def look_at(job: str, pid: int) -> State | None:
    """Return the state of a rank on this host that doesn't answer, if its record is there."""
    for record in records_of(pid):
        if record.identity["job"] == job:
            with suppress(OSError):
                return record.silent_state()
    return None
