"""The constants that stand where a buffer would."""

from __future__ import annotations

from typing import Any, ClassVar, Final, final


class Sentinel:
    """An address with a special meaning. Each subclass has a single instance."""

    __slots__ = ()
    _name: ClassVar[str]
    _address: ClassVar[int]

    def __new__(cls) -> Any:
        return globals().get(cls._name, object.__new__(cls))

    def __int__(self) -> int:
        return self._address

    def __bool__(self) -> bool:
        return self._address != 0

    def __hash__(self) -> int:
        return hash(self._address)

    def __eq__(self, other: object, /) -> bool:
        return self is other or (isinstance(other, int) and other == self._address)

    def __buffer__(self, flags: int, /) -> memoryview:
        return memoryview(bytearray())

    def __repr__(self) -> str:
        return self._name

    def __reduce__(self) -> str:
        return self._name


@final
class BottomType(Sentinel):
    """The type of BOTTOM: the address from which absolute addresses count."""

    __slots__ = ()
    _name = "BOTTOM"
    _address = 0

    def __index__(self) -> int:
        return self._address


@final
class InPlaceType(Sentinel):
    """The type of IN_PLACE: a collective's input is in its output buffer."""

    __slots__ = ()
    _name = "IN_PLACE"
    _address = -1


@final
class BufferAutomaticType(Sentinel):
    """The type of BUFFER_AUTOMATIC: buffered sends take the memory that they need."""

    __slots__ = ()
    _name = "BUFFER_AUTOMATIC"
    _address = -2


BOTTOM: Final = BottomType()
IN_PLACE: Final = InPlaceType()
BUFFER_AUTOMATIC: Final = BufferAutomaticType()


def is_in_place(spec: object) -> bool:
    """Tell whether a collective's argument is IN_PLACE, None or `[IN_PLACE, ...]`."""
    if type(spec) is list or type(spec) is tuple:
        return len(spec) > 0 and spec[0] is IN_PLACE
    return spec is IN_PLACE or spec is None
