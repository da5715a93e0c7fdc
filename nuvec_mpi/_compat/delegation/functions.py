"""The functions of a real library that are recorded, and what their arguments mean.

An argument list has a letter for each argument, as in `ARGUMENTS`, or "-" for one that is ignored.
"""

from __future__ import annotations

from collections.abc import Iterator

from ..._base.startup import NamedTuple

#: The roles, traits and kinds of handle in `_core/c/recorder/recorder.h`.
COLLECTIVE, MESSAGE, COMPLETE, DERIVE_BY_MEMBERS, FREE, SET_NAME = range(6)
CANCEL, FREE_REQUEST, FINALIZE, ABORT, OTHER, START = range(6, 12)
LARGE_COUNT, SYNCHRONOUS, PERSISTS, PROBES, SAME_MEMBERS, IMMEDIATE = (1 << n for n in range(6))
#: On an intercommunicator, each group has a count of its own.
BY_GROUP = 1 << 6
COMMUNICATOR, FILE, WINDOW, REQUEST = range(4)
#: The letters for each field of that file's `Function`. A handle's say which kind it is.
ARGUMENTS = {
    "handle": "cfw",
    "made": "CFW",
    "root": "r",
    "op": "o",
    "count": "n",
    "type": "t",
    "root_count": "N",
    "root_type": "T",
    "dest": "d",
    "send_tag": "g",
    "source": "s",
    "receive_tag": "h",
    "flag": "?",
    "status": "S",
    "statuses": "A",
    "request": "q",
    "length": "l",
    "indices": "i",
    "in_place": "b",
    "give_count": "m",
    "give_counts": "v",
    "give_type": "y",
    "take_count": "M",
    "take_counts": "V",
    "take_type": "Y",
}

#: Each also has a nonblocking and a persistent form. Only compared arguments have a letter.
_MOVING = {
    "Barrier": "c",
    "Bcast": "-ntrc",
    "Gather": "-nt-NTrc",
    "Gatherv": "bmy-V-Yrc",
    "Scatter": "-NT-ntrc",
    "Scatterv": "-v-ybMYrc",
    "Allgather": "----ntc",
    "Allgatherv": "bmy-V-Yc",
    "Alltoall": "----ntc",
    "Alltoallv": "bv-y-V-Yc",
    "Alltoallw": "--------c",
    "Reduce": "--ntorc",
    "Allreduce": "--ntoc",
    "Reduce_scatter": "--Vtoc",
    "Reduce_scatter_block": "--ntoc",
    "Scan": "--ntoc",
    "Exscan": "--ntoc",
}
#: So do these, but their persistent forms are not recorded.
_NEIGHBORLY = {
    "Neighbor_allgather": "------c",
    "Neighbor_allgatherv": "-------c",
    "Neighbor_alltoall": "------c",
    "Neighbor_alltoallv": "--------c",
    "Neighbor_alltoallw": "--------c",
}
#: These make a handle with the members of the one that they are called on.
_COPYING = {
    "Comm_dup": "cC",
    "Comm_dup_with_info": "c-C",
    "Comm_idup": "cCq",
    "Comm_idup_with_info": "c-Cq",
    "File_open": "c---F",
    "Win_create": "----cW",
    "Win_create_dynamic": "-cW",
    "Win_allocate": "---c-W",
    "Win_allocate_shared": "---c-W",
}
_DIVIDING = {
    "Comm_create": "c-C",
    "Comm_split": "c--C",
    "Comm_split_type": "c---C",
    "Cart_create": "c----C",
    "Cart_sub": "c-C",
    "Graph_create": "c----C",
    "Dist_graph_create": "c-------C",
    "Dist_graph_create_adjacent": "c--------C",
}
_ON_FILES = """
    set_view set_size preallocate set_atomicity set_info sync seek_shared read_all read_at_all
    write_all write_at_all read_ordered write_ordered"""
#: These may wait, but nothing is recorded about whom for.
_UNEXPLAINED = """
    Comm_accept Comm_connect Comm_join Comm_spawn Comm_spawn_multiple
    Win_start Win_complete Win_wait Win_lock Win_lock_all Win_unlock Win_unlock_all"""
#: Functions that a library lets ranks mix, with the one that they count as.
_ALIKE = {
    "Comm_dup_with_info": "Comm_dup",
    "Comm_idup_with_info": "Comm_idup",
    "File_read_at_all": "File_read_all",
    "File_write_at_all": "File_write_all",
}
#: mpi4py makes these of messages, so they are counted where they are called.
OBJECT_REDUCTIONS = ("reduce", "allreduce", "scan", "exscan")
#: The collectives, each at the number that is its kind.
KINDS = (
    "",
    *OBJECT_REDUCTIONS,
    *_MOVING,
    *_NEIGHBORLY,
    *(f"I{name.lower()}" for name in _MOVING | _NEIGHBORLY),
    *(f"{name}_init" for name in _MOVING),
    *_COPYING,
    *_DIVIDING,
    *(f"File_{name}" for name in _ON_FILES.split()),
    *("File_close", "Win_fence", "Win_free"),
)
#: The kinds whose counts differ from rank to rank, and are compared in pairs.
UNEVEN = frozenset(
    KINDS.index(form)
    for name, arguments in _MOVING.items()
    if "v" in arguments.lower()
    for form in (name, f"I{name.lower()}", f"{name}_init")
)


class Function(NamedTuple):
    """A function, by its name without "MPI_"."""

    name: str
    role: int
    arguments: str
    traits: int = 0

    @property
    def plain_name(self) -> str:
        """Its name without the suffix for large counts."""
        return self.name.removesuffix("_c")

    @property
    def kind(self) -> int:
        """Its place in `KINDS`, or 0 if it is not counted as a collective."""
        name = _ALIKE.get(self.plain_name, self.plain_name)
        return KINDS.index(name) if name in KINDS else 0


def _with_counts() -> Iterator[Function]:
    for name, arguments in (_MOVING | _NEIGHBORLY).items():
        traits = BY_GROUP * (name == "Reduce_scatter_block")
        yield Function(name, COLLECTIVE, arguments, traits)
        yield Function(f"I{name.lower()}", COLLECTIVE, arguments + "q", traits | IMMEDIATE)
        if name in _MOVING:
            yield Function(f"{name}_init", COLLECTIVE, arguments + "-q", traits | PERSISTS)
    for mode, traits in (("send", 0), ("rsend", 0), ("ssend", SYNCHRONOUS), ("bsend", 0)):
        sends = "---dgc" if mode == "bsend" else "-ntdgc"  # a buffered one needs no receiver
        yield Function(mode.capitalize(), MESSAGE, sends, traits)
        yield Function(f"I{mode}", MESSAGE, sends + "q", traits | IMMEDIATE)
        yield Function(f"{mode.capitalize()}_init", MESSAGE, sends + "q", PERSISTS | IMMEDIATE)
    for name, arguments in (
        ("recv", "-ntshc"),
        ("mrecv", "-nt-"),
        ("sendrecv", "-ntdg---shc"),
        ("sendrecv_replace", "-ntdgshc"),
    ):
        yield Function(name.capitalize(), MESSAGE, arguments + "S")
        yield Function(f"I{name}", MESSAGE, arguments + "q", IMMEDIATE)
    yield Function("Recv_init", MESSAGE, "---shcq", PERSISTS | IMMEDIATE)
    for name, arguments in _COPYING.items():
        yield Function(name, COLLECTIVE, arguments, SAME_MEMBERS | IMMEDIATE * ("q" in arguments))
    yield from (Function(f"File_{name}", COLLECTIVE, "f") for name in _ON_FILES.split())


def _all() -> Iterator[Function]:
    for function in _with_counts():
        yield function
        if not function.name.startswith(
            ("Comm_", "Barrier", "Ibarrier", "File_se", "File_sync", "File_open")
        ):
            yield function._replace(name=f"{function.name}_c", traits=function.traits | LARGE_COUNT)
    yield from (Function(name, COLLECTIVE, arguments) for name, arguments in _DIVIDING.items())
    yield from (Function(name, OTHER, "") for name in _UNEXPLAINED.split())
    yield Function("Comm_create_group", DERIVE_BY_MEMBERS, "--gC")
    yield Function("Intercomm_merge", DERIVE_BY_MEMBERS, "--C")
    yield Function("Intercomm_create", DERIVE_BY_MEMBERS, "-----C")
    yield Function("Start", START, "q", IMMEDIATE)
    yield Function("Startall", START, "lq", IMMEDIATE)
    yield Function("Win_fence", COLLECTIVE, "-w")
    yield Function("Probe", MESSAGE, "shcS", PROBES)
    yield Function("Iprobe", MESSAGE, "shc?S", PROBES | IMMEDIATE)
    yield Function("Mprobe", MESSAGE, "shc-S")
    yield Function("Improbe", MESSAGE, "shc?-S", IMMEDIATE)
    yield Function("Wait", COMPLETE, "qS")
    yield Function("Waitall", COMPLETE, "lqA")
    yield Function("Waitany", COMPLETE, "lqiS")
    yield Function("Waitsome", COMPLETE, "lq?iA")
    yield Function("Test", COMPLETE, "q?S", IMMEDIATE)
    yield Function("Testall", COMPLETE, "lq?A", IMMEDIATE)
    yield Function("Testany", COMPLETE, "lqi?S", IMMEDIATE)
    yield Function("Testsome", COMPLETE, "lq?iA", IMMEDIATE)
    yield Function("Cancel", CANCEL, "q", IMMEDIATE)
    yield Function("Request_free", FREE_REQUEST, "q", IMMEDIATE)
    yield Function("Comm_set_name", SET_NAME, "c", IMMEDIATE)
    yield Function("Comm_free", FREE, "c", IMMEDIATE)
    yield Function("Comm_disconnect", FREE, "c")
    yield Function("File_close", FREE, "f")
    yield Function("Win_free", FREE, "w")
    yield Function("Finalize", FINALIZE, "")
    yield Function("Abort", ABORT, "")


#: In the order of their names, each at its number. A library need not have them all.
FUNCTIONS = sorted(_all())
