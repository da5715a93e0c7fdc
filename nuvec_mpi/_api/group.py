"""Groups: ordered sets of processes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from operator import index
from typing import TYPE_CHECKING, Any, ClassVar

from .._base.constants import (
    ERR_ARG,
    ERR_GROUP,
    ERR_RANK,
    IDENT,
    PROC_NULL,
    SIMILAR,
    UNDEFINED,
    UNEQUAL,
)
from .._base.errors import MPIError
from .handle import Handle, expect, predefine

if TYPE_CHECKING:
    from typing_extensions import Self

__all__ = ["GROUP_EMPTY", "GROUP_NULL", "Group"]


class Membership:
    """The members of a group in rank order, and the name that the caller would have in it."""

    def __init__(self, members: tuple[Hashable, ...], me: Hashable) -> None:
        self.members = members
        self.me = me
        self.ranks = {member: rank for rank, member in enumerate(members)}

    def check(self, rank: int) -> int:
        """Return `rank`, which must be one of the group's."""
        if not 0 <= index(rank) < len(self.members):
            raise MPIError(ERR_RANK, f"a group of {len(self.members)} has no rank {rank}")
        return index(rank)

    def distinct(self, ranks: Iterable[int]) -> list[int]:
        """Return `ranks`, which must be the group's and all different."""
        checked = [self.check(rank) for rank in ranks]
        if len(set(checked)) != len(checked):
            raise MPIError(ERR_RANK, f"the ranks {checked} are not all different")
        return checked


_NOBODY = Membership((), None)


class Group(Handle[Membership]):
    """An ordered set of processes."""

    __slots__ = ()
    _null_error = ERR_GROUP
    # Returns the group of COMM_WORLD. The module that makes that communicator sets this.
    _world: ClassVar[Callable[[], Group]]

    def __new__(cls, group: Group | None = None) -> Self:
        return super().__new__(cls, group)

    @classmethod
    def _make(cls, members: tuple[Hashable, ...], me: Hashable) -> Self:
        """Return the group of `members`, as seen by `me`, who need not be one of them."""
        return cls._of(Membership(members, me) if members else _NOBODY)

    def _members(self) -> tuple[Any, ...]:
        """Return the members in rank order."""
        return self._live().members

    def Get_size(self) -> int:
        """Return the number of processes."""
        return len(self._live().members)

    def Get_rank(self) -> int:
        """Return the caller's rank, or UNDEFINED if it is not a member."""
        state = self._live()
        return state.ranks.get(state.me, UNDEFINED)

    @property
    def size(self) -> int:
        """The number of processes."""
        return self.Get_size()

    @property
    def rank(self) -> int:
        """The caller's rank, or UNDEFINED if it is not a member."""
        return self.Get_rank()

    def Translate_ranks(
        self, ranks: Sequence[int] | None = None, group: Group | None = None
    ) -> list[int]:
        """Return the ranks that these members (or all) have in `group` (or in COMM_WORLD)."""
        state = self._live()
        theirs = _state_of(Group._world() if group is None else group).ranks
        return [
            PROC_NULL
            if rank == PROC_NULL
            else theirs.get(state.members[state.check(rank)], UNDEFINED)
            for rank in (range(len(state.members)) if ranks is None else ranks)
        ]

    def Compare(self, group: Group) -> int:
        """Return IDENT, SIMILAR (the same members in another order) or UNEQUAL."""
        ours, theirs = self._live(), _state_of(group)
        if ours.members == theirs.members:
            return IDENT
        return SIMILAR if ours.ranks.keys() == theirs.ranks.keys() else UNEQUAL

    def Dup(self) -> Self:
        """Return a copy."""
        state = self._live()
        return self._make(state.members, state.me)

    @classmethod
    def Union(cls, group1: Group, group2: Group) -> Self:
        """Return the members of `group1`, followed by the others of `group2`."""
        first, second = _state_of(group1), _state_of(group2)
        return cls._make(tuple(first.ranks | second.ranks), (first if first.members else second).me)

    @classmethod
    def Intersection(cls, group1: Group, group2: Group) -> Self:
        """Return the members of `group1` that are in `group2`."""
        first, second = _state_of(group1), _state_of(group2)
        return cls._make(tuple(m for m in first.members if m in second.ranks), first.me)

    Intersect = Intersection

    @classmethod
    def Difference(cls, group1: Group, group2: Group) -> Self:
        """Return the members of `group1` that are not in `group2`."""
        first, second = _state_of(group1), _state_of(group2)
        return cls._make(tuple(m for m in first.members if m not in second.ranks), first.me)

    def Incl(self, ranks: Sequence[int]) -> Self:
        """Return the group of the given ranks, in the given order."""
        state = self._live()
        return self._make(tuple(state.members[rank] for rank in state.distinct(ranks)), state.me)

    def Excl(self, ranks: Sequence[int]) -> Self:
        """Return the group without the given ranks."""
        state = self._live()
        left_out = set(state.distinct(ranks))
        return self._make(tuple(m for m, r in state.ranks.items() if r not in left_out), state.me)

    def Range_incl(self, ranks: Sequence[tuple[int, int, int]]) -> Self:
        """Return the group of the ranks in some (first, last, stride) ranges."""
        return self.Incl(self._expand(ranks))

    def Range_excl(self, ranks: Sequence[tuple[int, int, int]]) -> Self:
        """Return the group without the ranks in some (first, last, stride) ranges."""
        return self.Excl(self._expand(ranks))

    def _expand(self, ranges: Sequence[tuple[int, int, int]]) -> list[int]:
        state = self._live()
        ranks: list[int] = []
        for first, last, stride in ranges:
            if stride == 0 or (last - first) * stride < 0:
                raise MPIError(ERR_ARG, f"a stride of {stride} never gets from {first} to {last}")
            ranks += map(state.check, range(first, last + (1 if stride > 0 else -1), stride))
        return ranks

    @classmethod
    def Create_from_session_pset(cls, session: Any, pset_name: str) -> Self:
        """Return the group of one of a session's process sets."""
        return cls._of(session.Create_group(pset_name)._state)

    def Free(self) -> None:
        """Give up this handle."""
        self._live()
        self._nullify()


def _state_of(group: Group) -> Membership:
    return expect(group, Group)._live()


GROUP_NULL = predefine(Group(), "GROUP_NULL")
GROUP_EMPTY = predefine(Group._of(_NOBODY), "GROUP_EMPTY")
