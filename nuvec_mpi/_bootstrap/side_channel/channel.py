"""The side channel: all-gathers of raw bytes, over a TCP star or a caller's function."""

from __future__ import annotations

import operator
import select
import socket
from _thread import allocate_lock
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from ..._base import constants
from ..._base.deadline import Deadline, block_timeout, checked_seconds
from ..._base.errors import (
    Fault,
    MismatchError,
    MPIError,
    RankFailedError,
    RankTimeoutError,
    SettingError,
)
from ..._base.wording import name_ranks
from .. import handshake, sockets
from .join import Acceptor, call_rank_zero, name_each, open_coordinator, resolve_coordinator

if TYPE_CHECKING:
    from typing_extensions import Buffer

#: The most bytes that `all_gather_vec` allocates on its peers' word: size x the longest item.
LARGEST_GATHER = 2**31
_LARGEST_CALL = 2**30
_DEFAULT_TIMEOUT = 120.0
_HANG_UP = getattr(select, "POLLRDHUP", 0)


def checked_place(rank: int, size: int) -> tuple[int, int]:
    """Return a caller's rank and size as integers, or say why they do not fit together."""
    rank, size = operator.index(rank), operator.index(size)
    if not 0 < size < 2**31:
        raise SettingError(f"the size is {size}; expected a number of ranks, 1 or more")
    if not 0 <= rank < size:
        raise SettingError(f"rank {rank} is out of range for size {size} (0 to {size - 1})")
    return rank, size


class SideChannel:
    """A way for ranks to exchange a few bytes before they have anything better.

    Make one with `connect` or `custom`. Every rank makes the same calls in the same order.
    The bytes are not framed, so after a call fails, later calls repeat its error.
    """

    def __init__(
        self,
        rank: int,
        size: int,
        *,
        timeout: float = _DEFAULT_TIMEOUT,
        key: bytes | None = None,
        peers: dict[int, socket.socket] | None = None,
        listener: socket.socket | None = None,
        gather: Callable[[bytes], Buffer] | None = None,
    ) -> None:
        self.rank = rank
        self.size = size
        self._timeout = timeout
        self._key = key
        self._peers = peers or {}
        self._listener = listener
        self._custom = gather
        self._lock = allocate_lock()
        self._failure: MPIError | None = None
        self._closed = False
        #: Without a key, a connector learns that it was refused only when it first reads.
        self._maybe_refused = key is None and rank != 0

    @classmethod
    def connect(
        cls,
        rank: int,
        size: int,
        coordinator: str,
        timeout: float = _DEFAULT_TIMEOUT,
        key: bytes | str | None = None,
    ) -> SideChannel:
        """Join the star whose rank 0 listens at `coordinator`, which is "host:port".

        `timeout` bounds the joining, and then each operation as a whole. With a `key` of
        16 bytes or more, only peers that have the same one get in.
        """
        rank, size = checked_place(rank, size)
        deadline = Deadline(checked_seconds(timeout))
        secret = None if key is None else handshake.checked_secret(key)
        found = resolve_coordinator(coordinator, deadline)
        if rank != 0:
            final = (handshake.KeyMismatchError, handshake.HungUpError)
            peers = {0: call_rank_zero(rank, size, found, secret, deadline, final)}
        else:
            listeners = open_coordinator(coordinator, size, found)
            try:
                peers = _admit_all(listeners, size, secret, deadline)
            finally:
                for listener in listeners:
                    listener.close()
        return cls(rank, size, timeout=deadline.seconds, key=secret, peers=peers)

    @classmethod
    def custom(cls, rank: int, size: int, all_gather: Callable[[bytes], Buffer]) -> SideChannel:
        """Wrap a function that takes this rank's bytes and returns all ranks', concatenated."""
        if not callable(all_gather):
            raise TypeError(f"all_gather must be callable, not {type(all_gather).__name__}")
        return cls(*checked_place(rank, size), gather=all_gather)

    def all_gather(self, data: Buffer) -> bytes:
        """Return every rank's `data` in rank order, concatenated. The lengths must be equal."""
        mine = _as_bytes(data)
        with self._lock:
            return self._gather(mine, "all_gather", self._deadline())

    def all_gather_vec(self, data: Buffer) -> list[bytes]:
        """Return a list of every rank's `data`, which may differ in length."""
        mine = _as_bytes(data)
        with self._lock:
            deadline = self._deadline()
            packed = self._gather(handshake.encode(len(mine)), "all_gather_vec", deadline)
            lengths = [handshake.decode(packed[at : at + 8]) for at in range(0, len(packed), 8)]
            longest, allowed = max(lengths), LARGEST_GATHER // self.size
            if longest > allowed:
                greedy = [rank for rank, length in enumerate(lengths) if length > allowed]
                self._failure = Fault(
                    f"side channel all_gather_vec: {name_ranks(greedy)} announced a length of "
                    f"{longest} bytes; the limit for {self.size} ranks is {allowed}",
                    greedy,
                    constants.ERR_COUNT,
                )
                raise self._failure
            padded = self._gather(mine.ljust(longest, b"\0"), "all_gather_vec", deadline)
        return [padded[r * longest : r * longest + length] for r, length in enumerate(lengths)]

    def barrier(self) -> None:
        """Return once every rank has called this."""
        with self._lock:
            deadline = self._deadline()
            for _ in range(2):
                self._gather(bytes(4), "barrier", deadline)

    def health(self) -> None:
        """Raise RankFailedError if a connection has ended. This sends nothing and never waits."""
        self._check_usable()
        if gone := [rank for rank, sock in self._peers.items() if _has_ended(sock)]:
            raise self._loss("health", gone, "closed the connection")

    def close(self) -> None:
        """Close the connections. Closing again does nothing."""
        self._closed = True
        if not self._lock.acquire(blocking=False):
            self._hang_up()  # which wakes the thread that is in an operation
            self._lock.acquire()
        try:
            peers, listener = self._detach()
        finally:
            self._lock.release()
        for sock in peers.values():
            sock.close()
        if listener is not None:
            listener.close()

    def __enter__(self) -> SideChannel:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        kind = "custom" if self._custom else "keyless" if self._key is None else "keyed"
        state = ", closed" if self._closed else ""
        return f"<SideChannel rank {self.rank} of {self.size}, {kind}{state}>"

    def _detach(self) -> tuple[dict[int, socket.socket], socket.socket | None]:
        """Give away the star's sockets, and the listener that a world's rank 0 keeps open."""
        taken = self._peers, self._listener
        self._closed = self._closed or bool(self._peers)
        self._peers, self._listener = {}, None
        return taken

    def _deadline(self) -> Deadline:
        return Deadline(block_timeout() or self._timeout)

    def _check_usable(self) -> None:
        if self._closed:
            raise MPIError(constants.ERR_OTHER, "the side channel is closed")
        if self._failure is not None:
            raise self._failure

    def _hang_up(self) -> None:
        for sock in list(self._peers.values()):
            with suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)

    def _gather(self, mine: bytes, what: str, deadline: Deadline) -> bytes:
        self._check_usable()
        if self._custom is not None:
            result = _as_bytes(self._custom(mine), "the result of the caller's all-gather")
            if len(result) != self.size * len(mine):
                raise MismatchError(
                    f"side channel {what}: the caller's all-gather of {len(mine)} bytes from "
                    f"{self.size} ranks returned {len(result)} bytes; "
                    f"the length should be {self.size * len(mine)}"
                )
            return result
        try:
            return self._gather_on_star(mine, what, deadline)
        except MPIError as error:
            self._check_usable()
            self._failure = error
            if isinstance(error, RankFailedError):
                self._hang_up()  # so that the others need not wait for their deadlines
            raise
        except BaseException:
            why = f"the side channel is out of step, because {what} was interrupted"
            self._failure = MPIError(constants.ERR_OTHER, why)
            raise

    def _gather_on_star(self, mine: bytes, what: str, deadline: Deadline) -> bytes:
        n = len(mine)
        if n == 0:
            return b""
        result = memoryview(bytearray(self.size * n))
        if self.rank == 0:
            result[:n] = mine
            slots = {rank: result[rank * n : (rank + 1) * n] for rank in self._peers}
            self._move(slots, select.POLLIN, what, deadline)
            self._move(dict.fromkeys(self._peers, result), select.POLLOUT, what, deadline)
        else:
            self._move({0: memoryview(mine)}, select.POLLOUT, what, deadline)
            self._move({0: result}, select.POLLIN, what, deadline)
            self._maybe_refused = False
        return bytes(result)

    def _move(self, left: dict[int, memoryview], event: int, what: str, deadline: Deadline) -> None:
        """Fill (POLLIN) or send (POLLOUT) each rank's view, all ranks side by side."""
        ranks = {self._peers[rank]: rank for rank in left}
        news = list(ranks)
        while True:
            lost = {}
            for sock in news:
                rank = ranks[sock]
                part = left[rank][:_LARGEST_CALL]
                try:
                    moved = sock.recv_into(part) if event == select.POLLIN else sock.send(part)
                except BlockingIOError:
                    continue
                except OSError as error:
                    lost[rank] = f"dropped the connection ({error.strerror})"
                    continue
                left[rank] = left[rank][moved:]
                if not moved:
                    lost[rank] = "closed the connection"
                elif not left[rank]:
                    del left[rank]
            if lost:
                raise self._loss(what, list(lost), lost[min(lost)])
            if not left:
                return
            if deadline.expired():
                raise self._lateness(what, list(left), event, deadline)
            news = sockets.ready([(self._peers[rank], event) for rank in left], deadline.nap())
            if not news and event == select.POLLIN:
                # A rank that has sent its part must still be there for the result.
                done = (rank for rank in self._peers if rank not in left)
                if gone := [rank for rank in done if _has_ended(self._peers[rank])]:
                    raise self._loss(what, gone, "closed the connection")

    def _loss(self, what: str, ranks: list[int], how: str) -> RankFailedError:
        report = f"side channel {what}: {name_ranks(ranks)} {how}"
        if self._maybe_refused:
            report += ". It has failed, or it refused this rank, which has no key"
        return RankFailedError(report, ranks)

    def _lateness(
        self, what: str, ranks: list[int], event: int, deadline: Deadline
    ) -> RankTimeoutError:
        if self.rank != 0:
            report = "rank 0, which may itself be waiting for another rank, did not answer"
        else:
            fault = "did not arrive" if event == select.POLLIN else "did not take the result"
            report = f"{name_each(ranks)} {fault}"
        return RankTimeoutError(
            f"side channel {what}: {report} within {deadline.seconds:g} s", ranks
        )


def _as_bytes(data: Buffer, name: str = "the data") -> bytes:
    try:
        return data if type(data) is bytes else memoryview(data).tobytes()
    except TypeError:
        raise TypeError(f"{name} must be bytes-like, not {type(data).__name__}") from None


def _has_ended(sock: socket.socket) -> bool:
    try:
        # Unread bytes hide the end of the stream from a peek, but not from POLLRDHUP.
        return bool(sockets.ready([(sock, _HANG_UP)], 0)) or not sock.recv(1, socket.MSG_PEEK)
    except BlockingIOError:
        return False
    except OSError:
        return True


def _admit_all(
    listeners: list[socket.socket], size: int, key: bytes | None, deadline: Deadline
) -> dict[int, socket.socket]:
    """Return rank 0's connection to every other rank."""

    def greet() -> handshake.HandshakeSteps[int]:
        return handshake.as_keyless_acceptor() if key is None else handshake.as_acceptor(key, 0)

    acceptor = Acceptor(listeners, size, greet)
    peers: dict[int, socket.socket] = {}
    try:
        while len(peers) < size - 1:
            if deadline.expired():
                raise acceptor.absence(
                    [r for r in range(1, size) if r not in peers], deadline.seconds
                )
            for sock, rank in acceptor.admit(acceptor.wait(deadline.nap())):
                if rank in peers or not 0 < rank < size:
                    sock.close()
                    fault = "connected twice" if rank in peers else "connected, but is out of range"
                    raise MismatchError(
                        f"side channel: rank {rank} {fault}; "
                        f"rank 0 expects {name_ranks(range(1, size))}, once each",
                        [rank],
                    )
                peers[rank] = sock
            for host, error in acceptor.refusals.values():
                if key is None and isinstance(error, handshake.KeyMismatchError):
                    raise MismatchError(f"side channel: a peer at {host} {error}")
    except BaseException:
        for sock in peers.values():
            sock.close()
        raise
    finally:
        acceptor.close()
    return dict(sorted(peers.items()))
