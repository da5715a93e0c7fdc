"""The core in C. `interface.py` says what each of these does."""

from collections.abc import Callable
from typing import Any

from .._data.pickling import Payload
from . import interface

Endpoint: type[interface.Endpoint]
Context: type[interface.Context]
Schedule: type[interface.Schedule]
Request: type[interface.Request]
HAS_RINGS: bool
HAS_TYPE_MAPS: bool

def register(role: str, value: Any, /) -> None: ...
def dump(obj: Any, /) -> Payload: ...
def load(payload: Payload | memoryview, /) -> Any: ...
def finish(handle: Any, status: Any, blocking: bool, /) -> Payload | bool | None: ...
def finish_all(handles: Any, statuses: Any, blocking: bool, /) -> bool | None: ...
def find_done(handles: Any, blocking: bool, /) -> list[int] | None: ...
def start_all(handles: Any, /) -> bool: ...
def set_handler(number: int, handler: Any, /) -> Any: ...
def map_file(memory: memoryview, descriptor: int, /) -> None: ...
def set_ptracer(pid: int, /) -> bool: ...
def recorder() -> Recorder: ...

# Only this core has the class, so it is described here.
class Window:
    """A window whose ranks all map one block of memory, which starts with their control blocks.

    It has the methods of `interface.WindowCalls`. It makes a usual call by itself, and hands any
    other to the owner's method of the same name. It also calls the owner's `await_lock`, `take_in`,
    `wake` and `wake_claimants`. The methods here are the steps from which the owner makes the
    unusual calls. A `kind` of signal is 0 for Post and 1 for Complete.
    """

    def __init__(
        self,
        context: interface.Context,
        owner: interface.WindowCalls,
        fence: interface.Planner,
        rank_of: dict[Any, int],
        epochs: memoryview,
        block: memoryview,
        memory: memoryview,
        parts: tuple[tuple[int, int, int, int], ...],
        is_dynamic: bool,
        /,
    ) -> None:
        """Take this rank's `memory`, and for each rank a pid, an address, a size and a unit.

        With pid 0, the address is an offset into the block. With unit 0, no access is usual.
        """

    @staticmethod
    def control_size(count: int, is_dynamic: bool, /) -> int:
        """Return the size of the control blocks of so many ranks."""

    @staticmethod
    def can_reach(pid: int, address: int, token: bytes, /) -> bool:
        """Return whether a process has a token that we may read and write; for b"", any byte."""

    @staticmethod
    def has_kernel(op: int, scalar: int, /) -> bool:
        """Return whether `apply` can compute with this op."""

    def apply(
        self, rank: int, runs: bytes, op: int, scalar: int, atomic: bool,
        source: bytes | memoryview, expected: bytes | memoryview, result: memoryview, /,
    ) -> int:  # fmt: skip
        """Make an access as `c/window.h` describes it, and return 0 or an errno.

        Each run is two uint64, an offset and a size. EBUSY says that the mutex is still taken.
        """

    def empty_inbox(self) -> int:
        """Make the stores that wait for this rank. Return as `apply` does."""

    def attach(self, address: int, nbytes: int, /) -> int:
        """Attach memory, or with no bytes detach it. Return as `apply` does."""

    def meet(self) -> None:
        """Return when every rank has come to its next fence, or raise as a collective does."""

    def mutex_holder(self, rank: int, dead: int, /) -> int:
        """Return who holds a rank's mutex, or -1, after taking it from the rank `dead`, or -1."""

    def claim(self, rank: int, exclusive: bool, /) -> bool:
        """Claim a rank's lock. Unless this returns True, wait until it `is_granted`."""

    def is_granted(self, rank: int, /) -> bool:
        """Return whether no claim is ahead of ours."""

    def hold(self, rank: int, /) -> None:
        """Show that our claim has been granted."""

    def release(self, rank: int, claimant: int, /) -> bool:
        """End a claim, if there is one. Return whether the lock has sleepers."""

    def claims(self, rank: int, /) -> list[int]:
        """Return each rank's claim on a lock, as `c/window.h` encodes it."""

    def expect(self, rank: int, kind: int, /) -> None:
        """Expect one more signal from a rank."""

    def signal(self, rank: int, kind: int, /) -> bool:
        """Signal a rank. Return whether it has sleepers."""

    def has_signalled(self, rank: int, kind: int, /) -> bool:
        """Return whether a rank has sent all the signals that are expected of it."""

    def add_sleepers(self, rank: int, for_lock: bool, count: int, /) -> None:
        """Count the threads that must be woken: for a rank's lock, or that rank's for a signal."""

    def reset(self) -> None:
        """Forget this rank's claims and signals, as every rank does."""

class Recorder:
    """Records the calls to a real MPI library: see `c/recorder/recorder.h`."""

    def redirect(self, library: bytes, functions: bytes, types: bytes, /) -> None:
        """Lead the library's functions through the recorder, or raise OSError."""

    def start(
        self,
        memory: tuple[int, int],
        sockets: tuple[int, int],
        place: tuple[int, int],
        check: bool,
        limits: tuple[float, float, Callable[[], float | None]],
        library_folders: tuple[bytes, ...],
        running_thread: int,
        /,
    ) -> bool:
        """Begin to record. Return whether the thread that serves the watcher has started."""

    def wrap(
        self,
        name: str,
        method: Callable[..., Any],
        timed: Callable[..., Any],
        seconds: float,
        on_error: Callable[[str, type[BaseException]], None] | None,
        reduction: tuple[int, bool, tuple[object, ...]],
        /,
    ) -> Callable[..., Any]:
        """Return a recorded method of mpi4py. It calls `timed` unless a watcher keeps its deadline.

        For a reduction of objects, `reduction` has its kind, whether it has a root, and the
        predefined ops followed by the default one. Other methods have kind 0.
        """

    def consult(self, seconds: float, /) -> bool:
        """Have the ranks' calls compared. Return whether that was done, and found no fault."""
