"""Delegation: `nuvec_mpi.MPI` holds mpi4py's own objects, and their blocking calls are timed.

The deadline goes into mpi4py's classes, not into subclasses of ours. Then it also covers a
communicator that mpi4py or a C extension makes, and `type(comm) is MPI.Intracomm` holds.
"""

from __future__ import annotations

import ctypes
import gc
import os
from collections.abc import Callable
from functools import wraps
from math import inf
from types import ModuleType
from typing import Any

from ..._base.errors import Fault, MPIError
from ..._base.settings import COLLECTIVE_TIMEOUT, TRACE_VARIABLE, Settings
from ..._engine import sites
from ..._runtime.exits import flush_output
from . import library
from .awaiting import make_awaitable
from .functions import OBJECT_REDUCTIONS
from .recording import Recording
from .watchdog import Watchdog

#: The blocking calls that every rank of a group makes, by the class that defines them.
COLLECTIVE = {
    "Comm": """
        Barrier Bcast Gather Gatherv Scatter Scatterv Allgather Allgatherv Alltoall Alltoallv
        Alltoallw Reduce Allreduce Reduce_scatter Reduce_scatter_block
        Barrier_init Bcast_init Gather_init Gatherv_init Scatter_init Scatterv_init Allgather_init
        Allgatherv_init Alltoall_init Alltoallv_init Alltoallw_init Reduce_init Allreduce_init
        Reduce_scatter_init Reduce_scatter_block_init
        barrier bcast gather scatter allgather alltoall reduce allreduce
        Clone Dup Dup_with_info Create Split Split_type Agree Shrink""",
    "Intracomm": """
        Scan Exscan scan exscan Create_group Create_from_group Create_cart Create_graph
        Create_dist_graph Create_dist_graph_adjacent Create_intercomm Spawn Spawn_multiple
        Scan_init Exscan_init""",
    "Topocomm": """
        Neighbor_allgather Neighbor_allgatherv Neighbor_alltoall Neighbor_alltoallv
        Neighbor_alltoallw neighbor_allgather neighbor_alltoall""",
    "Cartcomm": "Sub",
    "Intercomm": "Merge Create_from_groups",
    "Win": "Create Allocate Allocate_shared Create_dynamic Fence Free",
    "File": """
        Open Close Sync Set_view Set_size Preallocate Set_atomicity Seek_shared
        Read_all Write_all Read_at_all Write_at_all Read_ordered Write_ordered""",
}
#: Calls that may rightly wait for hours, and are timed only when the user sets a timeout.
OPEN_ENDED = {
    "Comm": """
        Send Ssend Recv Sendrecv Sendrecv_replace Probe Mprobe
        send ssend recv sendrecv probe mprobe Disconnect""",
    "Intracomm": "Accept Connect",
    "Request": "Wait Waitany Waitall Waitsome wait waitany waitall waitsome",
    "Message": "Probe Recv probe recv",
    "Win": "Start Complete Wait Lock Lock_all Unlock Unlock_all",
}
#: These don't wait. They are wrapped for their lines, should ranks disagree on one or poll in vain.
NONBLOCKING = {
    "Comm": """
        Ibarrier Ibcast Igather Igatherv Iscatter Iscatterv Iallgather Iallgatherv Ialltoall
        Ialltoallv Ialltoallw Ireduce Iallreduce Ireduce_scatter Ireduce_scatter_block
        Idup Idup_with_info Iprobe Improbe iprobe improbe""",
    "Request": "Test Testany Testall Testsome test testany testall testsome",
    "Intracomm": "Iscan Iexscan",
    "Topocomm": """
        Ineighbor_allgather Ineighbor_allgatherv Ineighbor_alltoall Ineighbor_alltoallv
        Ineighbor_alltoallw""",
}
ONLY_TRACED = {
    "Comm": """
        Bsend Rsend Isend Ibsend Issend Irsend Irecv Isendrecv Isendrecv_replace
        bsend isend ibsend issend irecv""",
    "Prequest": "Start Startall",
    "Win": "Put Get Accumulate Get_accumulate Fetch_and_op Compare_and_swap Flush Flush_all",
    "File": "Read Write Read_at Write_at Read_shared Write_shared",
}


def populate(namespace: dict[str, Any]) -> None:
    """Start the real library, and give `namespace` all the names of mpi4py's `MPI` module."""
    settings = Settings()
    timeout, is_traced = settings.timeout, TRACE_VARIABLE in os.environ
    was_started = library.checked(library.own_placement()).Is_initialized()
    mpi = library.start()
    recording = Recording(mpi, settings)
    recording.begin(has_just_started=not was_started)
    watchdog = Watchdog(mpi, recording)

    def watched(method: Callable[..., Any], seconds: float, together: bool) -> Any:
        if isinstance(method, classmethod):
            return classmethod(watched(method.__func__, seconds, together))
        add_deadline = (
            watchdog.timed_with_gil if method.__name__ in OBJECT_REDUCTIONS else watchdog.timed
        )
        return recording.recorded(method, add_deadline(method, seconds), seconds, together)

    tables = [(COLLECTIVE, timeout or COLLECTIVE_TIMEOUT), (OPEN_ENDED, timeout or inf)]
    for calls, seconds in (*tables, (NONBLOCKING, inf), (ONLY_TRACED if is_traced else {}, inf)):
        for owner, names in calls.items():
            members, together = vars(getattr(mpi, owner)), calls is COLLECTIVE
            new = {n: watched(members[n], seconds, together) for n in names.split() if n in members}
            _replace(getattr(mpi, owner), new)
    _replace(mpi.Comm, {"Abort": watchdog.announced(vars(mpi.Comm)["Abort"])})
    _watch_start_and_end(mpi, recording)
    # Like a first reduction of objects, these duplicate a communicator with the GIL held.
    for name in ("_commctx_intra", "_commctx_inter"):  # for mpi4py.util.pkl5
        timed = watchdog.timed_with_gil(
            getattr(mpi, name), seconds := timeout or COLLECTIVE_TIMEOUT
        )
        setattr(mpi, name, recording.recorded(timed, timed, seconds, True))
    make_awaitable(mpi, timeout, _replace)
    watchdog.start()
    # A communicator from `connect` runs on the star even now, and raises our errors.
    Fault.__bases__ = (MPIError, mpi.Exception)
    namespace.update((name, value) for name, value in vars(mpi).items() if name[:2] != "__")


def _watch_start_and_end(mpi: ModuleType, recording: Recording) -> None:
    """Serve a program that starts or ends the library itself."""

    def starting(function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def start(*args: Any, **kwargs: Any) -> Any:
            result = function(*args, **kwargs)
            recording.begin(has_just_started=True)
            return result

        return start

    finalize = mpi.Finalize

    @wraps(finalize)
    def end() -> None:
        recording.say_farewell(f"called Finalize at {sites.here()}")
        flush_output()  # a mismatch that is found now ends the process
        recording.announce_end()
        finalize()

    vars(mpi).update(Init=starting(mpi.Init), Init_thread=starting(mpi.Init_thread), Finalize=end)


def _replace(owner: type, new: dict[str, Any]) -> None:
    # An extension type refuses `setattr`. The C API's way is to write to the type's dict, which
    # is behind its read-only view, and then to drop the interpreter's caches for the type.
    (members,) = gc.get_referents(vars(owner))
    old = members.copy()  # the caches hold no references, so the old members must outlive them
    members.update(new)
    ctypes.PYFUNCTYPE(None, ctypes.py_object)(("PyType_Modified", ctypes.pythonapi))(owner)
    del old
