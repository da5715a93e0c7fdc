"""Ctrl-C and signal handlers that raise reach a rank that waits, and never corrupt a message."""

import signal

import pytest
from faults import program, run
from harness import load, start, start_job


@pytest.mark.interpreter
def test_ctrl_c_shows_the_programs_line_once():
    source = program("""
        comm.Barrier()
        print("ready", flush=True)
        while True:
            comm.Barrier()
    """)
    with start_job(source, 2) as job:
        job.read_lines(2)
        job.signal(signal.SIGINT)
        result = job.wait(10)
    assert result.code == 130
    assert result.err.count("Traceback") == 1
    assert "_engine" not in result.err


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    "step",
    [
        "comm.Barrier()",
        "comm.allreduce(1)",
        "comm.Ibarrier().Wait()",
        "comm.sendrecv(0, (rank + 1) % size, source=(rank - 1) % size)",
        "window.Fence()",
    ],
)
def test_ctrl_c_lets_every_rank_save_its_work(step):
    source = program(f"""
        window = MPI.Win.Allocate(8, comm=comm)
        try:
            print("ready", flush=True)
            while True:
                {step}
        except KeyboardInterrupt:
            print("saved")
    """)
    with start_job(source, 3) as job:
        job.read_lines(3)
        job.signal(signal.SIGINT)
        result = job.wait(10)
    assert (result.code, result.out.count("saved"), result.err) == (130, 3, "")


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(("lag", "kind"), [(0.05, "KeyboardInterrupt"), (None, "RankFailedError")])
def test_a_ctrl_c_that_comes_late_is_raised_instead_of_what_it_did_to_others(lag, kind):
    source = program(f"""
        pids, lag = comm.allgather(os.getpid()), {lag}
        if rank < 2:
            once_blocked(reach, rank)
            attempt("call", comm.Barrier)
            reach(f"{{rank}} left")
        else:
            until(0, 1)
            os.kill(pids[0], signal.SIGINT)
            until("0 left")
            if lag:
                time.sleep(lag)
                os.kill(pids[1], signal.SIGINT)
            # Both have sent their part, so the barrier is complete for a rank that is ahead of
            # the news. The standby thread reads that while the rank is away from MPI.
            while not comm._state.failed:
                time.sleep(0.005)
            attempt("call", comm.Barrier)
    """)
    kinds = [each.kind for each in run(source, 3).of("call", range(3))]
    assert kinds == ["KeyboardInterrupt", kind, "RankFailedError"]


def test_a_ctrl_c_that_comes_after_another_rank_has_saved_its_work_and_left():
    source = program("""
        comm.Barrier()
        if rank == 1:
            attempt("call", signal.raise_signal, signal.SIGINT)
        else:
            # That is how the rank waits for its own Ctrl-C.
            time.sleep = lambda seconds: signal.raise_signal(signal.SIGINT)
            attempt("call", comm.recv, source=1)
    """)
    run(source, 2).raised("call", [0, 1], "KeyboardInterrupt")


def test_ctrl_c_ends_a_rank_that_waits_at_exit_to_deliver():
    source = program("""
        pids = comm.allgather(os.getpid())
        if rank == 0:
            comm.Isend(bytes(1 << 24), 1)
        else:
            exits = comm._state.engine.exits.known
            while not exits:  # its goodbye
                comm.iprobe(), time.sleep(0.01)
            os.kill(pids[0], signal.SIGINT)
            while next(iter(exits)).link:
                comm.iprobe(), time.sleep(0.01)
            attempt("recv", comm.Recv, bytearray(1 << 24), 0)
    """)
    job = run(source, 2, launcher=False)
    job.raised("recv", [1], "RankFailedError", [0], within=5)
    assert (job.codes, job.err) == ([130, 0], "")


@pytest.mark.interpreter
def test_a_wait_that_was_interrupted_can_be_made_again():
    source = program(load("core/programs/interrupted_wait.py"))
    job = run(source, 2)
    job.raised("recv", [0], "TimeoutError")
    job.raised("collective", [0], "TimeoutError")
    job.raised("partner", [1], "RankFailedError", [0], "left the call with TimeoutError")
    job.returned("recv again", [0], "kept")
    job.returned("next", [0, 1], ["second", "second"])


@pytest.mark.slow
def test_a_request_whose_error_gave_way_to_ctrl_c_still_fails_afterwards():
    source = program("""
        comm.Barrier()
        if rank == 1:
            raise KeyboardInterrupt
        request = comm.Irecv(bytearray(8), 1)
        sleep = time.sleep  # in which the rank waits for its own Ctrl-C
        time.sleep = lambda seconds: signal.raise_signal(signal.SIGINT)
        attempt("first", request.Wait)
        time.sleep = sleep
        attempt("again", request.Wait)
    """)
    job = run(source, 2)
    job.raised("first", [0], "KeyboardInterrupt")
    job.raised("again", [0], "RankFailedError", [1])


@pytest.mark.slow
def test_ctrl_c_in_a_step_of_a_nonblocking_collective_is_raised_once_and_the_others_hear():
    source = program(load("core/programs/interrupted_step.py"))
    job = run(source, 3)
    job.raised("first", [0], "KeyboardInterrupt")
    own, *others = job.of("again", range(3))
    assert "cut short by KeyboardInterrupt" in own.value
    assert [(each.kind, each.ranks) for each in others] == [("RankFailedError", [0])] * 2
    job.returned("done with", range(3), True)


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    ("call", "wait"),
    [
        ("Accept(MPI.Open_port())", "ports.sleep_until_ready"),
        ("Create_intercomm(0, comm, 2)", "Wait.run"),
    ],
)
def test_collectives_work_after_ctrl_c_in_a_call_that_the_root_works_on(call, wait, tmp_path):
    source = program(f"""
        from nuvec_mpi._engine.waiting import Wait
        from nuvec_mpi._dynamic import ports

        def interrupt(*_, usual={wait}):
            {wait} = usual
            raise KeyboardInterrupt

        half = comm.Split(rank < 2)
        if rank == 0:
            {wait} = interrupt
        if rank < 2:
            attempt("call", lambda: half.{call})
            with nuvec_mpi.timeout(5):
                attempt("after", half.allreduce, 1)
            reach(rank)
        until(0, 1)
    """)
    job = run(source, 3, HOME=tmp_path)
    kinds = [each.kind for each in job.of("call", [0, 1])]
    assert kinds == ["KeyboardInterrupt", "RankFailedError"]
    job.returned("after", [0, 1], 2)


def interrupted_all_the_time(handler):
    source = program(load("core/programs/constant_interrupts.py"))
    return run(source, 2, HANDLER=handler)


def test_ctrl_c_at_random_moments_loses_and_corrupts_nothing():
    job = interrupted_all_the_time("installed")
    job.assert_healthy()
    job.returned("alarms", [0, 1], True)


def test_another_handler_that_raises_amid_a_transfer_gives_no_wrong_data(core):
    job = interrupted_all_the_time("default")
    if core == "python" and job.code:
        assert "was raised in the middle of a transfer" in job.err
        assert "AssertionError" not in job.err
    else:
        job.assert_healthy()
        job.returned("alarms", [0, 1], True)


def test_ctrl_c_at_any_line_of_the_hand_over_loses_no_step_of_a_task():
    source = load("core/programs/interrupted_hand_over.py")
    result = start([], source).wait()
    assert (result.code, result.err) == (0, "")
