"""Reduction operations."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._base.constants import ERR_BUFFER, ERR_OP
from .._base.errors import MPIError
from .._core.active import core
from .._data import specs
from .._data.predefined import OCTET, UNSIGNED_CHAR, TypeState
from .._data.reduce import NAMES, USER_DEFINED, OpHandle, Reduction
from .._data.sentinels import IN_PLACE
from .buffer import buffer
from .datatype.datatype import Datatype
from .handle import Handle, predefine

if TYPE_CHECKING:
    from typing_extensions import Self

    from .typing import Buffer, BufSpec

__all__ = [
    "BAND",
    "BOR",
    "BXOR",
    "LAND",
    "LOR",
    "LXOR",
    "MAX",
    "MAXLOC",
    "MIN",
    "MINLOC",
    "NO_OP",
    "OP_NULL",
    "PROD",
    "REPLACE",
    "SUM",
    "Op",
]


class Operation:
    """How to combine buffers and objects, and the program's function if it is not predefined."""

    def __init__(
        self,
        reduction: Reduction,
        on_objects: Callable[[Any, Any], Any],
        function: Callable[..., Any] | None = None,
    ) -> None:
        self.reduction = reduction
        self.on_objects = on_objects
        self.function = function


class Op(Handle[Operation], OpHandle):
    """An operation that combines two values into one."""

    __slots__ = ()
    _null_error = ERR_OP

    def __new__(cls, op: Op | None = None) -> Self:
        return super().__new__(cls, op)

    def __reduce__(self) -> str | tuple[Any, ...]:
        if self._is_predefined():
            return super().__reduce__()
        return type(self).Create, (self._live().function, self.Is_commutative())

    def __call__(self, x: Any, y: Any, /) -> Any:
        if self._state is None:
            raise ValueError("a null operation cannot be called")
        return self._state.on_objects(x, y)

    def _reduction(self) -> Reduction:
        """Return the operation on packed bytes."""
        return (self._state or self._live()).reduction

    @classmethod
    def Create(
        cls, function: Callable[[Buffer, Buffer, Datatype], None], commute: bool = False
    ) -> Self:
        """Return an operation that calls `function(inbuf, inoutbuf, datatype)`.

        For Python objects it calls `function(x, y, None)`, which returns the result.
        """
        if not callable(function):
            raise TypeError(f"an operation must be callable, not {type(function).__name__}")
        call: Callable[..., Any] = function

        def on_buffers(left: memoryview, right: memoryview, datatype: TypeState) -> None:
            handle = Datatype._of(UNSIGNED_CHAR if datatype is OCTET else datatype)
            call(buffer._of(left), buffer._of(right), handle)

        reduction = Reduction(USER_DEFINED, bool(commute), on_buffers)
        return cls._of(Operation(reduction, lambda x, y: call(x, y, None), function))

    def Free(self) -> None:
        """Give up a user-defined operation."""
        if self._live().function is None:
            raise MPIError(ERR_OP, f"{self._reduction().name} is predefined and cannot be freed")
        self._nullify()

    def Is_commutative(self) -> bool:
        """Tell whether the operands may be swapped."""
        return self._reduction().commutative

    @property
    def is_commutative(self) -> bool:
        """Whether the operands may be swapped."""
        return self.Is_commutative()

    @property
    def is_predefined(self) -> bool:
        """Whether MPI defines this operation."""
        return self._is_predefined()

    def Reduce_local(self, inbuf: BufSpec, inoutbuf: BufSpec) -> None:
        """Replace each item of `inoutbuf` with `inbuf`'s item combined with it."""
        if inbuf is IN_PLACE or inoutbuf is IN_PLACE:
            raise MPIError(ERR_BUFFER, "Reduce_local does not take IN_PLACE")
        target, source = specs.single(inoutbuf, True), specs.single(inbuf, False)
        if source.count != target.count:
            raise ValueError(f"the buffers have {source.count} and {target.count} items")
        codes = {source.element, target.element} - {0}
        if source.unit != target.unit or len(codes) > 1:
            raise ValueError("the buffers have different datatypes")
        combine, result = self._reduction().bind(target), target.pack()
        combine(source.pack(), result, result)
        if target.view is None:
            target.unpack(result)


def _located(beats: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Return the choice between two (value, location) pairs; a tie goes to the lower location."""

    def choose(x: Any, y: Any) -> Any:
        (first, here), (second, there) = x, y
        if beats(second, first) or (not beats(first, second) and there < here):
            return second, there
        return first, here

    return choose


def _define(name: str, on_objects: Callable[[Any, Any], Any], commutative: bool = True) -> Op:
    reduction = Reduction(NAMES.index(name) + 1, commutative)
    return predefine(Op._of(Operation(reduction, on_objects)), name)


OP_NULL = predefine(Op(), "OP_NULL")
MAX = _define("MAX", max)
MIN = _define("MIN", min)
SUM = _define("SUM", operator.add)
PROD = _define("PROD", operator.mul)
LAND = _define("LAND", lambda x, y: bool(x) & bool(y))
BAND = _define("BAND", operator.and_)
LOR = _define("LOR", lambda x, y: bool(x) | bool(y))
BOR = _define("BOR", operator.or_)
LXOR = _define("LXOR", lambda x, y: bool(x) ^ bool(y))
BXOR = _define("BXOR", operator.xor)
MAXLOC = _define("MAXLOC", _located(operator.gt))
MINLOC = _define("MINLOC", _located(operator.lt))
REPLACE = _define("REPLACE", lambda x, y: y, commutative=False)
NO_OP = _define("NO_OP", lambda x, y: x, commutative=False)

core.register("operations", [globals()[name]._state for name in NAMES])
