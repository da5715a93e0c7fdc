"""The private names of mpi4py.MPI that mpi4py's own pure-Python modules use."""

from __future__ import annotations

from _thread import LockType, allocate_lock
from collections.abc import Hashable, Sequence
from typing import Any

from .._engine.context import TAG_UB, derive_id
from .._runtime.world import PROCESS
from .comm.base import CommState
from .comm.comm import Comm
from .comm.intercomm import Intercomm
from .comm.intracomm import Intracomm

__all__ = [
    "_comm_lock",
    "_comm_lock_table",
    "_commctx_inter",
    "_commctx_intra",
    "_set_abort_status",
]


def _set_abort_status(status: Any) -> None:
    """Have this rank's exit fail the job, unless the status is 0 or None."""
    PROCESS.exit_code = status % 256 if isinstance(status, int) else int(status is not None)


def _comm_lock(comm: Comm, key: Hashable | None = None) -> LockType:
    """Return the lock that a communicator keeps under a key."""
    return _comm_lock_table(comm).setdefault(key, allocate_lock())


def _comm_lock_table(comm: Comm) -> dict[Hashable, LockType]:
    """Return a communicator's locks."""
    state = comm._live()
    if state.locks is None:
        with state.engine.lock:
            state.locks = {} if state.locks is None else state.locks
    return state.locks


def _private(state: CommState) -> tuple[Sequence[CommState], int]:
    """Return a duplicate of a communicator, one of its local group, and the next tag."""
    with state.engine.lock:
        if not state.private:
            local = state.members[state.local.start : state.local.stop]
            state.private = [
                state.child(derive_id(state.id, "private"), state.members, state.split),
                state.child(derive_id(state.id, "private", local[0].id), local),
            ]
            for private in state.private:
                private.belong_to(state)
        state.private_tag = (state.private_tag + 1) % TAG_UB
        return state.private, state.private_tag


def _commctx_intra(comm: Intracomm) -> tuple[Intracomm, int]:
    """Return a private duplicate, and a tag for one collective on it."""
    (whole, _), tag = _private(comm._live())
    return Intracomm._of(whole), tag


def _commctx_inter(comm: Intercomm) -> tuple[Intercomm, int, Intracomm, bool]:
    """Like `_commctx_intra`, with the local group and whether it is the first."""
    (whole, local), tag = _private(comm._live())
    return Intercomm._of(whole), tag, Intracomm._of(local), whole.local.start == 0
