"""Communicators between two groups of ranks."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..._collectives.objects import share
from ..._engine.signature import MERGE
from ..group import Group
from ..handle import as_text, expect
from ..info import INFO_NULL, Info
from .base import PREDEFINED, furnish, parent_for
from .comm import Comm
from .intracomm import Intracomm

if TYPE_CHECKING:
    from typing_extensions import Self

    from ..errhandler import Errhandler

__all__ = ["Intercomm"]


class Intercomm(Comm):
    """A communicator whose messages go from one group to the other."""

    __slots__ = ()

    def __new__(cls, comm: Comm | None = None) -> Self:
        self = super().__new__(cls, comm)
        if self._state is not None and not self._state.split:
            raise TypeError(f"cannot make {cls.__name__} from an intracommunicator")
        return self

    @classmethod
    def Create_from_groups(
        cls,
        local_group: Group,
        local_leader: int,
        remote_group: Group,
        remote_leader: int,
        stringtag: str = "org.mpi4py",
        info: Info = INFO_NULL,
        errhandler: Errhandler | None = None,
    ) -> Intracomm:
        """Return an intercommunicator between two groups, with no parent."""
        from ..._dynamic import joining  # here, to keep start-up short

        members = expect(local_group, Group)._members()
        state = joining.between_groups(
            parent_for(members),
            members,
            local_leader,
            lambda: expect(remote_group, Group)._members(),
            remote_leader,
            as_text(stringtag),
            PREDEFINED.get("COMM_WORLD"),
        )
        furnish(state, info, errhandler)
        return cls._of(state)  # type: ignore[return-value]

    def Get_remote_group(self) -> Group:
        """Return the other group."""
        state = self._live()
        return state.group_of(state.remote)

    def Get_remote_size(self) -> int:
        """Return the number of ranks in the other group."""
        return len(self._live().remote)

    def Merge(self, high: bool = False) -> Intracomm:
        """Return a communicator of both groups. One that says `high` comes second."""
        state = self._live()
        context_id, members = state.next_id(), state.members
        wishes = share(state, MERGE, bool(high))
        if wishes[0] and not wishes[-1]:
            members = members[state.split :] + members[: state.split]
        return Intracomm._of(state.child(context_id, members))

    @property
    def remote_group(self) -> Group:
        """The other group."""
        return self.Get_remote_group()

    @property
    def remote_size(self) -> int:
        """The number of ranks in the other group."""
        return self.Get_remote_size()
