"""Making the star's connections: rank 0's acceptor, and the other ranks' search for it."""

from __future__ import annotations

import errno
import os
import socket
import struct
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from select import POLLIN, POLLOUT
from typing import Generic, TypeVar

from ..._base.deadline import Deadline
from ..._base.errors import RankFailedError, RankTimeoutError, SettingError
from ..._base.wording import name_ranks
from .. import addresses, handshake, sockets
from ..addresses import Address
from ..handshake import (
    BusyError,
    Exchange,
    HandshakeError,
    HandshakeSteps,
    HungUpError,
    KeyMismatchError,
)

T = TypeVar("T")

#: Unfinished handshakes that rank 0 keeps, beyond one for each rank.
PENDING_HANDSHAKES = 256
#: When descriptors run out, a handshake gets this long before it must make room.
_FAIR_CHANCE = 0.2
#: An unanswered connection attempt starts over after this long, as the kernel's retries slow down.
_REDIAL = 3.0
#: How long a setback that is usually final is retried, in case it was not.
_SECOND_CHANCE = 1.0
#: The head start that each candidate address has over the next.
_STAGGER = 0.02


def name_each(ranks: Sequence[int]) -> str:
    """Return "rank 1, rank 2", which a search of the log finds, unless they are too many."""
    return ", ".join(f"rank {r}" for r in sorted(ranks)) if len(ranks) <= 8 else name_ranks(ranks)


def resolve_coordinator(coordinator: str, deadline: Deadline, patience: float = 0) -> list[Address]:
    """Return every address of "host:port", giving a new name `patience` seconds to appear."""
    host, port = addresses.parse(coordinator)
    while True:
        try:
            return [(each, port) for each in addresses.resolve(host, deadline)]
        except OSError as error:
            if deadline.expired() or deadline.elapsed >= patience:
                raise SettingError(
                    f"the coordinator {coordinator!r} does not resolve: {error}"
                ) from None
        time.sleep(deadline.nap())


def open_coordinator(coordinator: str, size: int, found: list[Address]) -> list[socket.socket]:
    """Return rank 0's listeners for "host:port", which resolves to `found`."""
    host, port = addresses.parse(coordinator)
    sockets.reserve_descriptors(size)
    try:
        return addresses.listen_as_coordinator(host, [each for each, _ in found], port)
    except OSError:
        raise sockets.out_of_descriptors(0, size) from None


class Acceptor(Generic[T]):
    """Rank 0's listeners, and the handshakes that are under way on them side by side."""

    def __init__(
        self, listeners: list[socket.socket], size: int, greet: Callable[[], HandshakeSteps[T]]
    ) -> None:
        self._listeners = listeners
        self._size = size
        self._greet = greet
        self._admitted = 0
        #: Oldest first: the handshake, the peer's host, and when it was accepted.
        self._pending: dict[socket.socket, tuple[Exchange[T], str, float]] = {}
        #: The last refusal for each rank that was claimed; under None, for all other peers.
        self.refusals: dict[int | None, tuple[str, HandshakeError]] = {}
        sockets.reserve_descriptors(2 * size + PENDING_HANDSHAKES)

    def wait(self, seconds: float, also: Iterable[socket.socket] = ()) -> list[socket.socket]:
        """Return the sockets that have news within `seconds`, the acceptor's own and `also`."""
        wanted = [(sock, POLLIN) for sock in (*also, *self._listeners)]
        wanted += [(sock, entry[0].events) for sock, entry in self._pending.items()]
        return sockets.ready(wanted, seconds)

    def admit(self, news: list[socket.socket]) -> Iterator[tuple[socket.socket, T]]:
        """Serve the sockets in `news`; yield each peer that finishes, and what it said."""
        for sock in news:
            if sock in self._pending:
                yield from self._advance(sock)
        for listener in self._listeners:
            if listener in news:
                for _ in range(PENDING_HANDSHAKES // 4):
                    if (accepted := self._accept(listener)) is None:
                        break
                    yield from self._advance(accepted)

    def _accept(self, listener: socket.socket) -> socket.socket | None:
        try:
            sock, origin = listener.accept()
        except OSError as error:
            if sockets.lacks_descriptors(error):
                self._free_descriptors(listener)
            return None
        if len(self._pending) >= self._size + PENDING_HANDSHAKES:
            silent = (each for each, entry in self._pending.items() if not entry[0].heard)
            self._drop(next(silent, next(iter(self._pending))))
        sockets.tune(sock)
        host = origin[0].removeprefix("::ffff:")
        self._pending[sock] = Exchange(sock, self._greet()), host, time.monotonic()
        return sock

    def _free_descriptors(self, listener: socket.socket) -> None:
        if not sockets.ready([(listener, POLLIN)], 0):
            return
        if not self._pending:
            raise sockets.out_of_descriptors(0, max(self._size - 1 - self._admitted, 1))
        overdue = time.monotonic() - _FAIR_CHANCE
        for sock in [sock for sock, entry in self._pending.items() if entry[2] < overdue]:
            self._drop(sock)
        time.sleep(0.001)

    def _advance(self, sock: socket.socket) -> Iterator[tuple[socket.socket, T]]:
        exchange, host, _ = self._pending[sock]
        try:
            done = exchange.advance()
        except HandshakeError as error:
            self._drop(sock)
            if exchange.heard:
                claimed = error.rank if error.rank in range(self._size) else None
                self.refusals[claimed] = host, error
            return
        if done:
            del self._pending[sock]
            self._admitted += 1
            yield sock, exchange.result

    def _drop(self, sock: socket.socket) -> None:
        del self._pending[sock]
        sock.close()

    def absence(self, missing: Sequence[int], seconds: float) -> RankTimeoutError:
        """Return the error for ranks that never came, with the refusals that may explain it."""
        lines = [f"{name_each(missing)} did not connect within {seconds:g} s"]
        for claimed, (host, error) in self.refusals.items():
            if claimed is None:
                lines.append(f"  a peer at {host} was refused: it {error}")
            elif claimed in missing:
                lines.append(f"  a peer at {host} that claimed rank {claimed} {error}")
        return RankTimeoutError("\n".join(lines[:10]), missing)

    def close(self) -> None:
        """Hang up on unfinished handshakes. The listeners stay their owner's."""
        for sock in list(self._pending):
            self._drop(sock)


class _Attempt:
    """The repeated tries to reach rank 0 at one address."""

    def __init__(self, address: Address, place: int) -> None:
        self.address = address
        self.place = place
        #: When, in seconds since the search began, to dial (again).
        self.due = place * _STAGGER
        self.sock: socket.socket | None = None
        self.exchange: Exchange[None] | None = None
        self.outcome = "no answer"
        self.setback: HandshakeError | None = None

    def dial(self) -> None:
        self.hang_up()
        self.sock = socket.socket(addresses.family_of(self.address[0]))
        sockets.tune(self.sock)
        code = self.sock.connect_ex(addresses.endpoint(self.address))
        if code not in (0, errno.EINPROGRESS):
            raise OSError(code, os.strerror(code))

    def advance(self, sock: socket.socket, greet: Callable[[], HandshakeSteps[None]]) -> bool:
        if self.exchange is None:
            code = sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
            if not code and sock.getsockname() == sock.getpeername():
                # With no listener, TCP can connect a socket to itself. A reset frees the port.
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                code = errno.ECONNREFUSED
            if code:
                raise OSError(code, os.strerror(code))
            self.exchange = Exchange(sock, greet())
            self.outcome = "connected, but the handshake got no answer"
            self.due = float("inf")
        return self.exchange.advance()

    def hang_up(self) -> None:
        if self.sock is not None:
            self.sock.close()
        self.sock = self.exchange = None

    def report(self) -> str:
        text = self.outcome
        if isinstance(self.setback, BusyError):
            text = f"it {self.setback}. Do the ranks agree on the size, and is each started once?"
        elif isinstance(self.setback, HungUpError):
            text = f"it {self.setback}, as it does if this rank has a key and it has none"
        elif self.setback:
            text = f"it {self.setback}. Every rank needs the same one (NUVEC_MPI_KEY)"
        return f"{addresses.show(self.address)}: {text}"


def call_rank_zero(
    rank: int,
    size: int,
    candidates: Sequence[Address],
    key: bytes | None,
    deadline: Deadline,
    final: tuple[type[HandshakeError], ...],
) -> socket.socket:
    """Return a connection to rank 0 at whichever of `candidates` first completes a handshake.

    Setbacks of the kinds in `final` end the search early; all others are retried.
    """

    def greet() -> HandshakeSteps[None]:
        if key is None:
            return handshake.as_keyless_connector(rank)
        return handshake.as_connector(key, rank, 0)

    attempts = [_Attempt(address, place) for place, address in enumerate(candidates)]
    began = time.monotonic()
    doomed: tuple[float, _Attempt] | None = None

    def postpone(attempt: _Attempt, error: OSError | HandshakeError) -> None:
        nonlocal doomed
        attempt.hang_up()
        waited = time.monotonic() - began
        # A job makes 1,000 tries a second between all its ranks at first, and fewer later.
        pause = min(size * 0.001 * (1 + waited / 2), 0.25)
        pause = min(pause * (1 + attempt.place), _REDIAL)
        if isinstance(error, HandshakeError):
            attempt.setback = error
            pause = max(pause, 0.25 if isinstance(error, KeyMismatchError) else 0.02)
            if isinstance(error, final) and doomed is None:
                certain = isinstance(error, KeyMismatchError) and len(attempts) == 1
                doomed = waited + (0 if certain else _SECOND_CHANCE), attempt
        elif sockets.lacks_descriptors(error) and not any(each.sock for each in attempts):
            raise sockets.out_of_descriptors(rank, 1) from None
        else:
            attempt.outcome = error.strerror or str(error)
        attempt.due = waited + pause

    sockets.reserve_descriptors(len(attempts))
    try:
        while not deadline.expired():
            now = time.monotonic() - began
            if doomed and now >= doomed[0]:
                break
            for attempt in attempts:
                if attempt.due <= now:
                    attempt.due = now + _REDIAL
                    try:
                        attempt.dial()
                    except OSError as error:
                        postpone(attempt, error)
            live = {each.sock: each for each in attempts if each.sock}
            wanted = [(s, a.exchange.events if a.exchange else POLLOUT) for s, a in live.items()]
            nap = min(deadline.nap(), min(each.due for each in attempts) - now)
            for sock in sockets.ready(wanted, nap):
                try:
                    if live[sock].advance(sock, greet):
                        live[sock].sock = None
                        return sock
                except (OSError, HandshakeError) as error:
                    postpone(live[sock], error)
    finally:
        for attempt in attempts:
            attempt.hang_up()
    if doomed:
        raise RankFailedError(f"rank {rank} cannot join rank 0 at {doomed[1].report()}", [0])
    telling = sorted(attempts, key=lambda each: each.setback is None)[:8]
    raise RankTimeoutError(
        f"rank 0 did not answer within {deadline.seconds:g} s; rank {rank} was connecting to\n"
        + "\n".join(f"  {attempt.report()}" for attempt in telling),
        [0],
    )
