"""The portable representation "external32": big-endian, with sizes that the standard fixes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from .._base.constants import ERR_CONVERSION
from .._base.errors import MPIError
from .atoms import X87, Atom
from .layout import Layout
from .memory import allocate

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Bytes = NDArray[Any]  # of uint8; the last axis holds one item or element


def encode(layout: Layout, packed: memoryview) -> memoryview:
    """Return whole packed items in external32."""
    external = allocate(len(packed) // (layout.size or 1) * layout.external_size)
    for atom, ours, theirs in _elements(layout, packed, external):
        if _is_x87(atom):
            theirs[...] = _to_quadruple(ours)
        elif atom.size == atom.external:
            theirs[...] = _big_endian(ours)
        else:
            theirs[...] = _resize_integers(ours, atom, "=", f">{atom.dtype[0]}{atom.external}")
    return external


def decode(layout: Layout, external: memoryview) -> memoryview:
    """Return whole items in external32 as packed ones."""
    packed = allocate(len(external) // (layout.external_size or 1) * layout.size)
    for atom, ours, theirs in _elements(layout, packed, external):
        if _is_x87(atom):
            ours[...] = _from_quadruple(theirs)[..., : atom.size]
        elif atom.size == atom.external:
            ours[...] = _big_endian(theirs)
        else:
            ours[...] = _resize_integers(theirs, atom, ">", atom.dtype)
    return packed


def _elements(
    layout: Layout, packed: memoryview, external: memoryview
) -> Iterator[tuple[Atom, Bytes, Bytes]]:
    """Yield each atom of a layout, with all its places in both representations."""
    import numpy as np  # here, to keep start-up short

    if packed:
        yield from _descend(layout, np.frombuffer(packed, "u1"), np.frombuffer(external, "u1"))


def _descend(layout: Layout, ours: Bytes, theirs: Bytes) -> Iterator[tuple[Atom, Bytes, Bytes]]:
    atom = layout.atom
    if atom is not None:
        if atom.kind == "c":
            atom = atom._replace(kind="f", size=atom.size // 2, external=atom.external // 2)
        yield atom, _split(ours, atom.size), _split(theirs, atom.external)
        return
    ours, theirs = _split(ours, layout.size), _split(theirs, layout.external_size)
    for field, count in layout.fields:
        size, external_size = count * field.size, count * field.external_size
        yield from _descend(field, ours[..., :size], theirs[..., :external_size])
        ours, theirs = ours[..., size:], theirs[..., external_size:]


def _split(data: Bytes, size: int) -> Bytes:
    return data.reshape(*data.shape[:-1], -1, size)


def _big_endian(data: Bytes) -> Bytes:
    import numpy as np  # here, to keep start-up short

    return data[..., ::-1] if np.little_endian else data


def _resize_integers(data: Bytes, atom: Atom, byte_order: str, target: str) -> Bytes:
    values = data.copy().view(f"{byte_order}{atom.dtype[0]}{data.shape[-1]}")
    resized = values.astype(target)
    if (resized != values).any():
        value = values[resized != values][0]
        raise MPIError(
            ERR_CONVERSION,
            f"{value} does not fit the {resized.itemsize} bytes that its type has in external32 "
            "or in memory; use a type of fixed width, such as INT64_T",
        )
    return resized.view("u1")


def _is_x87(atom: Atom) -> bool:
    return X87 and atom.kind == "f" and atom.size > 8


# Both formats have a sign and 15 bits of exponent. Then x87 has a leading bit and 63 more, where
# IEEE's quadruple precision has 112 bits and implies the leading one.


def _to_quadruple(data: Bytes) -> Bytes:
    import numpy as np  # here, to keep start-up short

    fraction = data[..., :8].copy().view("<u8") << np.uint64(1)
    head = data[..., 8:10].copy().view("<u2").astype("u8")
    words = head << np.uint64(48) | fraction >> np.uint64(16), fraction << np.uint64(48)
    return np.concatenate(words, axis=-1).astype(">u8").view("u1")


def _from_quadruple(data: Bytes) -> Bytes:
    import numpy as np  # here, to keep start-up short

    words = data.copy().view(">u8").astype("u8")
    high, low = words[..., :1], words[..., 1:]
    head = high >> np.uint64(48)
    leading = (head & np.uint64(0x7FFF) != 0).astype("u8") << np.uint64(63)
    fraction = (high << np.uint64(16) | low >> np.uint64(48)) >> np.uint64(1)
    return np.concatenate((leading | fraction, head), axis=-1).view("u1")
