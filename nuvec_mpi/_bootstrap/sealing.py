"""Hiding a short message, such as another job's key, from all who lack a secret.

The standard library has no cipher. SHAKE-256 of a key and a nonce is the key stream here,
and an HMAC of the result shows any change.
"""

from __future__ import annotations

import hashlib
import hmac
import os

_NONCE = _TAG = 32


def _mask(secret: bytes, nonce: bytes, data: bytes) -> bytes:
    stream = hashlib.shake_256(hmac.digest(secret, b"stream" + nonce, "sha256")).digest(len(data))
    masked = int.from_bytes(data, "little") ^ int.from_bytes(stream, "little")
    return masked.to_bytes(len(data), "little")


def seal(secret: bytes, data: bytes) -> bytes:
    """Return `data` in a form that only `unseal` with the same secret can read."""
    nonce = os.urandom(_NONCE)
    body = nonce + _mask(secret, nonce, data)
    return hmac.digest(secret, b"tag" + body, "sha256") + body


def unseal(secret: bytes, sealed: bytes) -> bytes:
    """Return what was sealed, or raise ValueError."""
    tag, body = sealed[:_TAG], sealed[_TAG:]
    if not hmac.compare_digest(tag, hmac.digest(secret, b"tag" + body, "sha256")):
        raise ValueError("the message was changed on its way, or sealed with another key")
    return _mask(secret, body[:_NONCE], body[_NONCE:])
