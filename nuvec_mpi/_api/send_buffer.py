"""The buffer of buffered sends.

Such a send copies its message into memory of our own, so it never lacks room. The
attached buffer is only kept to be given back.
"""

from __future__ import annotations

from collections import deque
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from .._base.constants import ERR_BUFFER
from .._base.errors import MPIError
from .._data.sentinels import BUFFER_AUTOMATIC
from .._engine.operations import AllOf, Operation
from .buffer import buffer
from .request.pending import Pending
from .request.request import Request

if TYPE_CHECKING:
    from .._engine.context import Context


class SendBuffer:
    """What is attached, and the buffered sends that may not have left yet."""

    def __init__(self) -> None:
        self.attached: Any = None
        self._sends: deque[Operation] = deque()

    def attach(self, buf: Any) -> None:
        """Keep a buffer."""
        if self.attached is not None:
            raise MPIError(ERR_BUFFER, "a buffer is attached already; detach it first")
        if buf is None or buf is BUFFER_AUTOMATIC:
            self.attached = BUFFER_AUTOMATIC
        else:
            buffer.frombuffer(buf)
            self.attached = buf

    def detach(self) -> Any:
        """Give back the buffer. No message depends on it."""
        attached, self.attached = self.attached, None
        return attached

    def track(self, send: Operation) -> None:
        """Note a buffered send that is still under way."""
        with suppress(IndexError):  # none is left
            while self._sends[0].done:
                self._sends.popleft()
        self._sends.append(send)

    def flush(self, context: Context) -> Request:
        """Return a request that completes when the sends so far have left."""
        return Request._of(
            Pending(context, AllOf([each for each in [*self._sends] if not each.done]))
        )


#: For communicators that have none attached.
PROCESS_BUFFER = SendBuffer()
