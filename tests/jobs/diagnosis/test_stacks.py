"""Reports show the program's own lines, however far below them the MPI call is."""

import json

import pytest
from faults import line, program, run
from harness import load

HELPERS = program(load("diagnosis/programs/through_helpers.py"))


def test_all_four_errors_and_the_trace_show_the_callers(tmp_path):
    job = run(HELPERS, 2, flags=["--trace", tmp_path / "t.json"])

    def lines(*marks):
        return [line(HELPERS, mark) for mark in ("library", *marks)]

    job.raised("disagree", [0, 1], "MismatchError", None, *lines("reduces", "meets"))
    job.raised("cycle", [0, 1], "DeadlockError", None, *lines("cycle"))
    late = job.of("late", [0, 1])[0]
    assert late.kind == "RankTimeoutError"
    assert all(each in late.value for each in lines("late", "punctual")), late.value
    job.raised("left", [0], "RankFailedError", [1], *lines("exit", "leaves", "left"))
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    (args,) = [event["args"] for event in events if event["name"] == "allreduce"]
    assert args["site"].endswith(line(HELPERS, "library"))
    assert args["called_from"][0].endswith(f"{line(HELPERS, 'reduces')} in disagree")


def test_ranks_that_make_different_things_are_shown_with_their_lines(tmp_path):
    source = program("""
        def grid(odd):
            comm.Create_cart([1, 3] if odd else [3, 1])
        def window(odd):
            MPI.Win.Allocate(8, comm=comm) if odd else MPI.Win.Create_dynamic(comm=comm)
        def file(odd):
            MPI.File.Open(comm, os.environ["FILE"], MPI.MODE_RDONLY if odd else MPI.MODE_RDWR)
        for make in (grid, window, file):
            if rank == 2:
                attempt(make.__name__, make, True)  # odd
            else:
                attempt(make.__name__, make, False)  # usual
    """)
    job = run(source, 3, FILE=tmp_path / "data")
    for name in ("grid", "window", "file"):
        job.raised(
            name, range(3), "MismatchError", None, line(source, "odd"), line(source, "usual")
        )


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("core", ["c", "python"])
def test_under_the_checker_a_call_that_has_returned_has_all_its_frames(core):
    source = program("""
        import numpy as np
        def deep(root, depth=5):
            deep(root, depth - 1) if depth else comm.Bcast(np.zeros(1), root)
        for _ in range(100):
            deep(0)
        if rank:
            deep(1)  # one
        else:
            deep(0)  # zero
        comm.Barrier(), comm.Barrier()
    """)
    job = run(source, 2, NUVEC_MPI_CHECK=1, NUVEC_MPI_CORE=core)
    assert "MismatchError" in job.err
    assert line(source, "one") in job.err and line(source, "zero") in job.err


@pytest.mark.slow
def test_a_cycle_of_many_ranks_fits_a_screen():
    source = program("""
        def send(depth):
            if depth:
                return send(depth - 1)
            comm.Send(bytes(100_000), (rank + 1) % size)
        attempt("ring", send, 2 + rank)
    """)
    job = run(source, 20)
    job.raised("ring", range(20), "DeadlockError", range(20), "rank 0, for rank 1", "recursively")
    assert len(job.of("ring", range(20))[0].value.splitlines()) <= 24
