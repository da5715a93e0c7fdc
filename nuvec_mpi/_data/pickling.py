"""Turning objects into message payloads and back, without copying their large buffers.

A payload with large buffers is a list: glue, buffer, glue, buffer, ..., glue. The glue is pickle
opcodes, chosen so that the parts joined are an ordinary pickle of the object, which a program
may receive as bytes and load itself.
"""

from __future__ import annotations

import io
import os
import sys

# The module `pickle` adds only a slow import to these.
from _pickle import Pickler, dumps, loads
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .memory import allocate

if TYPE_CHECKING:
    from pickle import PickleBuffer

Payload = bytes | list[memoryview]

PROTOCOL = int(os.environ.get("MPI4PY_PICKLE_PROTOCOL", 5))
OUT_OF_BAND = 32 * 1024  # a buffer of this size travels as a part of its own
_JOINED = 64 * 1024  # unless the whole is small enough to be sent eagerly, which needs one piece

_OPEN_CALL = b"\x80\x05c" + __name__.encode() + b"\n_assemble\n("  # PROTO 5, GLOBAL, MARK
_BYTEARRAY, _BYTES = b"\x96", b"\x8e"  # each is followed by a length of 8 bytes
_HEADER = 9
_CLOSE_CALL = b"tR."  # TUPLE, REDUCE, STOP


class Codec:
    """A pair of functions that serialize objects, and the protocol to ask of them."""

    __slots__ = ("dumps", "loads", "observer", "protocol", "standard")

    def __init__(self) -> None:
        #: Called with each payload that `dump` makes and True, or that `load` takes and False.
        self.observer: Callable[[Payload | memoryview, bool], None] | None = None
        self.configure(None, None, None)

    def configure(
        self,
        dumper: Callable[..., bytes] | None,
        loader: Callable[..., Any] | None,
        protocol: int | None,
    ) -> None:
        """Choose the functions and the protocol; None stands for pickle's own."""
        self.dumps: Callable[..., bytes] = dumps if dumper is None else dumper
        self.loads: Callable[..., Any] = loads if loader is None else loader
        self.protocol = PROTOCOL if protocol is None and self.dumps is dumps else protocol
        self.standard = self.dumps is dumps and self.loads is loads and self.protocol in (5, -1)

    def encode(self, obj: Any) -> bytes:
        """Return `obj` serialized in one piece."""
        return self.dumps(obj) if self.protocol is None else self.dumps(obj, self.protocol)


CODEC = Codec()  # the one behind MPI.pickle


class _Apart(list[memoryview]):
    """Collects the buffers that travel as parts of their own, when pickle calls it."""

    __slots__ = ()

    def __call__(self, buffer: PickleBuffer) -> bool:
        raw = buffer.raw()
        if raw.nbytes < OUT_OF_BAND and not raw.readonly:
            return True
        self.append(raw)
        return False


def dump(obj: Any) -> Payload:
    """Return the payload for `obj`. If it is a list, its parts alias the object's memory."""
    if not CODEC.standard:
        return _observed(bytes(CODEC.encode(obj)))
    apart = _Apart()
    data = dumps(obj, 5, buffer_callback=apart)
    if not apart:
        return data if CODEC.observer is None else _observed(data)
    if any(raw.readonly for raw in apart):
        apart.clear()
        stream = io.BytesIO()
        _ThawingPickler(stream, 5, buffer_callback=apart).dump(obj)
        data = stream.getvalue()
    return _observed(_glue(data, apart))


def _observed(payload: Payload) -> Payload:
    if CODEC.observer is not None:
        CODEC.observer(payload, True)
    return payload


def load(payload: bytes | memoryview | list[memoryview]) -> Any:
    """Return the object in a payload. It may keep the parts of a list as its own memory."""
    if CODEC.observer is not None:
        CODEC.observer(payload, False)
    if type(payload) is bytes and payload and CODEC.standard:
        return loads(payload)
    if isinstance(payload, list):
        if len(payload) > 2 and payload[0][: len(_OPEN_CALL)] == _OPEN_CALL:
            return loads(payload[-1][_HEADER:], buffers=payload[1::2])
        payload = b"".join(payload)
    if not payload:
        return None
    return loads(payload) if CODEC.standard else CODEC.loads(memoryview(payload))


def snapshot(payload: Payload) -> Payload:
    """Return a payload that no longer aliases the object that it came from."""
    if not isinstance(payload, list):
        return payload
    copies = [allocate(part.nbytes) for part in payload]
    for copy, part in zip(copies, payload, strict=True):
        copy[:] = part
    return copies


class _ThawingPickler(Pickler):
    """Pickles a read-only array as a writable one: pickle would keep it read-only."""

    def reducer_override(self, obj: Any) -> Any:
        numpy = sys.modules.get("numpy")
        if numpy is not None and type(obj) is numpy.ndarray and not obj.flags.writeable:
            return obj.copy(order="A").__reduce_ex__(5)
        return NotImplemented


def _glue(data: bytes, buffers: list[memoryview]) -> Payload:
    if not buffers:
        return data
    parts = []
    lead = _OPEN_CALL
    for buffer in buffers:
        parts += [memoryview(lead + _BYTEARRAY + buffer.nbytes.to_bytes(8, "little")), buffer]
        lead = b""
    parts.append(memoryview(b"".join((_BYTES, len(data).to_bytes(8, "little"), data, _CLOSE_CALL))))
    is_large = sum(map(len, parts)) > _JOINED and any(len(each) >= OUT_OF_BAND for each in buffers)
    return parts if is_large else b"".join(parts)


def _assemble(*parts: Any) -> Any:
    """Load a pickle that follows its buffers. The glue calls this by name."""
    return loads(parts[-1], buffers=parts[:-1])
