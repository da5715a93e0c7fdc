"""The file of a trace: a JSON object in the Chrome trace format, written as the job runs."""

from __future__ import annotations

import os
import stat
from contextlib import suppress

_OPENING, _CLOSING = '{"displayTimeUnit":"ms","traceEvents":[\n', b"\n]}\n"


class JsonFile:
    """The trace file. If it is a regular one, it is valid JSON after every write."""

    def __init__(self, path: str, first_events: str) -> None:
        #: Why it ends early, if it does.
        self.error = ""
        self._fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
        self._regular = stat.S_ISREG(os.fstat(self._fd).st_mode)
        self._size = 0
        self.append(_OPENING + first_events)
        if self.error:
            raise OSError(None, self.error)

    def append(self, text: str) -> None:
        """Add events, each after a comma. A failure sets `error`, and ends the file."""
        if self.error:
            return
        data = text.encode()
        try:
            self._write(data + _CLOSING if self._regular else data)
            self._size += len(data)
        except OSError as error:
            self.error = error.strerror or "it can't be written"
            with suppress(OSError):  # a full disk still has the room that the closing had
                os.ftruncate(self._fd, self._size + len(_CLOSING))
                self._write(_CLOSING)

    def close(self) -> None:
        """Finish the file."""
        if not self._regular:
            self.append(_CLOSING.decode())
        os.close(self._fd)

    def _write(self, data: bytes) -> None:
        if self._regular:
            os.lseek(self._fd, self._size, os.SEEK_SET)
        while data:
            data = data[os.write(self._fd, data) :]
