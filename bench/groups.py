"""The cases, their groups, and each group's targets."""

from dataclasses import dataclass

KIB, MIB = 1 << 10, 1 << 20


@dataclass(frozen=True)
class Case:
    """A function of bench/programs/cases, as `module:function`, at one size."""

    name: str
    title: str
    function: str
    nbytes: int = 0


@dataclass(frozen=True)
class Comparison:
    """Our contender, its peers, and the variants of ours that are shown if they are chosen."""

    ours: str
    peers: tuple
    variants: tuple = ()
    bystanders: tuple = ()  # shown, but in no ratio

    @property
    def contenders(self):
        return (self.ours, *self.variants, *self.peers, *self.bystanders)


@dataclass(frozen=True)
class Group:
    """The targets are the most that our time over the faster peer's may be."""

    name: str
    title: str
    comparison: Comparison
    cases: tuple
    mean_target: float | None = None
    worst_target: float | None = None
    ranks: int | None = None  # if given, the group runs on so many, whatever the others do

    def on(self, chosen):
        """Return the rank counts for this group, given those that were chosen for all."""
        return [self.ranks] if self.ranks else chosen


def _sized(name, title, function, *sizes):
    """Return a case for each size. Those above 8 B have the size in their name, as in Bcast-1M."""
    cases = []
    for nbytes in sizes:
        unit, scale = ("M", MIB) if nbytes >= MIB else ("K", KIB)
        if nbytes < KIB:
            suffix, size = "", f"{nbytes} B"
        else:
            suffix, size = f"-{nbytes // scale}{unit}", f"{nbytes // scale} {unit}iB"
        cases.append(Case(name + suffix, f"{title}, {size}", function, nbytes))
    return tuple(cases)


def _collective(method, *sizes):
    return _sized(method, f"`{method}`", f"collectives:{method.lower()}", *sizes)


def _in_place(method, *sizes):
    function = f"collectives:{method.lower()}_in_place"
    return _sized(f"{method}-in-place", f"`{method}` in place", function, *sizes)


def _round_trip(*sizes):
    return _sized("roundtrip", "`Send`/`Recv` round trip", "messages:round_trip", *sizes)


EXCHANGES = (
    *_round_trip(8),
    Case("object-roundtrip", "object round trip, `ANY_SOURCE`", "messages:object_round_trip"),
    *_sized("Sendrecv", "`Sendrecv`", "messages:sendrecv", 8),
    *_sized("halo", "2 `Irecv`, 2 `Isend`, `Waitall`", "messages:halo", 4 * KIB),
    *_sized("persistent", "the same, persistent", "messages:persistent_halo", 4 * KIB),
    *_sized("in-flight", "64 `Irecv`, 64 `Isend`, `Waitall`", "messages:in_flight", 8),
)
IPROBE = Case("Iprobe", "`Iprobe` that finds nothing", "messages:iprobe")
COLLECTIVES = (
    Case("Barrier", "`Barrier`", "collectives:barrier"),
    *_collective("Bcast", 8),
    *_collective("Gather", 8),
    *_collective("Scatter", 8),
    *_collective("Reduce", 8),
    *_collective("Alltoall", 8),
    *_collective("Allgatherv", 8),
    *_collective("Iallreduce", 8),
    *_collective("Allgather", 8, 8 * KIB),
    *_in_place("Allgather", 8, 8 * KIB),
    *_collective("Allreduce", 8, 8 * KIB),
    *_in_place("Allreduce", 8, 8 * KIB),
    Case("allgather", "`allgather`, a small dict", "objects:allgather"),
    Case("allreduce", "`allreduce`, a float", "objects:allreduce"),
    Case("bcast", "`bcast`, a small dict", "objects:bcast"),
    Case("gather", "`gather`, a small dict", "objects:gather"),
)
_LARGE_SIZES = (64 * KIB, MIB, 16 * MIB)
LARGE = (
    *_collective("Allgather", *_LARGE_SIZES),
    *_collective("Allreduce", *_LARGE_SIZES),
    *_collective("Bcast", *_LARGE_SIZES),
    *_collective("Reduce", *_LARGE_SIZES),
    *_collective("Alltoall", *_LARGE_SIZES),
    *_sized("Alltoallw", "`Alltoallw` with subarrays", "collectives:alltoallw", *_LARGE_SIZES),
    *_round_trip(*_LARGE_SIZES),
)
ARRAY = _sized("array", "`allgather`, an array in a dict", "objects:allgather_array", 16 * MIB)
FEATURES = (
    *_sized("column", "a column as a vector type", "features:column", 2 * KIB),
    *_sized("Put", "`Put` and `Fence`", "features:put_with_fence", 8),
    Case("Fetch_and_op", "`Lock`, `Fetch_and_op`, `Unlock`", "features:fetch_and_op"),
    Case("Split", "`Split` and `Free`", "features:split"),
)
COMMUNICATORS = (
    Case("Dup", "`Dup` and `Free`", "features:dup"),
    Case("Create_cart", "`Create_cart` and `Free`", "features:create_cart"),
)
FILES = (
    *_sized("file-columns", "`Write_all`, a column each", "files:columns", KIB, 8 * KIB, MIB),
    *_sized("file-blocks", "`Write_all`, blocks of 1 KiB in turn", "files:blocks", MIB),
    *_sized("file-scattered", "`Write_all`, records dealt at random", "files:scattered", MIB),
    *_sized("file-gaps", "`Write_all`, all columns but one", "files:gaps", MIB),
    *_sized("file-Iwrite", "`Iwrite_at_all`, a column each", "files:nonblocking", MIB),
)
MANY = tuple(
    case
    for case in COLLECTIVES
    if case.name in ("Barrier", "Bcast", "Gather", "Allgather", "Allreduce", "Alltoall")
)
PROGRAMS = (
    Case("stencil", "a stencil with derived types", "programs:stencil"),
    Case("cg", "conjugate gradients", "programs:conjugate_gradients"),
    Case("farm", "a task farm", "programs:task_farm"),
    Case("particles", "a particle exchange", "programs:particles"),
    Case("training", "data-parallel training", "programs:training"),
)
ALLGATHER_SIZES = _collective("Allgather", 8, KIB, 8 * KIB, 64 * KIB, 256 * KIB, MIB, 16 * MIB)
CHECKED = (
    *_round_trip(8, MIB),
    *(case for case in EXCHANGES + FEATURES if case.name in ("halo-4K", "Put")),
    *_collective("Allreduce", 8, MIB),
    *PROGRAMS,
)

ONE_HOST = Comparison("default", ("mpich", "ompi"), ("python", "no-pull"))
TCP = Comparison("direct", ("ompi-tcp",), ("python", "none"), ("mpich-tcp",))
EVERYONE = Comparison("default", ONE_HOST.peers, ONE_HOST.variants, ("direct", "ompi-tcp", "gloo"))
ROMIO = Comparison("default", ("mpich",), ("python",))
CROWDED = Comparison("default", ("ompi-yield",))

GROUPS = (
    Group("messages", "Small messages", ONE_HOST, (*EXCHANGES, IPROBE), 0.6, 1.0),
    Group("collectives", "Small collectives", ONE_HOST, COLLECTIVES, 0.6, 1.0),
    Group("large", "Large buffers", ONE_HOST, LARGE, 0.9, 1.15),
    Group("array", "A large array in an object", ONE_HOST, ARRAY, 0.35, 0.4),
    Group("features", "Datatypes, windows and `Split`", ONE_HOST, FEATURES, 0.8, 1.2),
    Group("communicators", "Other new communicators", ONE_HOST, COMMUNICATORS),
    Group("files", "Interleaved collective writes", ROMIO, FILES, 1.5, 1.5),
    Group("many", "Small collectives on many ranks", CROWDED, MANY, ranks=32),
    Group("programs", "Whole programs", ONE_HOST, PROGRAMS, 0.85, 1.05),
    Group("tcp-small", "Small calls over TCP", TCP, (*EXCHANGES, *COLLECTIVES), 0.8, 1.2),
    Group("tcp-large", "Large buffers over TCP", TCP, LARGE, 1.0, 1.25),
    Group("checker", "The cost of `--check`", Comparison("checked", ("default",)), CHECKED),
    Group("sizes", "`Allgather` by size", EVERYONE, ALLGATHER_SIZES),
)
