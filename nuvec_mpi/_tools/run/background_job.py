"""Running a job inside another program, and showing its output there."""

from __future__ import annotations

import codecs
import os
import select
import signal
import sys
import threading
from contextlib import ExitStack, suppress

from ..._launcher.job import Job
from ..._launcher.loop import CHUNK
from ..._launcher.plan import JobPlan

#: Seconds that interrupted ranks get to unwind before they are killed.
_UNWINDING = 1.0
#: Milliseconds between looks at whether the job is over.
_LOOK_MS = 20


class BackgroundJob:
    """A job in a thread of its own, where an interrupt can't leave it half done.

    The caller's thread shows the output, because that is how Jupyter finds the right cell.
    """

    def __init__(self, plan: JobPlan) -> None:
        self.code = 0
        self.cause: int | None = None
        self.failures: list[str] = []
        self._plan = plan
        self._crash: BaseException | None = None

    def run(self) -> None:
        """Run the job to its end. An exception in this thread ends it, and is then raised."""
        with ExitStack() as stack:
            (out, their_out), (err, their_err), (interrupts, interrupter) = [
                [
                    stack.enter_context(open(fd, mode, buffering=0))
                    for fd, mode in zip(os.pipe(), ("rb", "wb"), strict=True)
                ]
                for _ in range(3)
            ]
            theirs = [pipe.fileno() for pipe in (their_out, their_err, interrupts)]
            thread = threading.Thread(target=self._work, args=theirs, daemon=True)
            streams = {out.fileno(): _Relay("stdout"), err.fileno(): _Relay("stderr")}
            try:
                thread.start()
                _show(streams, thread)
            except BaseException:
                while thread.is_alive():
                    with suppress(BaseException):  # each further interrupt hurries the end
                        interrupter.write(b"!")
                        _show(streams, thread)
                raise
        if self._crash is not None:
            raise self._crash

    def _work(self, stdout: int, stderr: int, interrupts: int) -> None:
        def on_interrupt() -> None:
            os.read(interrupts, 1)
            job.interrupt(signal.SIGINT)
            job.loop.later(_UNWINDING, lambda: job.interrupt(signal.SIGINT))

        try:
            job = Job(self._plan, None, stdout, stderr, on_failure=self.failures.append)
            job.loop.on_readable(interrupts, on_interrupt)
            self.code, self.cause = job.run(), job.cause
        except BaseException as error:
            self._crash = error


class _Relay:
    """Writes bytes to whatever `sys.stdout` or `sys.stderr` is now."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._broken = False

    def write(self, data: bytes) -> None:
        try:
            if not self._broken:
                write_text(self._name, self._decoder.decode(data))
        except (OSError, ValueError):
            self._broken = True
            raise


def write_text(name: str, text: str) -> None:
    """Write to `sys.stdout` or `sys.stderr`, with escapes for what it can't encode."""
    if (stream := getattr(sys, name)) is not None:
        if encoding := getattr(stream, "encoding", None):
            text = text.encode(encoding, "backslashreplace").decode(encoding)
        stream.write(text)
        stream.flush()


def _show(streams: dict[int, _Relay], thread: threading.Thread) -> None:
    """Pass output on until the thread has ended and all of it is shown."""
    poller = select.poll()
    for fd in streams:
        poller.register(fd, select.POLLIN)
    while True:
        alive = thread.is_alive()
        ready = poller.poll(_LOOK_MS if alive else 0)
        for fd, _ in ready:
            streams[fd].write(os.read(fd, CHUNK))
        if not (alive or ready):
            return
