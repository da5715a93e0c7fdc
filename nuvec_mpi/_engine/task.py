"""Work that goes on by itself, a step at a time, in whichever thread makes progress."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

from .._base.constants import ERR_OTHER
from .._base.errors import MPIError
from .._protocol.operations import Operation
from .interrupts import sheltered

if TYPE_CHECKING:
    from .progress import Progress

#: Yields each operation that must finish before it goes on.
Steps = Generator[Operation, None, Any]


class Task(Operation):
    """Runs a generator outside the lock, and resumes it when what it yielded is done."""

    result: Any = None

    def __init__(self, engine: Progress, steps: Steps) -> None:
        self._engine = engine
        self._steps = steps
        self._awaited: Operation | None = None

    def start(self) -> Task:
        """Take the first steps now. Don't hold the lock."""
        self._resume()
        return self

    def schedule(self) -> Task:
        """Have the next steps taken soon. Hold the lock."""
        self._awaited = None
        self._engine.ready.append(self._resume)
        self._engine.wake()
        return self

    def child_done(self, child: Operation) -> None:
        self.schedule()

    def leaves(self) -> Iterator[Operation]:
        awaited = self._awaited
        if awaited is not None:
            yield from awaited.leaves()
        elif not self.done:
            yield self

    @sheltered
    def _resume(self) -> None:
        engine = self._engine
        interruption: BaseException | None = None
        try:
            while True:
                operation = next(self._steps)
                with engine.lock:
                    if not operation.done:
                        operation.parent, self._awaited = self, operation
                        return
        except StopIteration as stop:
            self.result = stop.value
        except Exception as error:
            self.error = error
        except BaseException as error:
            # Ctrl-C is raised once, here. A later wait learns what it did to this task.
            interruption = error
            self.error = MPIError(ERR_OTHER, f"the operation was cut short by {error!r}")
        with engine.lock:
            self.finish()
            engine.wake()
        if interruption is not None:
            raise interruption
