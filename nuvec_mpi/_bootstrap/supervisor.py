"""A rank's line to the agent of `nuvec-mpirun` on its host.

The agent listens where only this host can reach it, and puts the address and two
passwords in the rank's environment. The rank opens with the first and the agent
answers with the second; neither decodes anything before that. Then both send
dictionaries of plain values, each with its name under "event".
"""

from __future__ import annotations

import faulthandler
import marshal
import os
import signal
import socket
import sys
from _thread import RLock
from typing import Any

LauncherMessage = dict[str, Any]

VARIABLE = "NUVEC_MPI_SUPERVISOR"
PASSWORD_BYTES = 16
#: Makes a rank write its stacks even while it holds the GIL. Programs rarely use either.
STACK_SIGNAL: int = getattr(signal, "SIGINFO", 0) or signal.SIGRTMAX - 3
_MARSHAL_VERSION = 4  # read alike by every Python that we support


def encode(message: LauncherMessage) -> bytes:
    """Return the frame that carries `message`."""
    body = marshal.dumps(message, _MARSHAL_VERSION)
    return len(body).to_bytes(4, "big") + body


def decode(pending: bytearray) -> list[LauncherMessage]:
    """Remove the complete frames from the front of `pending`, and return their messages."""
    messages = []
    while len(pending) >= (end := 4 + int.from_bytes(pending[:4], "big")):
        messages.append(marshal.loads(pending[4:end]))
        del pending[:end]
    return messages


class Supervisor:
    """One connection to the agent. `purpose` is "rank", "stacks", "prompt" or a service's."""

    def __init__(self, contact: str, rank: int, purpose: str) -> None:
        address, ours, theirs = contact.split(",")
        self._expected = bytes.fromhex(theirs)
        self._pending = bytearray()
        self._lock = RLock()
        self._stacks: Supervisor | None = None
        self._socket = socket.socket(socket.AF_INET if address.isdecimal() else socket.AF_UNIX)
        try:
            self._socket.settimeout(None)  # whatever the program chose as the default
            self._socket.connect(
                ("127.0.0.1", int(address)) if address.isdecimal() else "\0" + address
            )
            hello = {"rank": rank, "pid": os.getpid(), "purpose": purpose}
            self._socket.sendall(bytes.fromhex(ours) + encode(hello))
        except OSError:
            self._socket.close()
            raise

    def fileno(self) -> int:
        """Return the descriptor that is readable when `receive` has news."""
        return self._socket.fileno()

    def agent_pid(self) -> int:
        """On Linux, return the agent's process id as the kernel gives it; 0 if it is hidden."""
        credentials = self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        return int.from_bytes(credentials[:4], sys.byteorder)

    def send(self, message: LauncherMessage) -> None:
        """Tell the launcher something, if it is still there. Any thread may call this."""
        try:
            with self._lock:
                self._socket.sendall(encode(message), getattr(socket, "MSG_NOSIGNAL", 0))
        except OSError:
            pass  # `receive` reports the loss

    def receive(self) -> list[LauncherMessage] | None:
        """Return the messages that have arrived, or None if the launcher is gone."""
        try:
            data = self._socket.recv(1 << 16, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return []
        except OSError:
            return None
        proof, data = data[: len(self._expected)], data[len(self._expected) :]
        if not (proof or data) or not self._expected.startswith(proof):
            return None
        self._expected = self._expected[len(proof) :]
        self._pending += data
        return decode(self._pending)

    def close(self) -> None:
        """Drop this process's end of the line. A forked child leaves its parent's intact."""
        if self._stacks is not None:
            faulthandler.unregister(STACK_SIGNAL)
            self._stacks.close()
            self._stacks = None
        self._socket.close()


def attach(rank: int) -> Supervisor | None:
    """Open the line of `rank`, or return None if `nuvec-mpirun` is not there to take it."""
    contact = os.environ.get(VARIABLE)
    if not contact:
        return None
    try:
        line = Supervisor(contact, rank, "rank")
        # A signal handler could write into the middle of a frame, so stacks travel apart.
        line._stacks = Supervisor(contact, rank, "stacks")
    except (OSError, ValueError):
        return None  # for example, a rank that its command put in a container
    if signal.getsignal(STACK_SIGNAL) == signal.SIG_DFL:
        faulthandler.register(STACK_SIGNAL, line._stacks.fileno(), all_threads=True)
        line.send({"event": "stacks"})
    return line
