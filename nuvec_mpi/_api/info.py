"""Info objects: hints, as strings under string keys."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import index
from typing import TYPE_CHECKING, Any

from .._base.constants import (
    ERR_ARG,
    ERR_INFO,
    ERR_INFO_KEY,
    ERR_INFO_NOKEY,
    ERR_INFO_VALUE,
    MAX_INFO_KEY,
    MAX_INFO_VAL,
)
from .._base.errors import MPIError
from .handle import Handle, as_text, expect, predefine

if TYPE_CHECKING:
    from typing_extensions import Self

__all__ = ["INFO_ENV", "INFO_NULL", "Info"]


class Hints(dict[str, str]):
    """The pairs of an info object. Unlike a plain dict, it can be referenced weakly."""


class Info(Handle[Hints]):
    """Hints for MPI calls, which also work as a dictionary of strings."""

    __slots__ = ()
    _null_error = ERR_INFO

    def __new__(cls, info: Info | None = None) -> Self:
        return super().__new__(cls, info)

    def __reduce__(self) -> str | tuple[Any, ...]:
        if self._is_predefined():
            return super().__reduce__()
        return type(self).Create, (self.items(),)

    @classmethod
    def Create(
        cls, items: Info | Mapping[str, str] | Iterable[tuple[str, str]] | None = None
    ) -> Self:
        """Return a new info object, empty or with the given pairs."""
        info = cls._of(Hints())
        if items is not None:
            info.update(items)
        return info

    @classmethod
    def Create_env(cls, args: Sequence[str] | None = None) -> Self:
        """Return a new info object like INFO_ENV, for the command line `args` if given."""
        hints = Hints(INFO_ENV._live())
        if args is not None:
            hints.pop("command", None)
            hints.pop("argv", None)
            hints.update(_command([args] if isinstance(args, str | bytes) else args))
        return cls._of(hints)

    def Free(self) -> None:
        """Give up this handle."""
        if self._live() is INFO_ENV._state:
            raise MPIError(ERR_INFO, "INFO_ENV cannot be freed")
        self._nullify()

    def Dup(self) -> Self:
        """Return a copy."""
        return self._of(Hints(self._live()))

    def Get(self, key: str) -> str | None:
        """Return the value of a key, or None."""
        return self._live().get(_key(key))

    def Set(self, key: str, value: str) -> None:
        """Set the value of a key."""
        hints, value = self._live(), as_text(value)
        if len(value) > MAX_INFO_VAL:
            raise MPIError(ERR_INFO_VALUE, f"a value has at most {MAX_INFO_VAL} characters")
        hints[_key(key)] = value

    def Delete(self, key: str) -> None:
        """Remove a key, which must be set."""
        if self._live().pop(_key(key), None) is None:
            raise MPIError(ERR_INFO_NOKEY, repr(key))

    def Get_nkeys(self) -> int:
        """Return the number of keys."""
        return len(self._live())

    def Get_nthkey(self, n: int) -> str:
        """Return a key by its position."""
        keys = list(self._live())
        if not 0 <= index(n) < len(keys):
            raise MPIError(ERR_ARG, f"there is no key number {n} among {len(keys)}")
        return keys[n]

    # As a dictionary, a null handle is empty and stays so.

    def __len__(self) -> int:
        return len(self._state or ())

    def __contains__(self, key: str, /) -> bool:
        return self.get(key) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __getitem__(self, key: str, /) -> str:
        value = self.get(key)
        if value is None:
            raise KeyError(key)
        return value

    def __setitem__(self, key: str, value: str, /) -> None:
        if not self:
            raise KeyError(key)
        self.Set(key, value)

    def __delitem__(self, key: str, /) -> None:
        self.pop(key)

    def get(self, key: str, default: str | None = None) -> str | None:
        """Return the value of a key, or `default`."""
        return default if self._state is None else self._state.get(_key(key), default)

    def keys(self) -> list[str]:
        """Return the keys."""
        return list(self._state or ())

    def values(self) -> list[str]:
        """Return the values."""
        return [value for _, value in self.items()]

    def items(self) -> list[tuple[str, str]]:
        """Return the (key, value) pairs."""
        return list(self._state.items()) if self._state else []

    def update(
        self, items: Info | Mapping[str, str] | Iterable[tuple[str, str]] = (), **kwds: str
    ) -> None:
        """Set several keys."""
        if not self:
            raise KeyError("a null Info cannot hold keys")
        for key, value in (dict(items) | kwds).items():
            self.Set(key, value)

    def pop(self, key: str, *default: str) -> str:
        """Remove a key and return its value, or the default if it is not set."""
        if default and key not in self:
            (value,) = default
        else:
            value = self[key]
            self.Delete(key)
        return value

    def popitem(self) -> tuple[str, str]:
        """Remove and return the last pair."""
        return (self._state or {}).popitem()

    def copy(self) -> Self:
        """Return a copy, which is null if this is."""
        return self.Dup() if self else self._of(None)

    def clear(self) -> None:
        """Remove all keys."""
        if self._state:
            self._state.clear()


def hints_of(info: Info | None) -> dict[str, str]:
    """Return a copy of the pairs in an `info` argument, which may be null or None."""
    return {} if info is None else dict(expect(info, Info).items())


def _key(key: str) -> str:
    key = as_text(key)
    if not 0 < len(key) <= MAX_INFO_KEY:
        raise MPIError(ERR_INFO_KEY, f"a key has 1 to {MAX_INFO_KEY} characters, not {len(key)}")
    return key


def _command(args: Iterable[str]) -> dict[str, str]:
    words = [os.fsdecode(word) for word in args]
    described = {"command": "".join(words[:1]), "argv": " ".join(words[1:])}
    return {key: value[:MAX_INFO_VAL] for key, value in described.items() if value}


def _environment() -> Hints:
    """Describe this process. The keys that describe the job are set when it has assembled."""
    system = os.uname()
    return Hints(_command(sys.orig_argv), host=system.nodename, arch=system.machine)


INFO_NULL = predefine(Info(), "INFO_NULL")
INFO_ENV = predefine(Info._of(_environment()), "INFO_ENV")
