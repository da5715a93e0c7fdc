"""A rank's *record*: an anonymous file with who it is, its last call and its latest answers.

A command of the same user finds it among the rank's descriptors in /proc, even if the rank is
stopped. To ask a question, it writes a byte to the rank's *bell*, a pipe that it reaches in the
same way. So the kernel decides who may ask, and both go with the process.

The file has *slots* at fixed offsets. Each holds a length, and a value in `marshal`'s format.
"""

from __future__ import annotations

import marshal
import mmap
import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from time import time
from typing import Any

from .._base import anonymous
from .._base.stacks import Stack
from .state import State

#: The file's name in /proc. Its number goes up when the layout changes.
LABEL = "nuvec-status-1"
#: The slots: a dictionary that names the rank; the time and the plain state of its last call, and
#: of its wait; a serial number and the plain states by rank, for each kind of question.
IDENTITY, CALL, WAIT, OWN_ANSWER, WHOLE_ANSWER = 0, 4096, 32768, 65536, 1 << 20
#: The questions: about this rank, and about its whole job.
ASK_OWN, ASK_WHOLE = b"r", b"j"
#: In place of a rank: the record of an agent of our launcher, which answers for the whole job.
AGENT = -1
_HOSTS = 32
_MARSHAL_VERSION = 4  # read alike by every Python that we support


def _packed(value: Any) -> bytes:
    body = marshal.dumps(value, _MARSHAL_VERSION)
    return len(body).to_bytes(4, "little") + body


class Record:
    """The rank's side. Any thread may take notes; one at a time may answer or close."""

    def __init__(self, file: int, bell: int) -> None:
        self._file, self._bell = file, bell
        #: Notes go through this, since a thread that makes a system call gives up the GIL.
        self._memory: mmap.mmap | None = mmap.mmap(file, OWN_ANSWER)
        self._serial = 0

    @staticmethod
    def create(
        job: str, rank: int, size: int, hosts: Iterable[str], agent: int = 0
    ) -> Record | None:
        """Return a new record, or None if this system can't show one. `agent` is that one's pid."""
        with suppress(OSError), ExitStack() as unless_made:
            unless_made.callback(os.close, file := anonymous.create(LABEL))
            os.fchmod(file, 0o600)
            os.ftruncate(file, OWN_ANSWER)
            ends = os.pipe()
            try:  # one descriptor for both ends, which never reads an end of file
                bell = os.open(f"/proc/self/fd/{ends[0]}", os.O_RDWR | os.O_NONBLOCK)
            finally:
                for end in ends:
                    os.close(end)
            unless_made.callback(os.close, bell)
            record, names = Record(file, bell), list(dict.fromkeys(hosts))
            identity = {"job": job, "rank": rank, "size": size, "began": time()}
            identity |= {"host": os.uname().nodename, "pid": os.getpid(), "agent": agent}
            identity |= {"hosts": names[:_HOSTS], "host_count": len(names)}
            identity |= {"bell": bell, "bell_inode": os.fstat(bell).st_ino}
            record._write(IDENTITY, CALL, identity)
            unless_made.pop_all()
            return record
        return None

    def _write(self, slot: int, end: int, value: object) -> None:
        if len(data := _packed(value)) > end - slot:
            data = _packed(None)
        if (memory := self._memory) is not None:
            memory[slot : slot + len(data)] = data

    def note(self, call: str, stack: Stack) -> None:
        """Record an MPI call that begins now."""
        self._write(CALL, WAIT, (time(), ("called", call, list(map(tuple, stack)))))

    def note_wait(self, state: State | None) -> None:
        """Record a wait that lasts, or with None that it is over."""
        self._write(WAIT, OWN_ANSWER, state and (time() - state.seconds, state.plain()))

    def descriptors(self) -> tuple[int, int]:
        """Return those with which another process can make a record that answers for this one."""
        return self._file, self._bell

    def fileno(self) -> int:
        """Return the descriptor that is readable when there is a question."""
        return self._bell

    def take_question(self) -> bool:
        """Take the pending questions. Return whether any is about the whole job.

        Answer for this rank at once in any case: another command may be waiting for that.
        """
        try:
            return ASK_WHOLE in os.read(self._bell, 1 << 16)
        except BlockingIOError:
            return False

    def answer(self, states: Mapping[int, State], whole: bool) -> None:
        """Say what this rank is doing; or if `whole`, each rank that could be reached."""
        if self._memory is not None:
            self._serial += 1
            plain = {state: state.plain() for state in states.values()}
            data = _packed((self._serial, {rank: plain[each] for rank, each in states.items()}))
            with suppress(OSError):  # no memory, or a limit on the size of files
                os.pwrite(self._file, data, WHOLE_ANSWER if whole else OWN_ANSWER)

    def close(self) -> None:
        """Drop this process's descriptors. A forked child leaves its parent's record intact."""
        if self._memory is not None:
            self._memory = None  # which closes it, once no thread is writing
            os.close(self._file)
            os.close(self._bell)


def read_slot(file: int, slot: int) -> Any:
    """Return a slot's value, or None if it is empty or the rank is just writing it."""

    def read() -> bytes:
        length = int.from_bytes(os.pread(file, 4, slot), "little")
        return os.pread(file, min(length, os.fstat(file).st_size), slot + 4)

    with suppress(EOFError, ValueError, TypeError):
        if (data := read()) == read():
            return marshal.loads(data)
    return None
