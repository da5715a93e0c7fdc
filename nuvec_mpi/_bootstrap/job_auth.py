"""How the leaders of two jobs come to trust each other, and talk. No I/O: see `handshake`.

Neither knows which of its secrets the other has, so each proves all of them. What follows
is sealed under a key made from one that both have.
"""

from __future__ import annotations

import hmac
import marshal
import os
from collections.abc import Sequence
from typing import Any

from .handshake import HandshakeError, HandshakeSteps, KeyMismatchError
from .sealing import seal, unseal

#: What each side says first, and expects to hear first.
ACCEPTING = b"nuvecACC", b"nuvecCON"
CONNECTING = b"nuvecCON", b"nuvecACC"
JOINING = b"nuvecJOI", b"nuvecJOI"

_NONCE = _PROOF = 32
_MOST_SECRETS = 8
_LONGEST_MESSAGE = 1 << 26


class JobAuth:
    """One side of such a conversation. Both must have the same `topic`."""

    def __init__(self, role: tuple[bytes, bytes], secrets: Sequence[bytes], topic: bytes) -> None:
        self._role = role
        self._secrets = secrets[:_MOST_SECRETS]
        self._topic = topic
        self._ours = self._theirs = b""
        #: True on exactly one side, once they have authenticated.
        self.speaks_first = False

    def authenticate(self) -> HandshakeSteps[None]:
        """Find a secret that both sides have."""
        ours = self._role[0] + os.urandom(_NONCE)
        yield ours
        if (yield len(self._role[1])) != self._role[1]:
            raise HandshakeError("does not speak this protocol")
        theirs = self._role[1] + (yield _NONCE)
        if theirs == ours:
            raise HandshakeError("only repeats what it hears")

        def derive(secret: bytes, purpose: bytes, speaker: bytes, hearer: bytes) -> bytes:
            return hmac.digest(secret, purpose + speaker + hearer + self._topic, "sha256")

        proofs = b"".join(derive(secret, b"proof", ours, theirs) for secret in self._secrets)
        yield proofs.ljust(_PROOF * _MOST_SECRETS, b"\0")
        answer = yield _PROOF * _MOST_SECRETS
        common = [
            secret
            for secret in self._secrets
            for at in range(0, len(answer), _PROOF)
            if hmac.compare_digest(answer[at : at + _PROOF], derive(secret, b"proof", theirs, ours))
        ]
        if not common:
            raise KeyMismatchError("has no key in common with this job")
        self.speaks_first = ours < theirs
        self._ours = derive(min(common), b"words", ours, theirs)
        self._theirs = derive(min(common), b"words", theirs, ours)

    def say(self, value: Any) -> HandshakeSteps[None]:
        """Send plain values."""
        sealed = seal(self._ours, marshal.dumps(value, 4))
        self._ours = hmac.digest(self._ours, b"next", "sha256")  # so that none can be replayed
        yield len(sealed).to_bytes(4, "little") + sealed

    def hear(self) -> HandshakeSteps[Any]:
        """Return what the other side says."""
        length = int.from_bytes((yield 4), "little")
        if not 0 < length <= _LONGEST_MESSAGE:
            raise HandshakeError(f"sent a message of {length} bytes")
        try:
            data = unseal(self._theirs, (yield length))
        except ValueError:
            raise HandshakeError("sent a message that was changed on its way") from None
        self._theirs = hmac.digest(self._theirs, b"next", "sha256")
        return marshal.loads(data)
