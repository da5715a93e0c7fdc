"""What a communicator is and has: its state, ranks, name, attributes and error handler."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NoReturn

from ..._base import constants, errorcodes
from ..._base.arguments import integer
from ..._base.errors import MPIError
from ..._comm.communicator import Communicator
from ..._engine.context import TAG_UB
from ..._runtime import finalize
from ..._runtime.world import PROCESS
from .. import attributes, errhandler
from ..attributes import Attributes
from ..errhandler import ERRORS_RETURN, Errhandler
from ..group import Group
from ..handle import Handle, as_text, expect
from ..info import Info, hints_of
from ..send_buffer import SendBuffer

if TYPE_CHECKING:
    from _thread import LockType

    from typing_extensions import Self

    from ..._comm.topologies import Topology
    from ..._engine.peers import Peer
    from .comm import Comm


class _Freed:
    """Refuses every call on a communicator that has been freed through another handle."""

    def __getattr__(self, name: str) -> NoReturn:
        raise _freed_elsewhere()


_FREED: Any = _Freed()


def _freed_elsewhere() -> MPIError:
    return MPIError(constants.ERR_COMM, "this communicator was freed through another handle")


class CommState(Communicator):
    """A context, and what a program keeps on its communicator."""

    # Most communicators never need more than these defaults, and are made faster for that.
    predefined = False
    errhandler = ERRORS_RETURN
    topology: Topology | None = None
    #: None until the program sets one.
    attributes: Attributes | None = None
    hints: Mapping[str, str] = {}
    _send_buffer: SendBuffer | None = None
    #: For mpi4py.util: its locks, and its private duplicates of this communicator.
    locks: dict[Hashable, LockType] | None = None
    private: Sequence[CommState] = ()
    private_tag = 0

    @property
    def send_buffer(self) -> SendBuffer:
        """The buffer of its buffered sends."""
        if self._send_buffer is None:
            with self.engine.lock:
                self._send_buffer = self._send_buffer or SendBuffer()
        return self._send_buffer

    def own_attributes(self) -> Attributes:
        """Return its attributes, to add to them."""
        if self.attributes is None:
            with self.engine.lock:
                self.attributes = self.attributes or Attributes("Comm")
        return self.attributes

    def raising(self, error: MPIError) -> MPIError:
        super().raising(error)
        if self.errhandler != ERRORS_RETURN:

            def abort(code: int) -> None:
                print(f"nuvec-mpi: fatal error on {self.label}: {error}", file=sys.stderr)
                finalize.abort(code)

            errhandler.invoke(self.errhandler, CommBase._of(self), error.error_code, abort)
        return error

    @contextmanager
    def without_error_handler(self) -> Iterator[None]:
        handler, self.errhandler = self.errhandler, ERRORS_RETURN
        try:
            yield
        finally:
            self.errhandler = handler

    def child(self, context_id: int, members: tuple[Peer, ...], split: int = 0) -> Self:
        state = type(self)(self.engine, context_id, members, split)
        state.errhandler = self.errhandler
        return state

    def group_of(self, indices: range) -> Group:
        """Return the group of the local or the remote members."""
        return Group._make(self.members[indices.start : indices.stop], self.engine.me)

    def free(self) -> None:
        for state in self.private:
            state.free()
        self.entry = _FREED
        Communicator.free(self)


class AwaitingInit(CommState):
    """The state of a predefined communicator before `Init`, which turns it into a real one."""

    predefined = True
    split = 0

    def __init__(self) -> None:
        pass

    def __bool__(self) -> bool:
        return False  # so that calls go to `_live`, which refuses them


#: The states of "COMM_WORLD" and "COMM_SELF", once MPI is initialized.
PREDEFINED: dict[str, CommState] = {}
_NO_ATTRIBUTES = Attributes("Comm")


def _not_initialized() -> MPIError:
    return MPIError(constants.ERR_OTHER, "MPI is not initialized: call MPI.Init()")


def self_state() -> CommState:
    """Return the state of COMM_SELF."""
    if "COMM_SELF" not in PREDEFINED:
        raise _not_initialized()
    return PREDEFINED["COMM_SELF"]


def parent_for(members: Sequence[Peer]) -> CommState:
    """Return a communicator of the engine that a group belongs to."""
    for engine in PROCESS.engines:
        if engine is not PROCESS.world and engine.me in members:
            return next(state for state in engine.contexts if isinstance(state, CommState))
    return self_state()


def furnish(state: CommState | None, info: Info, handler: Errhandler | None) -> None:
    """Give a communicator that has no parent its hints and its error handler."""
    if state is not None:
        state.hints = hints_of(info)
        if handler is not None:
            state.errhandler = errhandler.accept("Comm", handler)


def _built_in(state: CommState, keyval: int) -> int | None:
    """Return one of the attributes that MPI itself defines."""
    if keyval == constants.APPNUM:
        return PROCESS.placement.appnum()
    if keyval == constants.UNIVERSE_SIZE:
        return PROCESS.placement.universe_size()
    if keyval == constants.WTIME_IS_GLOBAL:
        return int(len({peer.card.host for peer in state.members}) == 1)
    if keyval == constants.LASTUSEDCODE:
        return errorcodes.last_used()
    return TAG_UB if keyval == constants.TAG_UB else constants.ANY_SOURCE


_BUILT_IN = {
    constants.TAG_UB,
    constants.IO,
    constants.WTIME_IS_GLOBAL,
    constants.UNIVERSE_SIZE,
    constants.APPNUM,
    constants.LASTUSEDCODE,
}


class CommBase(Handle[CommState]):
    """The calls on a communicator that involve no other rank."""

    __slots__ = ()
    _null_error = constants.ERR_COMM

    def _live(self) -> CommState:
        state = self._state
        if not state:
            if state is not None or (PROCESS.world is None and self._is_constant()):
                raise _not_initialized()
            raise MPIError(constants.ERR_COMM, "this communicator is null or was freed")
        if state.freed:
            raise _freed_elsewhere()
        return state

    @classmethod
    def _revive(cls, state: CommState | None) -> Self:
        from .predefined import class_for  # handle classes name each other

        return class_for(state)._of(state)  # type: ignore[return-value]

    def Get_group(self) -> Group:
        """Return the group of ranks; the local one, in an intercommunicator."""
        state = self._live()
        return state.group_of(state.local)

    def Get_size(self) -> int:
        """Return the number of ranks."""
        return self._live().size

    def Get_rank(self) -> int:
        """Return the rank of this process."""
        return self._live().rank

    def Compare(self, comm: Comm) -> int:
        """Return IDENT, CONGRUENT, SIMILAR or UNEQUAL."""
        ours, theirs = self._live(), expect(comm, CommBase)._live()
        if ours is theirs:
            return constants.IDENT
        if bool(ours.split) != bool(theirs.split):
            return constants.UNEQUAL
        local = ours.group_of(ours.local).Compare(theirs.group_of(theirs.local))
        remote = ours.group_of(ours.remote).Compare(theirs.group_of(theirs.remote))
        return max(local, remote, constants.CONGRUENT)

    def Is_inter(self) -> bool:
        """Return whether this is an intercommunicator."""
        return bool(self._live().split)

    def Is_intra(self) -> bool:
        """Return whether this is an intracommunicator."""
        return not self.Is_inter()

    def Get_topology(self) -> int:
        """Return CART, GRAPH, DIST_GRAPH or UNDEFINED."""
        topology = self._live().topology
        return constants.UNDEFINED if topology is None else topology.kind

    def Set_info(self, info: Info) -> None:
        """Add hints. They are kept, and change nothing."""
        state = self._live()
        state.hints = {**state.hints, **hints_of(info)}

    def Get_info(self) -> Info:
        """Return the hints."""
        return Info.Create(self._live().hints)

    def Get_name(self) -> str:
        """Return the name."""
        if self._state is None and PROCESS.world is not None:
            return "MPI_COMM_NULL"
        return self._live().name

    def Set_name(self, name: str) -> None:
        """Set the name, which error reports use too."""
        self._live().name = as_text(name)[: constants.MAX_OBJECT_NAME - 1]

    def Get_attr(self, keyval: int) -> int | Any | None:
        """Return an attribute, or None if it is not set."""
        state = self._live()
        if keyval in _BUILT_IN:
            return _built_in(state, keyval)
        return (state.attributes or _NO_ATTRIBUTES).get(keyval)

    def Set_attr(self, keyval: int, attrval: Any) -> None:
        """Set an attribute."""
        self._live().own_attributes().set(self, keyval, attrval)

    def Delete_attr(self, keyval: int) -> None:
        """Delete an attribute."""
        (self._live().attributes or _NO_ATTRIBUTES).delete(self, keyval)

    @classmethod
    def Create_keyval(
        cls,
        copy_fn: Callable[[Comm, int, Any], Any] | None = None,
        delete_fn: Callable[[Comm, int, Any], None] | None = None,
        nopython: bool = False,
    ) -> int:
        """Return a new key for attributes of communicators."""
        return attributes.create_keyval("Comm", copy_fn, delete_fn, nopython)

    @classmethod
    def Free_keyval(cls, keyval: int) -> int:
        """Retire a key, and return KEYVAL_INVALID."""
        return attributes.free_keyval("Comm", keyval)

    @classmethod
    def Create_errhandler(cls, errhandler_fn: Callable[[Comm, int], None]) -> Errhandler:
        """Return an error handler that calls a function."""
        return errhandler.create("Comm", errhandler_fn)

    def Get_errhandler(self) -> Errhandler:
        """Return the error handler."""
        return Errhandler(self._live().errhandler)

    def Set_errhandler(self, errhandler: Errhandler) -> None:
        """Set the error handler."""
        self._live().errhandler = _accept("Comm", errhandler)

    def Call_errhandler(self, errorcode: int) -> None:
        """Run the error handler."""
        self._live().raising(MPIError(integer(errorcode)))

    def Abort(self, errorcode: int = 0) -> NoReturn:
        """End the whole job, with `errorcode` as its exit code."""
        finalize.abort(integer(errorcode))

    @property
    def group(self) -> Group:
        """The group of ranks."""
        return self.Get_group()

    @property
    def size(self) -> int:
        """The number of ranks."""
        return self.Get_size()

    @property
    def rank(self) -> int:
        """The rank of this process."""
        return self.Get_rank()

    @property
    def info(self) -> Info:
        """The hints."""
        return self.Get_info()

    @info.setter
    def info(self, value: Info) -> None:
        self.Set_info(value)

    @property
    def is_inter(self) -> bool:
        """Whether this is an intercommunicator."""
        return self.Is_inter()

    @property
    def is_intra(self) -> bool:
        """Whether this is an intracommunicator."""
        return self.Is_intra()

    @property
    def topology(self) -> int:
        """CART, GRAPH, DIST_GRAPH or UNDEFINED."""
        return self.Get_topology()

    @property
    def is_topo(self) -> bool:
        """Whether there is a topology."""
        return self.Get_topology() != constants.UNDEFINED

    @property
    def name(self) -> str:
        """The name."""
        return self.Get_name()

    @name.setter
    def name(self, value: str) -> None:
        self.Set_name(value)


_accept = errhandler.accept  # Set_errhandler's argument hides the module
