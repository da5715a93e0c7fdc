"""The handshake by which two ranks prove to each other that they hold one secret.

Each side is a generator that does no I/O. It yields `bytes` to have them sent, or an `int`
to have exactly so many bytes read and sent back in. `Exchange` runs one on a socket.
"""

from __future__ import annotations

import hashlib
import hmac
import os
import socket
from collections.abc import Generator
from select import POLLIN, POLLOUT
from typing import Generic, TypeVar

from .._base.errors import SettingError

T = TypeVar("T")
HandshakeSteps = Generator[bytes | int, bytes, T]

#: What a side channel's connector says first when it has a key.
MAGIC = b"nuvecPSK"
#: Sent in place of a proof by a rank 0 whose world is already complete.
BUSY = b"nuvec-mpi: this world is already assembled".ljust(64, b".")
SHORTEST_SECRET = 16
_NONCE = _PROOF = 32
#: Eight bytes that spell a larger number are some other protocol, not a mistaken rank.
_LARGEST_RANK = 2**32 - 1


class HandshakeError(Exception):
    """The peer was not accepted. The text goes on from "it"; `rank` is the one it claimed."""

    def __init__(self, text: str, rank: int | None = None) -> None:
        super().__init__(text)
        self.rank = rank


class KeyMismatchError(HandshakeError):
    """The peer speaks this protocol, but has another key, or only one side has a key."""


class BusyError(HandshakeError):
    """The port belongs to a world that is already assembled."""


class HungUpError(HandshakeError):
    """The connection ended before the handshake did."""


def checked_secret(secret: object, name: str = "the key") -> bytes:
    """Return a caller's secret as bytes, or say what is wrong without showing it."""
    if isinstance(secret, str):
        secret = os.fsencode(secret)
    if not isinstance(secret, bytes | bytearray | memoryview):
        raise TypeError(f"{name} must be bytes or str, not {type(secret).__name__}")
    data = bytes(secret)
    if len(data) < SHORTEST_SECRET:
        raise SettingError(
            f"{name} is too short: it has {len(data)} bytes and needs at least {SHORTEST_SECRET}"
        )
    return data


def encode(number: int) -> bytes:
    """Return an integer as it travels: unsigned, 64 bits, little-endian."""
    return number.to_bytes(8, "little")


def decode(data: bytes) -> int:
    """Return the integer that `encode` made."""
    return int.from_bytes(data, "little")


def _proof(secret: bytes, transcript: bytes) -> bytes:
    key = hashlib.sha256(b"nuvec-distributed-key" + secret).digest()
    return hmac.digest(key, transcript, "sha256")


def as_connector(
    key: bytes, rank: int, acceptor: int, magic: bytes = MAGIC
) -> HandshakeSteps[None]:
    """Check that the peer is rank `acceptor` and has the secret `key`, then prove the same."""
    ours = os.urandom(_NONCE)
    ranks = encode(rank) + encode(acceptor)
    yield magic + ours + encode(rank)
    reply = yield _NONCE + _PROOF
    if reply == BUSY:
        raise BusyError("belongs to a world that is already assembled")
    theirs, proof = reply[:_NONCE], reply[_NONCE:]
    if not hmac.compare_digest(proof, _proof(key, b"A" + ours + theirs + ranks)):
        raise KeyMismatchError("has a different key", acceptor)
    yield _proof(key, b"C" + theirs + ours + ranks)


def as_acceptor(key: bytes, rank: int, magic: bytes = MAGIC) -> HandshakeSteps[int]:
    """Prove that this is `rank` with the secret `key`; return the rank that the peer proves."""
    greeting = yield len(magic)
    if greeting not in (magic, MAGIC):
        raise KeyMismatchError("has no key, but this rank has one", _as_rank(greeting))
    hello = yield _NONCE + 8
    theirs, peer = hello[:_NONCE], decode(hello[_NONCE:])
    if greeting != magic:
        yield BUSY
        raise BusyError("wants to join a world that is already assembled", peer)
    ours = os.urandom(_NONCE)
    ranks = encode(peer) + encode(rank)
    try:
        yield ours + _proof(key, b"A" + theirs + ours + ranks)
        proof = yield _PROOF
    except HungUpError:
        # A connector with another key sees that first, and leaves without a word.
        raise KeyMismatchError("hung up at our proof, so its key is different", peer) from None
    if not hmac.compare_digest(proof, _proof(key, b"C" + ours + theirs + ranks)):
        raise KeyMismatchError("has a different key", peer)
    return peer


def as_keyless_connector(rank: int) -> HandshakeSteps[None]:
    """Say which rank this is, and prove nothing."""
    yield encode(rank)


def as_keyless_acceptor() -> HandshakeSteps[int]:
    """Return the rank that the peer says it is."""
    greeting = yield 8
    if greeting == MAGIC:
        raise KeyMismatchError("has a key, but this rank has none")
    return _as_rank(greeting)


def _as_rank(greeting: bytes) -> int:
    if decode(greeting) > _LARGEST_RANK:
        raise HandshakeError(f"is not a rank: it began with {greeting!r}")
    return decode(greeting)


class Exchange(Generic[T]):
    """Runs one side's steps on a non-blocking socket, never reading past what they ask for."""

    #: What the steps returned, once `advance` has said that they are done.
    result: T

    def __init__(self, sock: socket.socket, steps: HandshakeSteps[T]) -> None:
        self.sock = sock
        #: Whether the peer has sent anything at all.
        self.heard = False
        self._steps = steps
        self._read = b""
        self._step: bytes | int | None = next(steps)

    @property
    def events(self) -> int:
        """What to poll for before the next `advance`."""
        return POLLIN if isinstance(self._step, int) else POLLOUT

    def advance(self) -> bool:
        """Go as far as the socket allows; return whether the steps are done."""
        try:
            while self._step is not None:
                try:
                    self._transfer(self._step)
                except BlockingIOError:
                    return False
                except OSError as error:
                    why = f"broke off the handshake ({error.strerror})"
                    self._step = self._steps.throw(HungUpError(why))
        except StopIteration as end:
            self._step = None
            self.result = end.value
        return True

    def _transfer(self, step: bytes | int) -> None:
        if isinstance(step, bytes):
            self._step = step[self.sock.send(step) :] or next(self._steps)
            return
        if len(self._read) < step:
            chunk = self.sock.recv(min(step - len(self._read), 1 << 16))
            if not chunk:
                self._step = self._steps.throw(HungUpError("hung up during the handshake"))
                return
            self.heard = True
            self._read += chunk
        if len(self._read) == step:
            data, self._read = self._read, b""
            self._step = self._steps.send(data)
