"""A rank is late, stuck or stopped: at the deadline, every rank names it and its line."""

import pytest
from faults import line, program, run
from harness import load, run_job

LATE = program(load("diagnosis/programs/late.py"))


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    ("how", "n", "late", "lanes", "where"),
    [
        ("sleep", 3, 1, None, line(LATE, "sleep")),
        ("stop", 5, 0, "none", "stopped by a signal"),
        ("gil", 3, 0, None, line(LATE, "gil")),
    ],
)
def test_a_rank_that_sleeps_is_stopped_or_holds_the_gil(how, n, late, lanes, where):
    job = run(LATE, n, lanes=lanes, flags=["--grace", "0.2"], HOW=how, LATE=late)
    others = [rank for rank in range(n) if rank != late]
    phrases = f"rank {late} did not arrive within 0.7 s", where, "waiting in Allgather at"
    job.raised("late", others, "RankTimeoutError", [late], *phrases, within=2.5)
    assert max(each.seconds for each in job.of("late", others)) > 0.7
    job.raised("next", others, "RankTimeoutError", [late], *phrases, within=0.5)


@pytest.mark.slow
def test_without_our_launcher_a_silent_rank_is_named_alone():
    source = program("""
        comm.Barrier()
        if rank == 0:
            hold_the_gil(2.5)
        with nuvec_mpi.timeout(0.5):
            attempt("late", comm.allreduce, rank)
    """)
    job = run(source, launcher=False)
    job.raised("late", range(3), "RankTimeoutError", [0], "not answering", within=2)


@pytest.mark.slow
def test_blame_goes_to_the_end_of_a_chain_of_waits():
    source = program("""
        pair = comm.Split(rank < 2)
        if rank == 3:
            while not os.listdir(os.environ["STEPS"]): time.sleep(0.01)  # sleep
        elif rank == 0:
            with nuvec_mpi.timeout(0.7):
                attempt("chain", pair.Barrier)
            reach("blamed")
        else:
            comm.recv(source=rank + 1)  # recv
        if rank > 1:
            comm.send(None, rank - 1)
    """)
    phrases = "rank 3, awaited by rank 1, did not", line(source, "sleep"), line(source, "recv")
    run(source, 4).raised("chain", [0], "RankTimeoutError", [3], *phrases)


def test_a_wait_inside_a_package_shows_the_programs_line_too():
    source = program("""
        exec(compile("def meet(): comm.Barrier()", "/lib/site-packages/pool.py", "exec"))
        if rank:
            until("reported")
        else:
            try:
                with nuvec_mpi.timeout(0.2):
                    meet()  # call
            except nuvec_mpi.RankTimeoutError as error:
                print(error)
            reach("reported")
    """)
    out = run(source, 2).out
    assert "waiting in Barrier at /lib/site-packages/pool.py:1\n" in out
    assert line(source, "call") in out.partition("called from")[2]


def test_what_is_usable_after_a_timeout():
    source = program(load("diagnosis/programs/after_timeout.py"))
    job = run(source)
    assert [each.kind for each in job.of("gather", [0, 1])] == ["RankTimeoutError", None]
    job.raised("refused", range(3), "RankTimeoutError", [2], "gather on COMM_WORLD", within=2)
    job.raised("Recv", [0], "RankTimeoutError", [1], "rank 1 did not answer within 0.3 s")
    job.raised("wait", [0], "RankTimeoutError")
    job.returned("twin", range(3), 3)
    job.returned("wait again", [0], "second")
    job.returned("untouched", [0], [0, 0, 0, 0])
    job.returned("Recv again", [0], "late")
    assert [each.value for each in job.of("reset", range(3))] == [[0, -1, -2], None, None]
    assert job.code == 0


@pytest.mark.slow
def test_nonblocking_and_persistent_collectives_have_the_deadline_too():
    source = program("""
        twin = comm.Dup()
        persistent = twin.Barrier_init()
        if rank == 1:
            until(0, 2)
        else:
            attempt("Wait", comm.Ibarrier().Wait)
            persistent.Start()
            attempt("persistent", persistent.Wait)
            reach(rank)
            until(0, 2)
    """)
    job = run(source, NUVEC_MPI_TIMEOUT=0.5, NUVEC_MPI_CONNECT_TIMEOUT=20)
    for label in ("Wait", "persistent"):
        job.raised(label, [0, 2], "RankTimeoutError", [1], "did not arrive", within=1.5)


def test_a_deadline_that_passes_between_two_steps_of_a_nonblocking_collective():
    source = program(load("diagnosis/programs/deadline_between_steps.py"))
    run(source, 2).raised("Wait", [0], "RankTimeoutError", [1])


@pytest.mark.slow
@pytest.mark.parametrize("launcher", [True, False])
def test_one_notice_for_each_call_site(launcher):
    source = program("""
        from nuvec_mpi._engine import waiting

        assert waiting.NOTICE_AFTER == 60
        waiting.NOTICE_AFTER = 0.3
        for _ in range(2):
            if rank == 0:
                time.sleep(1)  # sleep
            comm.Barrier()  # wait
    """)
    job = run(source, launcher=launcher)
    assert job.code == 0
    assert job.err.count("Barrier on COMM_WORLD: rank 0 did not arrive") == 1, job.err
    assert line(source, "sleep") in job.err
    assert line(source, "wait") in job.err


@pytest.mark.slow
def test_a_rank_that_waits_for_another_to_join_is_not_blamed():
    source = """
        import os, time
        import nuvec_mpi
        from nuvec_mpi._engine.connections import Connections

        if os.environ["NUVEC_MPI_RANK"] == "2":
            Connections.dial = lambda *args, **keywords: time.sleep(60)
        from nuvec_mpi import MPI

        try:
            with nuvec_mpi.timeout(0.8):
                MPI.COMM_WORLD.Barrier()
        except nuvec_mpi.RankTimeoutError as error:
            print("blamed", *error.ranks, flush=True)
        MPI.COMM_WORLD.Abort(3)
    """
    result = run_job(source, 3)
    assert result.out == "blamed 2\n", result.err
