"""The registration at rank 0 that assembles a world's star.

It adds to the side channel's handshake what lets every rank name the cause of a failed
start. A rank states its size, and rank 0 answers with a notice: go, or fail and why.
"""

from __future__ import annotations

import socket
import struct
from collections.abc import Callable, Sequence
from contextlib import suppress

from ..._base.deadline import Deadline
from ..._base.errors import Fault, MismatchError, MPIError, RankFailedError, RankTimeoutError
from ..._base.wording import name_ranks, table
from .. import addresses, handshake, sockets
from ..handshake import Exchange, HandshakeSteps, HungUpError, KeyMismatchError
from .channel import SideChannel
from .join import Acceptor, call_rank_zero, open_coordinator, resolve_coordinator

#: A notice: its kind, the number of ranks that follow, and the bytes of text after them.
_NOTICE = struct.Struct("<BII")
_GO = 0
_ERRORS: dict[int, type[Fault]] = {
    1: RankTimeoutError,
    2: RankFailedError,
    3: MismatchError,
    4: Fault,
}
#: From a rank whose deadline has passed before rank 0's: the seconds that it waited.
_GIVING_UP = struct.Struct("<d")
#: How long rank 0 stays after a failure, to tell the ranks that are still starting.
_LINGER = 2.0
#: How long a rank that gives up waits to hear who is missing.
_LAST_WORD = 1.0
#: A container's name enters the DNS only some moments after it has started.
_NAME_PATIENCE = 3.0
ADVICE = "If ranks are just slow to start, raise NUVEC_MPI_CONNECT_TIMEOUT."


def _notice(error: MPIError | None) -> bytes:
    if error is None:
        return _NOTICE.pack(_GO, 0, 0)
    kind = next((kind for kind, cls in _ERRORS.items() if isinstance(error, cls)), max(_ERRORS))
    ranks = error.ranks if isinstance(error, Fault) else (0,)
    text = str(error).encode(errors="replace")
    return _NOTICE.pack(kind, len(ranks), len(text)) + struct.pack(f"<{len(ranks)}Q", *ranks) + text


def _hear_verdict(size: int) -> HandshakeSteps[Fault | None]:
    yield handshake.encode(size)
    kind, count, length = _NOTICE.unpack((yield _NOTICE.size))
    if kind == _GO:
        return None
    ranks = struct.unpack(f"<{count}Q", (yield 8 * count))
    return _ERRORS.get(kind, Fault)((yield length).decode(errors="replace"), ranks)


def _hear_rank(secret: bytes) -> HandshakeSteps[tuple[int, int]]:
    rank = yield from handshake.as_acceptor(secret, 0)
    return rank, handshake.decode((yield 8))


def _tell(sock: socket.socket, notice: bytes) -> None:
    # A notice fits in an empty socket buffer, and a rank that has left needs none.
    with suppress(OSError):
        sock.send(notice)


class _Registration:
    """Rank 0's side."""

    def __init__(self, listeners: list[socket.socket], size: int, secret: bytes) -> None:
        self._size = size
        self._acceptor = Acceptor(listeners, size, lambda: _hear_rank(secret))
        self._present: dict[socket.socket, int] = {}
        #: The size that each rank has stated.
        self._sizes = {0: size}

    def run(self, deadline: Deadline, complete: Callable[[], None]) -> dict[int, socket.socket]:
        try:
            while len(self._sizes) < self._size:
                if deadline.expired():
                    raise self._absence(deadline.seconds)
                self._serve(deadline.nap())
            complete()
            for sock in self._present:
                _tell(sock, _notice(None))
            peers = dict(sorted((rank, sock) for sock, rank in self._present.items()))
            self._present.clear()
            return peers
        except MPIError as error:
            self._spread(error, deadline)
            raise
        finally:
            self._acceptor.close()
            for sock in self._present:
                sock.close()

    def _serve(self, seconds: float) -> None:
        news = self._acceptor.wait(seconds, self._present)
        for sock in news:
            if sock in self._present:
                raise self._departure(sock)
        for sock, (rank, size) in self._acceptor.admit(news):
            self._present[sock] = rank
            if rank in self._sizes:
                raise MismatchError(
                    f"rank {rank} connected twice: two processes were started as that rank, "
                    "or two jobs share this coordinator and key",
                    [rank],
                )
            self._sizes[rank] = size
            if size != self._size or rank >= size:
                raise self._disagreement(rank)

    def _departure(self, sock: socket.socket) -> Fault:
        with suppress(OSError, struct.error):
            return self._absence(*_GIVING_UP.unpack(sock.recv(_GIVING_UP.size)))
        rank = self._present[sock]
        return RankFailedError(f"rank {rank} connected, but ended before the others had", [rank])

    def _absence(self, seconds: float) -> RankTimeoutError:
        missing = [rank for rank in range(self._size) if rank not in self._sizes]
        report = self._acceptor.absence(missing, seconds)
        return RankTimeoutError(
            f"the world of {self._size} is incomplete: {report}\n{ADVICE}", missing
        )

    def _disagreement(self, odd: int) -> MismatchError:
        groups: dict[int, list[int]] = {}
        for rank, size in self._sizes.items():
            groups.setdefault(size, []).append(rank)
        rows = table((name_ranks(ranks), f"size {size}") for size, ranks in groups.items())
        return MismatchError(
            f"ranks disagree on the world's size: rank {odd} has size {self._sizes[odd]} and "
            f"rank 0 has size {self._size}\n{rows}\nGive every rank the same (NUVEC_MPI_SIZE).",
            [odd],
        )

    def _spread(self, error: MPIError, deadline: Deadline) -> None:
        """Give the cause to every rank that is here, and to those that come shortly."""
        notice = _notice(error)
        for sock in self._present:
            _tell(sock, notice)
            sock.close()
        if isinstance(error, RankTimeoutError):
            return
        linger = Deadline(min(_LINGER, deadline.remaining()))
        with suppress(MPIError):
            while len(self._sizes) < max(self._sizes.values()) and not linger.expired():
                for sock, (rank, size) in self._acceptor.admit(self._acceptor.wait(linger.nap())):
                    self._sizes[rank] = size
                    _tell(sock, notice)
                    sock.close()


def host_world(
    listeners: list[socket.socket],
    size: int,
    secret: bytes,
    deadline: Deadline,
    complete: Callable[[], None] = lambda: None,
) -> SideChannel:
    """Assemble the star as rank 0. `complete` runs once all are here, before any goes on."""
    kept = None
    try:
        peers = _Registration(listeners, size, secret).run(deadline, complete)
        kept = addresses.narrowed(listeners[0], peers.values())
    finally:
        for listener in listeners:
            if listener is not kept:
                listener.close()
    return SideChannel(0, size, timeout=deadline.seconds, key=secret, peers=peers, listener=kept)


def join_world(
    rank: int,
    size: int,
    candidates: Sequence[addresses.Address],
    secret: bytes,
    deadline: Deadline,
    guessing: bool = False,
) -> SideChannel:
    """Join the star as any other rank. If `guessing`, another job may be at some candidates."""
    final = () if guessing else (KeyMismatchError,)
    sock = call_rank_zero(rank, size, candidates, secret, deadline, final)
    try:
        exchange = Exchange(sock, _hear_verdict(size))
        if not _finish(exchange, deadline):
            _tell(sock, _GIVING_UP.pack(deadline.seconds))
            # Having said that, this rank is out even if the world has just become complete.
            if not _finish(exchange, Deadline(_LAST_WORD)) or exchange.result is None:
                raise RankTimeoutError(
                    f"rank 0 accepted rank {rank}, but did not complete the world "
                    f"within {deadline.seconds:g} s\n{ADVICE}",
                    [0],
                )
        if exchange.result is not None:
            raise exchange.result
    except BaseException as error:
        sock.close()
        if isinstance(error, HungUpError):
            raise RankFailedError("rank 0 ended before the world was complete", [0]) from None
        raise
    return SideChannel(rank, size, timeout=deadline.seconds, key=secret, peers={0: sock})


def _finish(exchange: Exchange[Fault | None], deadline: Deadline) -> bool:
    while not exchange.advance():
        if deadline.expired():
            return False
        sockets.ready([(exchange.sock, exchange.events)], deadline.nap())
    return True


def meet_at(
    coordinator: str, rank: int, size: int, secret: bytes, deadline: Deadline
) -> SideChannel:
    """Assemble the star around the rank 0 that listens at "host:port"."""
    found = resolve_coordinator(coordinator, deadline, _NAME_PATIENCE)
    if rank == 0:
        return host_world(open_coordinator(coordinator, size, found), size, secret, deadline)
    return join_world(rank, size, found, secret, deadline)
