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


def split(state: AnyComm, kind: int, color: int | None, key: int) -> AnyComm | None:
    """Return this rank's part of a split. A `color` of None joins none."""
    seq = state.core.next_seq
    if color is None:
        exchange(state, kind, b"")
        return None
    prefix = b"%d " % color
    choices, ranked, boundary = exchange(state, kind, b"%b%d" % (prefix, key)), [], state.split
    for at, choice in enumerate(choices):
        if choice.startswith(prefix):
            ranked.append((at >= boundary, int(choice.removeprefix(prefix)), at, state.members[at]))
    context_id = child_id(state.id, seq, ranked[0][2])
    ranked.sort()
    second, _, _, members = zip(*ranked)  # noqa: B905
    low = second.count(False)
    if boundary and low in (0, len(members)):
        return None
    return state.child(context_id, members, low)
