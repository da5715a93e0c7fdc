"""The variables of a kept rank, which are the globals of its `__main__`.

Loading a call overwrites them with the caller's globals that its functions use. So the caller
sends a digest of each, and the rank puts its own value back unless the caller's has changed.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from hashlib import blake2b
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import cloudpickle

from ..run import copied_globals
from ..run.serialize import main_globals

#: These are always replaced by the caller's.
_CODE = (FunctionType, type, ModuleType)


def store(values: Mapping[str, Any]) -> None:
    """Set variables of this rank."""
    main_globals().update(values)


def fetch(name: str) -> Any:
    """Return a variable of this rank."""
    if name not in main_globals():
        raise NameError(f"name {name!r} is not defined")
    return main_globals()[name]


class UnpicklableError(TypeError):
    """A variable can't be sent to the ranks."""


def check_picklable(values: Mapping[str, Any]) -> None:
    """In the caller: name the first of these variables that can't be pickled."""
    for name, value in values.items():
        try:
            cloudpickle.dumps(value)
        except Exception as error:
            text = f"{name}, a {type(value).__name__}, can't be pickled: {error}"
            raise UnpicklableError(text) from None


class _DataPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Leaves out code, whose own globals would make an object seem to have changed."""

    def reducer_override(self, obj: object) -> Any:
        if isinstance(obj, _CODE) and obj is not int:
            return int, (id(obj),)
        return super().reducer_override(obj)


def digests_for(functions: Iterable[FunctionType]) -> dict[str, bytes]:
    """In the caller: return a digest of each global that these functions take to the ranks."""
    digests = {}
    for function in functions:
        if function.__globals__ is main_globals():
            for name, value in copied_globals.used_by(function).items():
                if name not in digests and not isinstance(value, _CODE):
                    digest = blake2b()
                    _DataPickler(SimpleNamespace(write=digest.update), protocol=4).dump(value)
                    digests[name] = digest.digest()
    return digests


class Copies:
    """On a rank: what it knows of the caller's globals."""

    def __init__(self) -> None:
        self._digests: dict[str, bytes] = {}

    @contextmanager
    def loading(self, digests: Mapping[str, bytes]) -> Iterator[list[str]]:
        """Keep this rank's own values while a call is loaded. Give the names that are kept."""
        own = {
            name: main_globals()[name]
            for name, digest in digests.items()
            if name in main_globals() and self._digests.get(name, digest) == digest
        }
        try:
            yield list(own)
        finally:
            store(own)
        self._digests.update(digests)
