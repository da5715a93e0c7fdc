"""Waits that can never end are proven so, and every rank in them hears who waits for whom."""

import pytest
from faults import line, program, run
from harness import free_port, load

KNOTS = program(load("diagnosis/programs/knots.py"))


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(("n", "lanes", "launcher"), [(4, None, True), (2, "none", False)])
def test_knots_of_every_kind_and_a_reset_after_each(n, lanes, launcher):
    job, everybody = run(KNOTS, n, lanes=lanes, launcher=launcher), range(n)
    expected = {
        "cycle": [f"{line(KNOTS, 'cycle')}, for rank {rank}" for rank in everybody],
        "wildcard": ["for any rank"],
        "large sends": ["waiting in Send", "more than 64 KiB"],
        "wrong tag": ["waits for tag 2", "unreceived message from rank 1 with tag 1"],
        "wrong communicator": ["with tag 7 on twin"],
        "waitany": ["waiting in waitany"],
    }
    for label, phrases in expected.items():
        job.raised(label, everybody, "DeadlockError", everybody, *phrases, within=3)
        job.returned(f"after {label}", everybody, n)
    job.raised("thread", everybody, "DeadlockError", everybody, within=3)
    for label in ("collectives", "mixed"):
        job.raised(label, everybody, "DeadlockError", None, "waiting in Barrier", within=3)
    assert (job.code, job.err) == (0, "")


@pytest.mark.slow
def test_a_knot_among_some_while_rank_0_is_silent():
    source = program("""
        comm.Barrier()
        if rank == 0:
            hold_the_gil(2.5)
        elif rank == 3:
            attempt("bystander", comm.recv, source=1)
        else:
            attempt("knot", comm.recv, source=3 - rank)
            if rank == 1:
                comm.send("spared", 3)
    """)
    job = run(source, 4)
    job.raised("knot", [1, 2], "DeadlockError", [1, 2], within=2)
    job.returned("bystander", [3], "spared")


def test_a_receive_that_nothing_can_match():
    source = program("""
        if rank == 0:
            comm.send("hello", 2, tag=1)
        if rank == 2:
            attempt("tag", comm.recv, source=0, tag=2)
            attempt("source", comm.recv, source=1, tag=1)
            attempt("any", comm.recv, tag=2)
            attempt("self", MPI.COMM_SELF.recv, source=0)
            attempt("right", comm.recv, source=0, tag=1)
    """)
    job = run(source)
    for label in ("tag", "source", "any"):
        hint = "unreceived message from rank 0 with tag 1"
        job.raised(label, [2], "DeadlockError", None, hint, within=3)
    job.raised("self", [2], "DeadlockError", [2], within=3)
    job.returned("right", [2], "hello")


def test_threads_that_only_do_a_librarys_chores_hide_no_deadlock():
    source = program("""
        import multiprocessing

        monitor = {"__name__": "tqdm._monitor", "time": time}
        exec("def run(): time.sleep(60)", monitor)
        threading.Thread(target=monitor["run"], daemon=True).start()
        queue = multiprocessing.Queue()
        queue.put("starts the feeder")
        with nuvec_mpi.timeout(10):
            attempt("cycle", comm.recv, source=1 - rank)
    """)
    run(source, 2).raised("cycle", [0, 1], "DeadlockError", [0, 1])


@pytest.mark.slow
def test_ranks_that_are_threads():
    source = program(load("diagnosis/programs/stuck_threads.py"))
    job, thrice = run(source, 1, ADDRESS=f"127.0.0.1:{free_port()}"), [0, 0, 0]
    job.raised("cycle", thrice, "DeadlockError", [0, 1, 2], within=3)
    job.raised("mismatch", thrice, "MismatchError", [1])
    job.returned("after", thrice, [0, 1, 2])
    job.raised("late", thrice, "RankTimeoutError", [2])


@pytest.mark.slow
def test_a_rank_that_has_not_heard_of_a_failed_collective_is_not_in_a_deadlock():
    source = program("""
        comm.Barrier()
        if rank == 0:
            control = comm._state.engine.control
            urge, control.urge = control.urge, lambda *message: None  # as if a relay held it up
            signal.signal(signal.SIGALRM, lambda *_: 1 / 0)
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            attempt("leaves", comm.Barrier)
            control.urge = urge
            comm.send(comm.recv(source=1), 2)
        elif rank == 1:
            attempt("hears", comm.Barrier)
            comm.send(None, 0)
        else:
            time.sleep(0.4)
            comm.recv(source=0)
    """)
    run(source, 3).raised("hears", [1], "RankFailedError", [0])
