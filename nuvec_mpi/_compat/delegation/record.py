"""The memory that a rank shares with its host's watcher. The rank writes, and takes no notice.

`Record` has the layout of `_core/c/recorder/record.h`. A *context* is a communicator, a file or a
window. Its id comes from its parent's id and count of collectives, so it is equal on all members.
"""

from __future__ import annotations

import marshal
import mmap
from ctypes import Structure, c_char, c_double, c_int64, c_uint64, sizeof
from typing import Any

THREADS, AWAITED, CONTEXTS, LEVELS, CHECKPOINTS, REQUESTS = 32, 64, 512, 8, 8, 4096
CHANNELS, TAG_CLASSES, SITES, SIGNATURES, LOG, EXCUSED, NAME = (
    8192,
    61,
    4096,
    4096,
    1 << 19,
    256,
    64,
)
SHARES = 1 << 19
#: How many functions there is room for, and how many things that a thread polls for.
STUBS, POLLED = 256, 16
#: The kinds of a transfer, and its peer or tag if that is a wildcard.
NOTHING, UNKNOWN, SENDING, SENDING_SYNCHRONOUSLY, RECEIVING, COLLECTING = range(6)
ANY = -1
#: The id of COMM_WORLD, with the compiled recorder.
WORLD = 1
#: The values of `ending`. A rank that is FAILING or ABORTING ends the job, and says why itself.
RUNNING, FINALIZING, FINALIZED, FAILING, ABORTING = range(5)
#: What a watcher asks of a rank: nothing, count your threads, go on, abort the job, exit.
GREETING, CENSUS, RELEASE, ABORT, EXIT = b"g", b"c", b"r", b"a", b"x"
#: It also says when all ranks have made their last calls.
FINALIZE = b"f"


def numbers(names: str) -> list[tuple[str, Any]]:
    """Return the fields of a structure, for some integers."""
    return [(name, c_int64) for name in names.split()]


class TransferRecord(Structure):
    """What a call or a request waits for. For a collective, `peer` is the call, `tag` the seq."""

    _fields_ = numbers("kind context peer tag bytes")


class ThreadRecord(Structure):
    """A thread's latest call, of which `number` counts the beginnings.

    `method` is set while it is in one of mpi4py's, and `call` while it is in a function that may
    wait, as that function's number plus one. `polls` is STUBS times the number of polls in a row
    that were in vain, plus the number of the last one's function.
    """

    _fields_ = (
        *numbers("number method call site polls count polled_count"),
        ("limit", c_double),
        ("awaited", TransferRecord * AWAITED),
        ("polled", TransferRecord * POLLED),
    )


class ContextRecord(Structure):
    """`seq` counts its collectives, and `failed` those up to the first that returned an error.

    `sums` are hashes of all of them: of the calls and sizes, and of the element types. The third
    is the *balance*: a weighted sum of the bytes given in calls such as Gatherv, less those
    expected, so that the members' balances add up to 0. At level L, `checkpoints` has the sums as
    they were at the last few multiples of CHECKPOINTS ** L.

    The groups of an intercommunicator are numbered as one, and `remote_size` is not 0.
    """

    _fields_ = (
        *numbers("seq size rank kind freed failed uncounted site parent first_logged reductions"),
        *numbers("remote_first remote_size"),
        ("sums", c_uint64 * 3),
        ("checkpoints", c_uint64 * 3 * CHECKPOINTS * LEVELS),
        ("name", c_char * NAME),
    )


class ChannelRecord(Structure):
    """The messages to and from one peer whose tags are equal modulo TAG_CLASSES."""

    _fields_ = numbers("context slot peer tag sent received")


class SiteRecord(Structure):
    """A frame, and the site one step further in. `text` is where its function and path are."""

    _fields_ = numbers("parent line text")


class SignatureRecord(Structure):
    """A collective with its arguments and its site, and the first `seq` that it was made at."""

    _fields_ = (("entry", c_uint64), *numbers("context seq call total"))


class ShareRecord(Structure):
    """A call such as Gatherv: the balance before and after, and the peers of each direction.

    Those are a first and a number. A first of ANY means that all peers are given the same.
    """

    _fields_ = numbers("context seq before after first_taker takers first_giver givers")


class Record(Structure):
    """A rank's calls. `finished` counts those that have returned, except polls in vain.

    `log` is a ring with an entry for each collective. From the low end, an entry's bits are 9 for
    the context's slot, 12 for the site, 16 for the element, 4 of the seq, and a hash of the rest.

    `shares` is a ring, to which `shared` words have been written. A call such as Gatherv adds the
    bytes that it gives to each peer, those that it expects of each, and then a `ShareRecord`.
    """

    _fields_ = (
        *numbers("ending watched logged censuses shared"),
        *numbers("changes finished active_thread switches untracked_receives exit_code"),
        ("excused", c_int64 * EXCUSED),
        ("tids", c_int64 * THREADS),
        ("threads", ThreadRecord * THREADS),
        ("ids", c_int64 * CONTEXTS),
        ("contexts", ContextRecord * CONTEXTS),
        ("requests", TransferRecord * REQUESTS),
        ("channels", ChannelRecord * CHANNELS),
        ("sites", SiteRecord * SITES),
        ("site_text", c_char * (1 << 19)),
        ("signatures", SignatureRecord * SIGNATURES),
        ("log", c_uint64 * LOG),
        ("shares", c_int64 * SHARES),
    )


class Note(Structure):
    """A plain value that the rank's Python code leaves for the watcher."""

    _fields_ = (("length", c_int64), ("data", c_char * (1 << 16)))

    def put(self, value: Any) -> None:
        """Replace the value. One that is too large reads as None."""
        data, self.length = marshal.dumps(value), 0
        if len(data) <= Note.data.size:
            memoryview(self).cast("B")[Note.data.offset :][: len(data)] = data
            self.length = len(data)

    def get(self) -> Any:
        """Return the value, or None."""
        try:
            return marshal.loads(memoryview(self).cast("B")[Note.data.offset :][: self.length])
        except (EOFError, ValueError, TypeError):
            return None


class Shared(Structure):
    """The record, and what passes between the watcher and a Python thread of the rank.

    That thread writes `threads` when `asked` has gone up, and then copies that to `answered`.
    The watcher says in `waiting` which threads it sees waiting in MPI.
    `farewell` says how the program has ended, and `raised` which collective last raised.
    """

    _fields_ = (
        ("record", Record),
        *numbers("asked answered"),
        ("answered_at", c_double),
        ("waiting", Note),
        ("threads", Note),
        ("farewell", Note),
        ("raised", Note),
    )


SIZE = sizeof(Shared)


def map_shared(descriptor: int) -> Shared:
    """Return the contents of a file of SIZE bytes."""
    return Shared.from_buffer(mmap.mmap(descriptor, SIZE))
