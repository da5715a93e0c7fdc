"""What all MPI handles share: equality, copying, pickling, freeing and integer names."""

from __future__ import annotations

import copyreg
import weakref
from _thread import RLock
from collections.abc import Callable
from itertools import count
from operator import index
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from .._base.constants import ERR_ARG, ERR_OTHER
from .._base.errors import MPIError

if TYPE_CHECKING:
    from typing_extensions import Self

State = TypeVar("State")
AnyHandle = TypeVar("AnyHandle", bound="Handle[Any]")
Kind = TypeVar("Kind")

PUBLIC_MODULE = "nuvec_mpi.MPI"

_constants: dict[int, str] = {}  # names, by the id of the module constant
_predefined: dict[tuple[tuple[type], int], Handle[Any]] = {}  # constants, by family and id of state

# Integers for states are given out on request, and last as long as the state does.
_numbering = RLock()
_next_number = count(1)
_numbers: dict[int, int] = {}
_numbered: dict[int, tuple[tuple[type], weakref.ref[Any]]] = {}
#: These raise if a real MPI library is to get an integer. They are told if only C can want it.
export_checks: list[Callable[[bool], None]] = []


class Handle(Generic[State]):
    """A reference to state that other handles may share. A null handle has none."""

    __slots__ = ("__weakref__", "_state")

    _state: State | None
    _family: ClassVar[tuple[type]]  # handles compare with, and copy, others of their family
    _null_error: ClassVar[int] = ERR_ARG

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if Handle in cls.__bases__:
            cls._family = (cls,)  # not the class itself: tools that walk attributes would loop
        if cls.__module__.startswith(f"{__package__}."):
            cls.__module__ = PUBLIC_MODULE

    def __new__(cls, handle: Handle[State] | None = None) -> Self:
        if handle is None:
            return cls._of(None)
        if not isinstance(handle, cls._family):
            raise TypeError(f"cannot make {cls.__name__} from {type(handle).__name__}")
        return cls._of(handle._state)

    @classmethod
    def _of(cls, state: State | None) -> Self:
        """Return a new handle on `state`, without running a subclass's constructor."""
        self = object.__new__(cls)
        self._state = state
        return self

    @classmethod
    def _revive(cls, state: State | None) -> Self:
        """Return a handle on a state found by its integer. A family may choose the class."""
        return cls._of(state)

    def _live(self) -> State:
        """Return the state, which a null handle lacks."""
        state = self._state
        if state is None:
            raise MPIError(self._null_error, f"this {type(self).__name__} is null or was freed")
        return state

    def _is_constant(self) -> bool:
        """Tell whether this very object is a constant of the module."""
        return id(self) in _constants

    def _is_predefined(self) -> bool:
        """Tell whether this handle equals a constant of the module."""
        return (self._family, id(self._state)) in _predefined

    def _nullify(self) -> None:
        """Become null, as a freed handle does, unless this is a constant of the module."""
        if id(self) not in _constants:
            self._state = None

    def _dispose(self) -> None:
        """Do the work of `free`. A class whose method is not called `Free` overrides this."""
        self.Free()  # type: ignore[attr-defined]

    def __eq__(self, other: object, /) -> bool:
        if isinstance(other, Handle) and other._family is self._family:
            return self._state is other._state
        return NotImplemented

    def __ne__(self, other: object, /) -> bool:
        if isinstance(other, Handle) and other._family is self._family:
            return self._state is not other._state
        return NotImplemented

    def __bool__(self) -> bool:
        return self._state is not None

    def __reduce__(self) -> str | tuple[Any, ...]:
        if self._is_constant():
            return _constants[id(self)]
        constant = _predefined.get((self._family, id(self._state)))
        if constant is None:
            raise ValueError(f"cannot serialize a {type(self).__name__} that is not predefined")
        return copyreg.__newobj__, (type(self), constant)  # type: ignore[attr-defined]

    def free(self) -> None:
        """Free the object, unless it is null or predefined."""
        if self._state is None or self._is_predefined():
            self._nullify()
        else:
            self._dispose()

    @property
    def handle(self) -> int:
        """An integer that names the object in this process."""
        return self.toint()

    def tohandle(self) -> int:
        """Return `handle`."""
        return self.toint()

    @classmethod
    def fromhandle(cls, handle: int) -> Self:
        """Return the object whose `handle` is given."""
        return cls.fromint(handle)

    def toint(self) -> int:
        """Return an integer that names the object in this process."""
        for check in export_checks:
            check(False)
        state = self._state
        if state is None:
            return 0
        key = id(state)
        with _numbering:
            if key not in _numbers:
                number = next(_next_number)
                reference = weakref.ref(state, lambda _: _numbered.pop(_numbers.pop(key)))
                _numbers[key], _numbered[number] = number, (self._family, reference)
            return _numbers[key]

    @classmethod
    def fromint(cls, arg: int, /) -> Self:
        """Return the object for which `toint` gave `arg`."""
        if index(arg) == 0:
            return cls._revive(None)
        family, reference = _numbered.get(index(arg), (None, None))
        if reference is None or family is not cls._family:
            raise MPIError(cls._null_error, f"no {cls.__name__} has the handle {arg}")
        return cls._revive(reference())

    def py2f(self) -> int:
        """Return the integer of `toint`. Compiled MPI code cannot use it."""
        return self.toint()

    @classmethod
    def f2py(cls, arg: int) -> Self:
        """Return the object for which `py2f` gave `arg`."""
        return cls.fromint(arg)


def predefine(handle: AnyHandle, name: str) -> AnyHandle:
    """Mark `handle` as the constant `MPI.<name>`, and return it."""
    _constants[id(handle)] = name
    _predefined.setdefault((handle._family, id(handle._state)), handle)
    return handle


def expect(value: object, kind: type[Kind]) -> Kind:
    """Return an argument that must be of a certain class."""
    if not isinstance(value, kind):
        raise TypeError(f"expected {kind.__name__}, got {type(value).__name__}")
    return value


def as_text(value: str | bytes) -> str:
    """Return a string argument, which may be given as bytes."""
    return value.decode() if isinstance(value, bytes) else expect(value, str)


def callback_error(error: Exception) -> MPIError:
    """Print what a program's callback raised, and return the error for the call that ran it."""
    import traceback  # here, to keep start-up short

    traceback.print_exception(error)
    if isinstance(error, MPIError):
        return error
    return MPIError(ERR_OTHER, f"a callback raised {error!r}")
