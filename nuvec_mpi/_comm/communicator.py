"""A context from which others can be made."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

from .._collectives.internal import exchange
from .._engine.context import Context, child_id
from .._engine.peers import Peer

if TYPE_CHECKING:
    from typing_extensions import Self

AnyComm = TypeVar("AnyComm", bound="Communicator")


class Communicator(Context):
    """A communicator as protocols see it. Its handles add attributes and an error handler."""

    @contextmanager
    def without_error_handler(self) -> Iterator[None]:
        """Within this block, errors are only raised."""
        yield

    def next_id(self) -> int:
        """Return the id for a communicator that the next collective on this one makes."""
        return child_id(self.id, self.core.next_seq)

    def child(self, context_id: int, members: tuple[Peer, ...], split: int = 0) -> Self:
        """Return a communicator that is made from this one."""
        return type(self)(self.engine, context_id, members, split)


def split(state: AnyComm, kind: int, color: int | str | None, key: int) -> AnyComm | None:
    """Return this rank's part of a split. A `color` of None joins none."""
    seq = state.core.next_seq
    if color is None:
        exchange(state, kind, b"")
        return None
    prefix, ranked = b"%a " % color, []
    for at, choice in enumerate(exchange(state, kind, b"%b%d" % (prefix, key))):
        if choice.startswith(prefix):
            ranked.append((int(choice.removeprefix(prefix)), at))
    context_id, low = child_id(state.id, seq, ranked[0][1]), 0
    ranked.sort()
    if state.split:
        ranked.sort(key=lambda entry: entry[1] >= state.split)
        low = sum(at < state.split for _, at in ranked)
        if low in (0, len(ranked)):
            return None
    members = state.members
    return state.child(context_id, tuple([members[at] for _, at in ranked]), low)
