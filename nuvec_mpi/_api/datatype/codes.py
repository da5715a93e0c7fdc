"""Describing a datatype to others: numpy's codes, and the arguments that it was made from."""

from __future__ import annotations

from ..._base import constants as c
from ..._base.errors import MPIError
from ..._data.atoms import LONG, LONG_DOUBLE
from ..._data.predefined import NAMED, TypeState

COMBINERS = {
    value: name.removeprefix("COMBINER_")
    for name, value in vars(c).items()
    if name.startswith("COMBINER_")
}
F90_COMBINERS = (c.COMBINER_F90_INTEGER, c.COMBINER_F90_REAL, c.COMBINER_F90_COMPLEX)
PREDEFINED_COMBINERS = (c.COMBINER_NAMED, *F90_COMBINERS)

_TYPECLASSES = {
    c.TYPECLASS_LOGICAL: "LOGICAL",
    c.TYPECLASS_INTEGER: "INTEGER",
    c.TYPECLASS_REAL: "REAL",
    c.TYPECLASS_COMPLEX: "COMPLEX",
}
# numpy's letter for each sized code.
_LETTERS = {
    f"f{LONG_DOUBLE}": "g",
    f"c{2 * LONG_DOUBLE}": "G",
    "i8": "l" if LONG == 8 else "q",
    "u8": "L" if LONG == 8 else "Q",
    **dict(zip(("b1", "i1", "i2", "i4", "u1", "u2", "u4"), "?bhiBHI", strict=True)),
    **dict(zip(("f2", "f4", "f8", "c4", "c8", "c16"), "efdEFD", strict=True)),
}
# Size, decimal precision and decimal exponent range of Fortran's kinds of number.
_INTEGER_KINDS = ((1, 0, 2), (2, 0, 4), (4, 0, 9), (8, 0, 18), (16, 0, 38))
_REAL_KINDS = ((4, 6, 37), (8, 15, 307), (16, 18, 4931))

_f90_types: dict[tuple[int, ...], TypeState] = {}


def typechar(state: TypeState) -> str:
    """Return numpy's letter for a type."""
    code = state.code or "V"
    return code if len(code) == 1 else _LETTERS.get(code, "V")


def typestr(state: TypeState) -> str:
    """Return numpy's kind and size for a type."""
    atom = state.layout.atom
    if state.code is None or atom is None:
        return f"V{max(state.layout.extent, 0)}"
    if len(state.code) > 1:
        return state.code
    return f"{atom.kind}1" if atom.kind in "SU" else atom.dtype


def match_size(typeclass: int, size: int) -> TypeState:
    """Return the Fortran type of a class and a size."""
    state = NAMED.get(f"{_TYPECLASSES.get(typeclass)}{size}")
    if state is None:
        raise MPIError(c.ERR_ARG, f"type class {typeclass} has no datatype of {size} bytes")
    return state


def f90(combiner: int, **wanted: int) -> TypeState:
    """Return the type of the smallest Fortran kind with precision `p` and exponent range `r`."""
    key = combiner, *wanted.values()
    if key not in _f90_types:
        kinds = _INTEGER_KINDS if combiner == c.COMBINER_F90_INTEGER else _REAL_KINDS
        sizes = [size for size, p, r in kinds if wanted.get("p", 0) <= p and wanted["r"] <= r]
        if not sizes or all(value == c.UNDEFINED for value in wanted.values()):
            raise MPIError(c.ERR_ARG, f"no Fortran type has {wanted}")
        size = sizes[0] * (2 if combiner == c.COMBINER_F90_COMPLEX else 1)
        like = NAMED[f"{COMBINERS[combiner].removeprefix('F90_')}{size}"]
        state = TypeState(like.layout, combiner, None, wanted).commit()
        state.code = like.code
        _f90_types.setdefault(key, state)
    return _f90_types[key]


def contents(state: TypeState) -> tuple[list[int], list[int], list[TypeState]]:
    """Return a type's arguments as the standard lists them: integers, large counts and types."""
    given = dict(state.parameters)
    types = list(given.pop("datatypes", [state.base] if state.base else []))
    flat: list[int] = []
    if state.combiner == c.COMBINER_DARRAY:
        sizes = given.pop("gsizes")
        grid = *given["distribs"], *given["dargs"], *given["psizes"]
        return [given["size"], given["rank"], len(sizes), *grid, given["order"]], [*sizes], types
    integers = [len(given["sizes"]), given.pop("order")] if "order" in given else []
    if "displacements" in given:
        flat.append(len(given["displacements"]))
    for value in given.values():
        flat += value if isinstance(value, list) else [value]
    return (flat, [], types) if state.combiner in F90_COMBINERS else (integers, flat, types)
