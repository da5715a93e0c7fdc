"""The line between the leaders of two jobs: through a port, or over the program's socket."""

from __future__ import annotations

import errno
import hashlib
import os
import select
import socket
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from select import POLLIN, POLLOUT
from typing import Any, TypeVar

from .._base.constants import ERR_PORT
from .._base.deadline import Deadline
from .._base.errors import MPIError
from .._base.settings import Settings
from .._bootstrap import addresses, job_auth, sockets
from .._bootstrap.handshake import Exchange, HandshakeError, HandshakeSteps
from .._bootstrap.job_auth import JobAuth
from .._engine.connections import PENDING_HANDSHAKES
from .._engine.operations import Operation

T = TypeVar("T")
#: Sleeps for a while, or until a descriptor has one of its events. Raises to end the wait.
Pause = Callable[[Iterable[tuple[int, int]]], None]

_SCHEME = "nuvec"
#: Seconds for one of a port's addresses to answer.
_CONNECT_TIME = 5.0


class UnknownPeer(Operation):
    """The other side of a meeting, which could be any process."""


def sleep_until_ready(watched: Iterable[tuple[int, int]], seconds: float) -> None:
    """Sleep until a descriptor has one of its events, or the time has passed."""
    poller = select.poll()
    for descriptor, events in watched:
        poller.register(descriptor, events)
    poller.poll(1000 * seconds)


class LeaderLine:
    """A connection to another leader. Its methods raise HandshakeError."""

    def __init__(
        self, sock: socket.socket, role: tuple[bytes, bytes], secrets: Sequence[bytes], topic: str
    ) -> None:
        self.sock = sock
        self._auth = JobAuth(role, secrets, topic.encode())
        self.greeting = Exchange(sock, self._auth.authenticate())

    def _finish(self, exchange: Exchange[T], pause: Pause) -> T:
        while not exchange.advance():
            pause([(self.sock.fileno(), exchange.events)])
        return exchange.result

    def authenticate(self, pause: Pause) -> None:
        """Wait until each side has proven itself."""
        self._finish(self.greeting, pause)

    def swap(self, value: Any, pause: Pause) -> Any:
        """Give plain values, and return the other side's."""

        def steps() -> HandshakeSteps[Any]:
            if self._auth.speaks_first:  # two long messages at once could fill both buffers
                yield from self._auth.say(value)
                return (yield from self._auth.hear())
            theirs = yield from self._auth.hear()
            yield from self._auth.say(value)
            return theirs

        return self._finish(Exchange(self.sock, steps()), pause)


def _host_tag() -> str:
    return hashlib.sha256(addresses.host_id().encode()).hexdigest()[:12]


class Port:
    """A listener, and those who have called it but have not been accepted yet."""

    def __init__(self, local: bool) -> None:
        settings = Settings()
        self._listener = addresses.listen(local, settings)
        self._id = os.urandom(8).hex()
        self._callers: list[LeaderLine] = []
        host, number = self._listener.getsockname()[:2]
        near = ("127.0.0.1" if host in ("::", "0.0.0.0") else host, number)
        far = addresses.reachable_at(self._listener, settings)[:12]
        places = ",".join(map(addresses.show, [near, *far]))
        self.name = f"{_SCHEME}/{self._id}/{_host_tag()}/{places}"

    def accept(self, secrets: Sequence[bytes], pause: Pause) -> LeaderLine:
        """Return the line to the next caller that has one of the secrets."""
        while self._listener.fileno() >= 0:
            with suppress(BlockingIOError, ConnectionError):
                sock = self._listener.accept()[0]
                sockets.tune(sock)
                self._callers.append(LeaderLine(sock, job_auth.ACCEPTING, secrets, self._id))
                if len(self._callers) > PENDING_HANDSHAKES:
                    self._callers.pop(0).sock.close()
            callers, self._callers = self._callers, []  # another thread may accept here too
            chosen = None
            for line in callers:
                try:
                    if chosen is None and line.greeting.advance():
                        chosen = line
                    else:
                        self._callers.append(line)
                except HandshakeError:
                    line.sock.close()
            if chosen is not None:
                return chosen
            watched = [(line.sock.fileno(), line.greeting.events) for line in self._callers]
            pause([(self._listener.fileno(), POLLIN), *watched])
        raise MPIError(ERR_PORT, "the port was closed")

    def close(self) -> None:
        """Turn away every caller, now and later."""
        self._listener.close()
        while self._callers:
            self._callers.pop().sock.close()


def _parse(name: str) -> tuple[str, list[addresses.Address]]:
    """Return a port's id, and the addresses at which this process may reach it."""
    try:
        scheme, port_id, host, places = name.strip().split("/")
        near, *far = map(addresses.parse, places.split(","))
    except ValueError:
        scheme = ""
    if scheme != _SCHEME:
        raise MPIError(ERR_PORT, f"{name!r} is not a name that Open_port has returned")
    if host == _host_tag():
        return port_id, [near]
    if not (far := [address for address in far if not addresses.is_loopback(address[0])]):
        raise MPIError(ERR_PORT, "the port is on another host, and listens only on its loopback")
    return port_id, far


def _dial(sock: socket.socket, address: addresses.Address, pause: Pause) -> None:
    sockets.tune(sock)
    deadline = Deadline(_CONNECT_TIME)
    code = sock.connect_ex(addresses.endpoint(address))
    while code == errno.EINPROGRESS:
        pause([(sock.fileno(), POLLOUT)])
        with suppress(OSError):
            sock.getpeername()
            return
        waiting = errno.ETIMEDOUT if deadline.expired() else errno.EINPROGRESS
        code = sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) or waiting
    if code:
        raise OSError(code, os.strerror(code))


def call(name: str, secrets: Sequence[bytes], pause: Pause) -> LeaderLine:
    """Return the line to a port, once its owner accepts."""
    port_id, places = _parse(name)
    refusal: HandshakeError | None = None
    troubles = []
    for address in places:
        sock = None
        try:
            sock = socket.socket(addresses.family_of(address[0]))
            _dial(sock, address, pause)
            line = LeaderLine(sock, job_auth.CONNECTING, secrets, port_id)
            line.authenticate(pause)
            sock = None
            return line
        except OSError as error:
            troubles.append(f"{addresses.show(address)} ({error.strerror})")
        except HandshakeError as error:
            refusal = error
        finally:
            if sock is not None:
                sock.close()
    raise refusal or MPIError(
        ERR_PORT, f"nothing listens at {', '.join(troubles)}. Is the port still open?"
    )


#: The ports that the program has opened, by name.
_open: dict[str, Port] = {}


def open_port() -> str:
    """Open a port that other hosts can reach too, and return its name."""
    port = Port(local=False)
    _open[port.name] = port
    return port.name


def find_port(name: str) -> Port:
    """Return a port that this process has open."""
    if name not in _open:
        raise MPIError(ERR_PORT, f"this process has no open port named {name!r}")
    return _open[name]


def close_port(name: str) -> None:
    """Close a port that this process has open."""
    find_port(name).close()
    del _open[name]


def _after_fork() -> None:
    for name in list(_open):
        close_port(name)


os.register_at_fork(after_in_child=_after_fork)
