"""Two savings that make importing `MPI` quicker."""

from __future__ import annotations

import gc
from collections import namedtuple
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

__all__ = ["NamedTuple", "collector_paused"]


@contextmanager
def collector_paused() -> Iterator[None]:
    """Keep the garbage collector from searching again and again what an import has just made."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():
            gc.freeze()  # together, these two make all objects old without a search
            gc.unfreeze()
        if was_enabled:
            gc.enable()


if TYPE_CHECKING:
    from typing import NamedTuple
else:

    class _TupleClass(type):
        def __new__(cls, name, bases, namespace):
            fields = list(namespace["__annotations__"])
            defaults = [namespace.pop(field) for field in fields if field in namespace]
            made = namedtuple(name, fields, defaults=defaults, module=namespace["__module__"])
            for key, value in namespace.items():
                setattr(made, key, value)
            return made

    #: As `typing`'s, but without compiling each field's annotation, which doubles the time.
    #: The class's module must import `annotations` from `__future__`.
    NamedTuple = type.__new__(_TupleClass, "NamedTuple", (), {})
