"""`MPI.pickle`: how the lowercase methods serialize objects."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from operator import index
from typing import TYPE_CHECKING, Any

from .._data import pickling
from .buffer import buffer
from .handle import PUBLIC_MODULE

if TYPE_CHECKING:
    from pickle import PickleBuffer

    from typing_extensions import Self

    from .typing import Buffer

__all__ = ["Pickle", "pickle"]

_THRESHOLD = int(os.environ.get("MPI4PY_PICKLE_THRESHOLD", 256 * 1024))


class Pickle:
    """A serializer. To send with dill, call `MPI.pickle.__init__(dill.dumps, dill.loads)`."""

    __slots__ = ("_codec", "_threshold")
    __module__ = PUBLIC_MODULE

    _codec: pickling.Codec
    _threshold: int

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = object.__new__(cls)
        self._codec, self._threshold = pickling.Codec(), _THRESHOLD
        return self

    def __init__(
        self,
        dumps: Callable[[Any, int], bytes] | None = None,
        loads: Callable[[Buffer], Any] | None = None,
        protocol: int | None = None,
        threshold: int | None = None,
    ) -> None:
        self._codec.configure(dumps, loads, protocol)
        self.THRESHOLD = threshold

    def dumps(self, obj: Any) -> bytes:
        """Return an object serialized."""
        return self._codec.encode(obj)

    def loads(self, data: Buffer) -> Any:
        """Return the object that was serialized."""
        return self._codec.loads(data)

    def dumps_oob(self, obj: Any) -> tuple[bytes, list[buffer]]:
        """Return an object serialized, and apart from it its buffers of THRESHOLD bytes or more."""
        apart: list[buffer] = []

        def in_band(candidate: PickleBuffer) -> bool:
            raw = candidate.raw()
            if raw.nbytes >= self._threshold:
                apart.append(buffer._of(raw, raw.obj))
            return raw.nbytes < self._threshold

        protocol = max(self._codec.protocol or 0, 5)
        return self._codec.dumps(obj, protocol, buffer_callback=in_band), apart

    def loads_oob(self, data: Buffer, buffers: Iterable[Buffer]) -> Any:
        """Return the object that `dumps_oob` serialized."""
        return self._codec.loads(data, buffers=buffers)

    @property
    def PROTOCOL(self) -> int | None:
        """The protocol that is asked of `dumps`, if any."""
        return self._codec.protocol

    @PROTOCOL.setter
    def PROTOCOL(self, protocol: int | None) -> None:
        self._codec.configure(self._codec.dumps, self._codec.loads, protocol)

    @property
    def THRESHOLD(self) -> int:
        """The size from which `dumps_oob` keeps a buffer apart."""
        return self._threshold

    @THRESHOLD.setter
    def THRESHOLD(self, threshold: int | None) -> None:
        self._threshold = _THRESHOLD if threshold is None else index(threshold)


pickle = Pickle()
pickle._codec = pickling.CODEC
