"""A rank raises, exits early, aborts or is killed: those that need it learn who and why."""

import pytest
from faults import LANES, Run, line, program, run
from harness import free_port, load, start
from launching import OPEN_MPI_ENV

DEATH = program(load("failures/programs/death.py"))
NEEDY = ["needs", "again", "recv", "probe", "Wait", "Ssend", "Bcast", "persistent", "polling"]


@pytest.mark.slow_after(3)
@pytest.mark.parametrize(
    ("how", "n", "victim", "lanes", "launcher", "code", "cause"),
    [
        ("raise", 3, 2, None, True, 1, "RuntimeError: boom"),
        ("raise", 4, 0, "direct", False, 1, "RuntimeError: boom"),
        ("0", 3, 0, "none", True, 0, "sys.exit(0)"),
        ("0", 4, 1, None, False, 0, "sys.exit(0)"),
        ("3", 2, 1, "direct", True, 3, "exited with code 3"),
        ("3", 3, 2, "none", False, 3, "exited with code 3"),
        ("abort", 3, 0, None, True, 7, "called Abort(7)"),
        ("abort", 3, 1, None, False, 7, "called Abort(7)"),
        ("kill", 5, 0, None, True, 137, "was killed by SIGKILL"),
        ("kill", 4, 3, "none", True, 137, "was killed by SIGKILL"),
        ("kill", 3, 0, "direct", False, -9, "it was killed, or it crashed"),
        ("vanish", 3, 1, None, True, 5, "exited with code 5"),
    ],
)
def test_only_what_needs_a_dead_rank_fails(how, n, victim, lanes, launcher, code, cause):
    job = run(DEATH, n, lanes=lanes, launcher=launcher, HOW=how, VICTIM=victim)
    others = [rank for rank in range(n) if rank != victim]
    mark = "exit" if how.isdecimal() else how
    site = line(DEATH, mark) if mark in ("exit", "abort", "raise") else ""
    site = site.replace(":", '", line ') if how == "raise" else site
    for label in NEEDY:
        job.raised(label, others, "RankFailedError", [victim], cause, site, within=1.2)
    (death,) = job.of("death", [victim])
    assert max(each.ended for each in job.of("needs", others)) - death.ended < 1
    job.returned("sent before", others, "last words")
    job.returned("living", others, n - 1)
    assert job.codes[0 if launcher else victim] == code


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("lanes", LANES)
def test_a_death_in_the_middle_of_a_transfer(lanes):
    source = program(load("failures/programs/death_in_transfer.py"))
    job = run(source, 3, lanes=lanes)
    job.raised("transfer", [0, 2], "RankFailedError", [1], "was killed by SIGKILL")
    assert all(
        each.ended - job.of("death", [1])[0].ended < 1 for each in job.of("transfer", [0, 2])
    )
    job.returned("living", [0, 2], [0, 2])


@pytest.mark.interpreter
def test_blame_passes_through_bystanders_and_is_printed_once():
    source = program("""
        comm.Barrier()
        if rank == 3:
            raise KeyError("the first cause")
        if rank == 2:
            comm.recv(source=3)
        if rank == 1:
            try:
                comm.recv(source=2)
            except MPI.Exception as error:
                raise OSError("in a library's own words") from error
        attempt("last", comm.recv, source=1)
    """)
    job = run(source, 4)
    job.raised("last", [0], "RankFailedError", [3], "KeyError: 'the first cause'")
    assert job.code == 1
    assert job.err.count("Traceback") == 1
    assert "rank 3 raised an exception" in job.err


def test_a_bystander_that_catches_the_error_and_leaves_is_not_blamed():
    source = program("""
        comm.Barrier()
        reach(rank)
        until(0, 1, 2, 3)
        if rank == 3:
            os.kill(os.getpid(), signal.SIGKILL)
        attempt("chain", comm.recv, source=rank + 1)
        sys.exit(rank - 1)
    """)
    # Ranks 1 and 0 each wait 0.3 s for a Ctrl-C, since the rank that they need has left by choice.
    run(source, 4).raised("chain", range(3), "RankFailedError", [3], "SIGKILL", within=2)


@pytest.mark.slow
def test_a_wildcard_fails_only_when_no_living_rank_can_send():
    source = program("""
        comm.Barrier()
        if rank == 2:
            os.kill(os.getpid(), signal.SIGKILL)
        if rank == 1:
            time.sleep(0.8)
            comm.send("alive", 0)
            attempt("task", comm.recv, source=0)
        else:
            attempt("first", comm.recv)
            attempt("second", comm.recv)
            comm.send("stop", 1)
    """)
    job = run(source)
    job.returned("first", [0], "alive")
    job.raised("second", [0], "RankFailedError", [2], "SIGKILL", within=1.5)
    job.returned("task", [1], "stop")


def test_memory_that_a_failed_rank_had_offered_is_not_read_later():
    source = program(load("failures/programs/offered_memory.py"))
    run(source, 2).raised("late", [1], "RankFailedError", [0], "called Finalize")


@pytest.mark.slow
@pytest.mark.parametrize(("launcher", "cause"), [(True, "boom"), (False, "rank 2")])
def test_a_busy_rank_0_does_not_delay_the_news(launcher, cause):
    source = program("""
        comm.Barrier()
        if rank == 0:
            hold_the_gil(2)
        elif rank == 2:
            raise RuntimeError("boom")
        else:
            attempt("needs", comm.allgather, rank)
    """)
    run(source, launcher=launcher).raised("needs", [1], "RankFailedError", [2], cause, within=1)


@pytest.mark.interpreter
def test_without_our_launcher_a_traceback_is_written_whole():
    source = program("""
        class Writes:
            def write(self, text): note("write", text)
            def flush(self): pass

        if rank:
            sys.stderr = Writes()
            comm.recv(source=0)
    """)
    (written,) = run(source, 2, launcher=False).of("write", [1])
    assert written.value.startswith("Traceback") and "RankFailedError: recv" in written.value
    assert written.value.count('  File "') == 1


@pytest.mark.slow
@pytest.mark.interpreter
def test_an_exit_that_was_caught_is_not_taken_for_the_end():
    source = program("""
        try:
            sys.exit(3)
        except SystemExit:
            pass
        if rank:
            raise SystemExit(0)
        attempt("recv", comm.recv, source=1)
    """)
    job = run(source, 2)
    job.raised("recv", [0], "RankFailedError", [1], "code 0: it raised SystemExit(0)")
    assert (job.code, job.err) == (0, "")


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    ("leave", "launcher"), [("sys.exit", True), ("exit", False), ("raise SystemExit", False)]
)
@pytest.mark.interpreter
def test_a_failing_exit_that_a_thread_holds_up(leave, launcher):
    source = program(f"""
        if rank:
            threading.Thread(target=until, args=["heard"]).start()
            {leave}(3)  # exit
        with nuvec_mpi.timeout(10):
            attempt("needs", comm.Barrier)
        reach("heard")
    """)
    job = run(source, 2, launcher=launcher)
    how = "raised SystemExit" if "raise" in leave else f"called {leave}"
    job.raised("needs", [0], "RankFailedError", [1], f"{how}(3)", line(source, "exit"))
    assert job.code == 3


@pytest.mark.slow
@pytest.mark.interpreter
@pytest.mark.parametrize("launcher", [True, False])
def test_neither_an_excepthook_nor_a_thread_keeps_a_failed_rank_alive(launcher):
    source = program("""
        def listen():
            while not MPI.COMM_SELF.iprobe():
                time.sleep(0.01)

        if rank == 0:
            for source in range(1, 4):
                attempt(f"needs {source}", comm.recv, source=source)
            sys.exit()
        threading.Thread(target=listen).start()
        sys.excepthook = lambda *_: listen() if rank == 2 else None
        raise ValueError("boom") if rank < 3 else SystemExit(1)
    """)
    job = run(source, 4, launcher=launcher)
    job.raised("needs 1", [0], "RankFailedError", [1], "ValueError: boom")
    job.raised("needs 2", [0], "RankFailedError", [2], "ValueError: boom")
    job.raised("needs 3", [0], "RankFailedError", [3], "raised SystemExit(1)")
    assert job.code == 1


@pytest.mark.slow
def test_ranks_that_are_threads_or_forked_children():
    source = program(load("failures/programs/threads_and_forks.py"))
    job = run(source, 1, ADDRESSES=f"127.0.0.1:{free_port()} 127.0.0.1:{free_port()}")
    job.returned("gather", [0, 0], [0, 1, 2])
    job.raised("barrier", [0, 0], "RankFailedError", within=1)


@pytest.mark.slow
@pytest.mark.interpreter
def test_a_forked_child_neither_hides_a_death_nor_causes_one():
    source = program("""
        if (child := os.fork()) == 0:
            attempt("child", comm.Barrier)
            sys.exit(4)
        os.waitpid(child, 0)
        attempt("parent", comm.allreduce, 1)
        if rank == 1:
            if os.fork() == 0:
                time.sleep(1.5)
                os._exit(0)
            os.kill(os.getpid(), signal.SIGKILL)
        attempt("needs", comm.Barrier)
    """)
    job = run(source, 2, launcher=False)
    job.raised("child", [0, 1], "Exception", None, "a fork of a rank")
    job.returned("parent", [0, 1], 2)
    job.raised("needs", [0], "RankFailedError", [1], within=1)


@pytest.mark.slow
@pytest.mark.parametrize("library", ["mpich", "openmpi"])
@pytest.mark.parametrize(
    ("how", "cause", "saved"),
    [
        ("raise", "RuntimeError: boom", [0]),
        ("leave", "sys.exit(0)", [0]),
        ("sleep", "rank 1 did not arrive within 1 s", []),
    ],
)
def test_another_launcher_ends_the_job_with_a_failure(library, how, cause, saved, request):
    source = program(load("failures/programs/under_another_launcher.py"))
    folder = request.getfixturevalue(library)
    extra = ["--oversubscribe"] if library == "openmpi" else []
    env = {**OPEN_MPI_ENV, "HOW": how, "NUVEC_MPI_TIMEOUT": "1" if how == "sleep" else None}
    env["NUVEC_MPI_CONNECT_TIMEOUT"] = "20"
    command = [folder / "bin/python", "-c", source]
    job = Run(start([folder / "bin/mpiexec", *extra, "-n", 2], command, env=env).wait(20))
    assert job.codes != [0]
    assert cause in job.err
    job.returned("saved", saved, [1])
