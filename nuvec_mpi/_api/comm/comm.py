"""`Comm`: the calls that make and end communicators, and all its other parts joined."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from ..._base import constants
from ..._base.arguments import integer
from ..._base.constants import ERR_ARG, ERR_COMM, ERR_GROUP, UNDEFINED
from ..._collectives import plans
from ..._collectives.internal import exchange
from ..._comm.communicator import split
from ..._core.codes import NONBLOCKING
from ..._engine.exit_states import Ending, PeerExit
from ..._engine.finalize import leave
from ..._engine.signature import CREATE, DISCONNECT, DUP, SPLIT
from ..._runtime.world import PROCESS
from ..group import Group
from ..handle import expect
from ..info import INFO_NULL, Info, hints_of
from .base import CommState, self_state
from .collective import Collectives
from .nonblocking import NonblockingCollectives
from .point_to_point import PointToPoint

if TYPE_CHECKING:
    from typing_extensions import Self

    from ..request.request import Request
    from ..typing import Buffer
    from .predefined import Intercomm

__all__ = ["Comm"]


class Comm(PointToPoint, Collectives, NonblockingCollectives):
    """A communicator: a group of ranks, and a space of messages of their own."""

    __slots__ = ()
    #: Comm, Intracomm or Intercomm, in a tuple for the same reason as `_family`.
    _plain: ClassVar[tuple[type[Comm]]]

    def __new__(cls, comm: Comm | None = None) -> Self:
        return super().__new__(cls, comm)

    def _alike(self, state: CommState | None) -> Comm:
        """Return a handle of the plain class that this one derives from."""
        handle = object.__new__(self._plain[0])
        handle._state = state
        return handle

    def _of_my_class(self, state: CommState) -> Self:
        """Return a handle of this one's class, for which a subclass's `__new__` runs."""
        cls = type(self)
        handle = object.__new__(cls) if cls is self._plain[0] else cls.__new__(cls)
        handle._state = state
        return handle

    def _duplicate(self, info: Info | None) -> CommState:
        state, hints = self._live(), hints_of(info)
        attributes = state.attributes and state.attributes.copy(self)
        copy = state.child(state.next_id(), state.members, state.split)
        copy.attributes, copy.topology, copy.hints = attributes, state.topology, hints
        return copy

    def Clone(self) -> Self:
        """Return a duplicate."""
        return Comm.Dup(self)

    def Dup(self, info: Info | None = None) -> Self:
        """Return a communicator with the same ranks and topology, and copied attributes."""
        copy = self._duplicate(info)
        try:
            exchange(self._live(), DUP, b"")
        except BaseException:
            copy.free()
            raise
        return self._of_my_class(copy)

    def Dup_with_info(self, info: Info) -> Self:
        """Return a duplicate with these hints."""
        return Comm.Dup(self, info)

    def Idup(self, info: Info | None = None) -> tuple[Self, Request]:
        """Start a `Dup`. Return the new communicator, and the request to complete first."""
        copy = self._of_my_class(self._duplicate(info))
        return copy, self._live().core.collective(plans.idup, None, None, None, 0, NONBLOCKING)

    def Idup_with_info(self, info: Info) -> tuple[Self, Request]:
        """Start a `Dup_with_info`."""
        return Comm.Idup(self, info)

    def Create(self, group: Group) -> Comm:
        """Return a communicator of `group` on its ranks, and a null one on the others."""
        state, members = self._live(), expect(group, Group)._members()
        if not set(members) <= set(state.members[state.local.start : state.local.stop]):
            raise state.refuse(ERR_GROUP, "the group has ranks that the communicator lacks")
        if state.engine.me not in members:
            return self._alike(split(state, CREATE, None, 0))
        color = 0 if state.split else state.members.index(members[0])
        return self._alike(split(state, CREATE, color, members.index(state.engine.me)))

    def Split(self, color: int = 0, key: int = 0) -> Comm:
        """Return a communicator of the ranks with this color, ordered by key."""
        state = self._live()
        if type(color) is not int or type(key) is not int:
            color, key = integer(color), integer(key)
        return self._alike(split(state, SPLIT, None if color == UNDEFINED else color, key))

    def Split_type(self, split_type: int, key: int = 0, info: Info = INFO_NULL) -> Comm:
        """Return a communicator of the ranks on this host: the one resource that we know."""
        state, hints = self._live(), hints_of(None if info is INFO_NULL else info)
        host = state.engine.me.card.host
        if split_type in (constants.COMM_TYPE_HW_GUIDED, constants.COMM_TYPE_RESOURCE_GUIDED):
            joins = hints.get("mpi_hw_resource_type") == "mpi_shared_memory"
        elif split_type == constants.COMM_TYPE_HW_UNGUIDED:
            joins = any(peer.card.host != host for peer in state.members)
            if joins and info:
                info.Set("mpi_hw_resource_type", "mpi_shared_memory")
        elif split_type in (constants.COMM_TYPE_SHARED, UNDEFINED):
            joins = split_type != UNDEFINED
        else:
            raise state.refuse(ERR_ARG, f"{split_type} is not one of the COMM_TYPE_* constants")
        return self._alike(split(state, SPLIT, host if joins else None, integer(key)))

    def Free(self) -> None:
        """Give up the communicator. Operations that were started on it still complete."""
        state = self._live()
        if state.predefined:
            raise state.refuse(ERR_COMM, f"{state.label} cannot be freed")
        if state.attributes is not None:
            state.attributes.clear(self)
        state.free()
        self._state = None
        # The last communicator of a `connect` takes its world with it.
        if not state.table.any_in_use() and (
            error := leave(state.engine, PeerExit("freed its communicator", Ending.FINISHED))
        ):
            raise error

    def Disconnect(self) -> None:
        """Wait until every rank has called this or its job has ended, then free the handle."""
        state = self._live()
        if not self._is_predefined() and not PROCESS.finalized:
            if len({peer.card.job for peer in state.members}) == 1:
                exchange(state, DISCONNECT, b"")
            else:
                from ..._dynamic import connecting  # here, to keep start-up short

                connecting.disconnect(state)
        Comm.Free(self)

    @classmethod
    def Get_parent(cls) -> Intercomm:
        """Return the intercommunicator to the ranks that spawned this job, or a null one."""
        from .predefined import PARENT  # handle classes name each other

        if PARENT._state is not None and PARENT._state.freed:  # through a copy of the handle
            PARENT._nullify()
        return PARENT

    @classmethod
    def Join(cls, fd: int) -> Intercomm:
        """Return an intercommunicator to the process at the other end of a connected socket."""
        from ..._dynamic import connecting  # here, to keep start-up short
        from .predefined import Intercomm  # handle classes name each other

        return Intercomm._of(connecting.join(self_state(), integer(fd)))

    # Going on after a failure

    def Revoke(self) -> None:
        """Make every operation on this communicator fail, on all its ranks."""
        from ..._comm import recovery  # here, to keep start-up short

        recovery.revoke(self._live())

    def Is_revoked(self) -> bool:
        """Return whether the communicator is known to be revoked."""
        state = self._live()
        state.engine.progress.advance()
        return state.revoked is not None

    def Get_failed(self) -> Group:
        """Return the group of the ranks that are known to have failed."""
        from ..._comm import recovery  # here, to keep start-up short

        state = self._live()
        return Group._make(recovery.losses(state), state.engine.me)

    def Ack_failed(self, num_to_ack: int | None = None) -> int:
        """Acknowledge the first failures, or all, and return how many are acknowledged."""
        from ..._comm import recovery  # here, to keep start-up short

        return recovery.acknowledge(self._live(), num_to_ack)

    def Agree(self, flag: int) -> int:
        """Return the bitwise AND of the living ranks' flags, the same on all of them."""
        from . import recovery  # here, to keep start-up short

        return recovery.agree(self._live(), flag)

    def Iagree(self, flag: Buffer) -> Request:
        """Start an `Agree` on the integer in a buffer."""
        from . import recovery  # here, to keep start-up short

        return recovery.start_agree(self._live(), flag)

    def Shrink(self) -> Comm:
        """Return a communicator of the ranks that are alive."""
        comm, request = Comm.Ishrink(self)
        request.Wait()
        return comm

    def Ishrink(self) -> tuple[Comm, Request]:
        """Start a `Shrink`. Return the new communicator, and the request to complete first."""
        from . import recovery  # here, to keep start-up short

        comm = self._alike(None)
        return comm, recovery.start_shrink(self._live(), comm)
