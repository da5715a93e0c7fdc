"""Work that goes on by itself, a step at a time, in whichever thread makes progress."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from typing import Any

from .._base.constants import ERR_OTHER
from .._base.errors import MPIError
from .._core.guard import SignalsHeld
from .operations import Operation
from .progress import Progress

#: Yields each operation that must finish before it goes on.
TaskSteps = Generator[Operation, None, Any]


def cut_short(interruption: BaseException) -> MPIError:
    """Return what a later wait raises. The interruption itself is raised once, where it comes."""
    return MPIError(ERR_OTHER, f"the operation was cut short by {interruption!r}")


class Task(Operation):
    """Runs a generator outside the lock, and resumes it when what it yielded is done."""

    def __init__(self, progress: Progress, steps: TaskSteps) -> None:
        self._progress = progress
        self._steps = steps
        self._awaited: Operation | None = None

    def start(self) -> Task:
        """Take the first steps now. Don't hold the lock."""
        with SignalsHeld():
            self._resume()
        return self

    def schedule(self) -> Task:
        """Have the next steps taken soon. Hold the lock."""
        self._awaited = None
        self._progress.soon(self._resume)
        return self

    def leaves(self) -> Iterator[Operation]:
        awaited = self._awaited
        if awaited is not None and not awaited.done:
            yield from awaited.leaves()
        elif not self.done:
            yield self

    def _resume(self) -> None:
        progress = self._progress
        interruption: BaseException | None = None
        try:
            while True:
                operation = next(self._steps)
                with progress.lock:
                    if operation.listen(self.schedule):
                        self._awaited = operation
                        return
        except StopIteration:
            pass
        except Exception as error:
            self.error = error
        except BaseException as error:
            interruption, self.error = error, cut_short(error)
        with progress.lock:
            self.finish()
            progress.wake()
        if interruption is not None:
            raise interruption


class Pause(Operation):
    """An operation that is done after a time."""

    def __init__(self, progress: Progress, seconds: float) -> None:
        with progress.lock:
            progress.after(seconds, self.finish)
