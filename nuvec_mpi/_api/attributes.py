"""Keyvals, and the attributes that a program caches on communicators, datatypes and windows."""

from __future__ import annotations

from collections.abc import Callable
from itertools import count
from operator import index
from typing import Any

from .._base.constants import ERR_KEYVAL, KEYVAL_INVALID
from .._base.errors import MPIError
from .handle import Handle, callback_error

Callback = Callable[[Any, int, Any], Any]


class _Keyval:
    __slots__ = ("copy_fn", "delete_fn", "kind", "nopython")

    def __init__(
        self, kind: str, copy_fn: Callback | bool, delete_fn: Callback | None, nopython: bool
    ) -> None:
        self.kind = kind
        self.copy_fn = copy_fn
        self.delete_fn = delete_fn
        self.nopython = nopython


_keyvals: dict[int, _Keyval] = {}
_next_keyval = count(1024)


def create_keyval(
    kind: str,
    copy_fn: Callback | bool | None,
    delete_fn: Callback | bool | None,
    nopython: bool = False,
) -> int:
    """Return a new key for attributes of one kind of object: "Comm", "Datatype" or "Win"."""
    keyval = next(_next_keyval)
    on_copy = False if copy_fn is None else copy_fn
    on_delete = None if isinstance(delete_fn, bool) else delete_fn
    _keyvals[keyval] = _Keyval(kind, on_copy, on_delete, nopython)
    return keyval


def free_keyval(kind: str, keyval: int) -> int:
    """Retire a key and return KEYVAL_INVALID. Attributes already set keep their callbacks."""
    _look_up(kind, keyval)
    del _keyvals[keyval]
    return KEYVAL_INVALID


def _look_up(kind: str, keyval: int) -> _Keyval:
    key = _keyvals.get(index(keyval))
    if key is None or key.kind != kind:
        raise MPIError(ERR_KEYVAL, f"{keyval} did not come from {kind}.Create_keyval, or was freed")
    return key


def _call(callback: Callback, owner: Handle[Any], keyval: int, value: Any) -> Any:
    try:
        return callback(owner._revive(owner._state), keyval, value)
    except Exception as error:
        raise callback_error(error) from None


class Attributes:
    """The attributes of one object. `owner` is a handle on that object, for the callbacks."""

    __slots__ = ("_entries", "_kind")

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._entries: dict[int, tuple[_Keyval, Any]] = {}

    def get(self, keyval: int) -> Any:
        """Return an attribute, or None if it is not set."""
        entry = self._entries.get(keyval)
        if entry is None:
            _look_up(self._kind, keyval)
            return None
        return entry[1]

    def set(self, owner: Handle[Any], keyval: int, value: Any) -> None:
        """Set an attribute, deleting the value that it had."""
        key = _look_up(self._kind, keyval)
        if key.nopython:
            value = index(value)
        self.delete(owner, keyval)
        self._entries[keyval] = key, value

    def delete(self, owner: Handle[Any], keyval: int) -> None:
        """Delete an attribute, if it is set."""
        entry = self._entries.pop(keyval, None)
        if entry is None:
            _look_up(self._kind, keyval)
        elif entry[0].delete_fn is not None:
            _call(entry[0].delete_fn, owner, keyval, entry[1])

    def copy(self, owner: Handle[Any]) -> Attributes:
        """Return the attributes that a duplicate of `owner` starts with."""
        copied = Attributes(self._kind)
        for keyval, (key, value) in list(self._entries.items()):
            if not isinstance(key.copy_fn, bool):
                value = _call(key.copy_fn, owner, keyval, value)
            if key.copy_fn is not False and value is not NotImplemented:
                copied._entries[keyval] = key, value
        return copied

    def clear(self, owner: Handle[Any]) -> None:
        """Delete every attribute, the newest first, as freeing `owner` does."""
        while self._entries:
            self.delete(owner, next(reversed(self._entries)))
