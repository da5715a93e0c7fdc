"""Ranks disagree, or one passes bad arguments: nobody gets wrong data, and they can go on."""

import pytest
from faults import line, program, run
from harness import load

DISAGREE = program(load("diagnosis/programs/disagree.py"))


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    ("n", "odd", "lanes"), [(3, 2, None), (4, 0, "none"), (5, 1, "direct"), (2, 0, None)]
)
def test_every_rank_hears_both_sides_and_the_communicator_goes_on(n, odd, lanes):
    source = DISAGREE
    job = run(source, n, lanes=lanes, ODD=odd)
    expected = {
        "collective": ["which collective", line(source, "Barrier"), line(source, "allgather")],
        "count": ["16 bytes", "24 bytes", *(line(source, x) for x in ("helper", "two", "three"))],
        "large count": ["the count", "400000 bytes", "400008 bytes"],
        "small and large": ["the count", "(8 bytes", "400000 bytes"],
        "type": ["the element type", "int64", "float64", "NUVEC_MPI_TYPE_CHECK=0"],
        "large type": ["the element type", "int64", "float64"],
        "own slot": [f"rank {odd} gives 24 bytes of float64, but its own slot holds 16"],
        **dict.fromkeys(
            ["op", "large op", "nonblocking", "persistent", "object op"], ("MAX", "SUM")
        ),
    }
    for label, phrases in expected.items():
        blamed = [odd] if n > 2 or label == "own slot" else [0, 1]
        job.raised(label, range(n), "MismatchError", blamed, *phrases, within=2)
        job.returned(f"after {label}", range(n), [label] * n)
    assert (job.code, job.err) == (0, "")


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("launcher", [True, False])
@pytest.mark.parametrize(
    ("n", "calls"),
    [
        (2, "comm.bcast(rank, root=rank)"),  # nobody waits
        (3, "comm.gather(rank, root=(rank + 1) % size)"),
        (3, "comm.bcast(rank, root=1 - rank % 2)"),  # everybody waits
        (3, "comm.gather(rank, root=2 if rank == 2 else 0)"),  # rank 1 has left by then
        (3, "comm.Bcast(bytearray(1 << 20), root=int(rank == 1))"),
    ],
)
def test_a_root_that_differs_fails_the_job(n, calls, launcher):
    source = program(f"comm.Barrier()\n{calls}  # call\n")
    job = run(source, n, launcher=launcher, flags=())
    assert job.code == 1
    assert "MismatchError" in job.err
    assert "ranks disagree on the root" in job.err
    assert job.err.count(line(source, "call")) >= 2


@pytest.mark.slow
def test_a_mismatch_that_nobody_waited_for_comes_at_a_later_call():
    source = program("""
        comm.Barrier()
        attempt("now", comm.gather, rank, root=1 - rank)
        time.sleep(0.5)
        attempt("later", comm.Barrier)
    """)
    job = run(source, 2)
    errors = [each for each in job.outcomes if each.kind]
    assert errors
    assert all(each.kind == "MismatchError" and "gather(root=1)" in each.value for each in errors)


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(("lanes", "launcher"), [(None, True), ("none", False)])
def test_a_mismatch_that_shows_only_after_its_communicator_is_freed(lanes, launcher):
    source = program("""
        from nuvec_mpi._runtime.world import PROCESS

        twin = comm.Dup()
        comm.Barrier()
        with PROCESS.world.lock:  # nothing is read meanwhile
            twin.bcast(rank, root=rank)  # call
            twin.Free()
    """)
    job = run(source, 2, lanes=lanes, launcher=launcher)
    assert job.code == 1
    assert "ranks disagree on the root" in job.err
    assert line(source, "call") in job.err


def test_a_collective_that_a_rank_skips_fails_the_job():
    source = program("""
        comm.Barrier()
        if rank == 0:
            comm.bcast("to nobody")  # call
        else:
            time.sleep(0.3)
    """)
    job = run(source, 2)
    assert job.code == 1
    assert "MismatchError" in job.err
    assert line(source, "call") in job.err


@pytest.mark.slow
def test_types_that_match_and_the_switch():
    source = program("""
        def gather(datatype):
            out = bytearray(8 * size)
            comm.Allgather([bytes([rank]) * 8, datatype], [out, datatype])
            return list(out[::8])

        attempt("bytes", gather, [MPI.DOUBLE, MPI.BYTE, MPI.PACKED][rank])
        attempt("width", gather, [MPI.INT64_T, MPI.LONG_LONG, MPI.LONG][rank])
        attempt("kind", gather, [MPI.INT64_T, MPI.DOUBLE, MPI.DOUBLE][rank])
        attempt("count", comm.Allgather, bytes(1 + rank), bytearray(size * (1 + rank)))
    """)
    checked, unchecked = run(source), run(source, NUVEC_MPI_TYPE_CHECK=0)
    for job in (checked, unchecked):
        job.returned("bytes", range(3), [0, 1, 2])
        job.returned("width", range(3), [0, 1, 2])
        job.raised("count", range(3), "MismatchError")
    checked.raised("kind", range(3), "MismatchError", [0])
    unchecked.returned("kind", range(3), [0, 1, 2])


def test_a_refused_call_never_happened():
    source = program(load("diagnosis/programs/refused_call.py"))
    job = run(source)
    job.raised("unpicklable", [1], "TypeError", None, "cannot pickle")
    job.raised("root", [1], "Exception", None, "the root is 3")
    job.raised("read-only", [1], "BufferError")
    job.raised("items", [1], "ValueError")
    job.raised("rank", [1], "Exception", None, "the destination is 3")
    job.raised("unpickling", range(3), "ValueError")
    job.raised("truncation", [1, 1], "Exception", None, "truncated", "the buffer holds 8")
    job.returned("again", range(3), [0, 1, 2])
    job.returned("after", range(3), [0, 1, 2])
    assert job.code == 0
