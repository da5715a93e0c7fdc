"""Along a tree, most ranks never hear from the one at fault. They must still name it."""

import pytest
from faults import program, run
from harness import load

DISAGREE = program(load("diagnosis/programs/disagree_in_a_tree.py"))
#: Rank 4 passes on what ranks 5 and 6 give.
SIZE = 7


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("odd", [5, 4])
def test_a_rank_that_disagrees_and_so_takes_another_algorithm(odd):
    job = run(DISAGREE, SIZE, ODD=odd)
    subjects = dict.fromkeys(["Allreduce", "Alltoall", "Reduce_scatter", "Gather"], "the count")
    subjects |= {"call": "which collective", "type": "element type", "op": "the op", "root": "root"}
    for label, subject in subjects.items():
        outcomes = job.of(label, range(SIZE))
        raised = [each for each in outcomes if each.kind]
        assert raised if label in ("Gather", "root") else raised == outcomes, label
        for each in raised:
            assert (each.kind, each.ranks) == ("MismatchError", [odd]), each
            assert subject in each.value, each
        job.returned(f"after {label}", range(SIZE), [label] * SIZE)


@pytest.mark.slow
@pytest.mark.parametrize("victim", [5, 4])
def test_a_rank_that_is_late_and_then_dead(victim):
    source = program(f"""
        twins = [comm.Dup() for _ in range(3)]
        if rank == {victim}:
            until(*set(range(size)) - {{rank}})
            os.kill(os.getpid(), signal.SIGKILL)
        with nuvec_mpi.timeout(0.7):
            attempt("late", comm.Alltoall, bytes(size), bytearray(size))
        reach(rank)
        attempt("Scan", twins[0].Scan, bytes(1), bytearray(1), MPI.BOR)
        attempt("Gather", twins[1].Gather, bytes(1), bytearray(size))
        attempt("Split", twins[2].Split)
    """)
    job, others = run(source, SIZE), [rank for rank in range(SIZE) if rank != victim]
    job.raised("late", others, "RankTimeoutError", [victim], f"rank {victim} did not arrive")
    job.raised("Scan", others, "RankFailedError", [victim], "SIGKILL")
    job.raised("Split", others, "RankFailedError", [victim], "SIGKILL")
    root = job.of("Gather", others)[0]
    assert (root.kind, root.ranks) == ("RankFailedError", [victim])


@pytest.mark.slow
@pytest.mark.parametrize("lanes", [None, "none"])
def test_reductions_of_large_objects_need_a_few_copies(lanes):
    source = program("""
        import numpy as np

        def mib(key):
            (row,) = [row for row in open("/proc/self/status") if row.startswith(key)]
            return int(row.split()[1]) >> 10

        side = rank % 2
        across = comm.Split(side).Create_intercomm(0, comm, 1 - side)
        array, before = np.ones(2**20), mib("VmRSS")
        root = 1 if side else MPI.ROOT if rank == 2 else MPI.PROC_NULL
        sums = [
            np.max(comm.reduce(array, root=3)),
            np.max(comm.allreduce(array, np.add)),
            np.max(comm.scan(array)),
            np.max(across.allreduce(array)),
            np.max(across.reduce(array, root=root)),
        ]
        assert sums == [size if rank == 3 else None, size, rank + 1, 6, 6 if rank == 2 else None]
        note("copies", (mib("VmHWM") - before) / 8)
    """)
    # Left to itself, glibc keeps freed blocks, in a heap for each thread that has moved data.
    job = run(source, 12, lanes=lanes, MALLOC_MMAP_THRESHOLD_=1 << 20)
    assert max(each.value for each in job.of("copies", range(12))) <= 8


@pytest.mark.slow
def test_a_function_that_raises_fails_the_ranks_that_wait_for_its_result():
    source = program("""
        def add(left, right):
            if left == 4:
                raise ArithmeticError("four")
            return left + right

        attempt("reduce", comm.reduce, rank, add)
        attempt("allreduce", comm.allreduce, rank, add)
        attempt("after", comm.allreduce, rank)
    """)
    job = run(source, SIZE)
    blame = {each.rank: (each.kind, each.ranks) for each in job.of("reduce", range(SIZE))}
    assert (blame[4], blame[0]) == (("ArithmeticError", []), ("RankFailedError", [4]))
    hub, *others = job.of("allreduce", range(SIZE))
    assert hub.kind == "ArithmeticError"
    assert all((each.kind, each.ranks) == ("RankFailedError", [0]) for each in others)
    job.returned("after", range(SIZE), sum(range(SIZE)))
