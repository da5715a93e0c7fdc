"""A context from which others can be made."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

from .._base.errors import MPIError
from .._collectives.objects import share
from .._engine.context import Context, derive_id
from .._protocol.peer import Peer

if TYPE_CHECKING:
    from typing_extensions import Self

AnyComm = TypeVar("AnyComm", bound="Communicator")


class Communicator(Context):
    """A communicator as protocols see it. Its handles add attributes and an error handler."""

    def refuse(self, code: int, detail: str) -> MPIError:
        """Return the error for a wrong argument, after running the error handler."""
        return self.raising(MPIError(code, detail))

    @contextmanager
    def without_error_handler(self) -> Iterator[None]:
        """Within this block, errors are only raised."""
        yield

    def next_id(self, *more: object) -> int:
        """Return the id for a communicator that the next collective on this one makes."""
        return derive_id(self.id, self.next_seq, *more)

    def child(self, context_id: int, members: tuple[Peer, ...], split: int = 0) -> Self:
        """Return a communicator that is made from this one."""
        return type(self)(self.engine, context_id, members, split)


def split(state: AnyComm, kind: int, color: object, key: int) -> AnyComm | None:
    """Return this rank's part of a split. A `color` of None joins none."""
    context_id = state.next_id(color)
    choices = share(state, kind, (color, key))
    if color is None:
        return None

    def chosen(indices: range) -> tuple[Peer, ...]:
        ranked = sorted((choices[at][1], at) for at in indices if choices[at][0] == color)
        return tuple(state.members[at] for _, at in ranked)

    low, high = chosen(range(state.split)), chosen(range(state.split, len(state.members)))
    if state.split and not (low and high):
        return None
    return state.child(context_id, low + high, len(low))
