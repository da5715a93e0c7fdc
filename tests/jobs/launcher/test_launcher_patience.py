"""The launcher lets work finish after SIGTERM, and after a rank's `sys.exit(1)`."""

import signal
import subprocess
import sys

import pytest
from faults import program, run
from harness import run_job, start, start_job

#: Rank 0 saves its work until its input ends. The others have no handler.
SAVER = """
    import signal, sys, time
    from nuvec_mpi import MPI

    def save(*_):
        sys.stdin.read()
        print("saved")
        sys.exit()

    if MPI.COMM_WORLD.rank == 0:
        signal.signal(signal.SIGTERM, save)
    elif len(sys.argv) > 1:
        signal.signal(signal.SIGTERM, lambda *_: exec(sys.argv[1]))
    print("ready")
    time.sleep(60)
"""
WAITING = "nuvec-mpirun: waiting for rank 0 to end after SIGTERM; a second signal kills the job\n"


def terminated(job):
    job.read_lines(2)
    job.signal(signal.SIGTERM)
    return job


@pytest.mark.slow
def test_a_handler_has_the_time_that_it_needs_even_inside_a_script():
    script = ["sh", "-c", '"$@"; echo done', "sh", sys.executable, "-c", "if True:" + SAVER]
    with (
        start_job(SAVER, 2, stdin=subprocess.PIPE) as plain,
        start_job(script, 2, stdin=subprocess.PIPE) as wrapped,
    ):
        jobs = terminated(plain), terminated(wrapped)
        with pytest.raises(subprocess.TimeoutExpired):
            wrapped.process.wait(3.5)
        for job in jobs:
            job.process.stdin.close()
            assert job.wait()[:3] == (143, "ready\nready\nsaved\n", WAITING)


@pytest.mark.slow
def test_a_second_signal_ends_that_wait():
    with start_job(SAVER, 2, stdin=subprocess.PIPE) as job:
        terminated(job).expect(WAITING, "err")
        job.signal(signal.SIGTERM)
        result = job.wait(5)
    assert result.code == 143
    assert "killed rank 0, still running at a further SIGTERM" in result.err


def test_so_does_an_explicit_grace():
    with start_job(SAVER, 2, stdin=subprocess.PIPE, flags=["--grace", 0.1]) as job:
        result = terminated(job).wait(5)
    assert result.code == 143
    assert "killed rank 0, still running 0.1 s after the signal" in result.err


@pytest.mark.slow
def test_so_does_an_exception():
    with start_job(SAVER, 2, "1 / 0", stdin=subprocess.PIPE) as job:
        result = terminated(job).wait(10)
    assert result.code == 1
    assert "killed rank 0, still running 3 s after the failure" in result.err


@pytest.mark.slow
def test_a_time_limit_gives_handlers_only_the_grace():
    script = ["sh", "-c", "trap 'echo heard' TERM; while :; do sleep 0.05; done 2>/dev/null"]
    result = run_job(script, 1, flags=["--timeout", 0.7, "--grace", 0.7, "--keep-going"])
    assert result[:2] == (110, "heard\n")
    assert "killed rank 0, still running 0.7 s after the time limit" in result.err


@pytest.mark.slow_after(1)
@pytest.mark.interpreter
@pytest.mark.parametrize(
    ("ending", "saved"),
    [("sys.exit(4)", True), ("raise SystemExit(4)", True), ("os._exit(4)", False)],
)
def test_an_exit_code_alone_does_not_start_the_grace(ending, saved):
    source = program(f"""
        comm.Barrier()
        if rank:
            {ending}
        time.sleep(0.6)
        print("saved")
    """)
    job = run(source, 2, flags=["--grace", "0"])
    assert (job.code, job.out) == (4, "saved\n" * saved)


@pytest.mark.parametrize("owed", ["pass", "comm.Isend(bytes(1 << 20), 0, 7)"])
@pytest.mark.slow_after(1)
def test_the_grace_starts_when_that_rank_is_needed(owed):
    source = program(f"""
        comm.Barrier()
        if rank:
            {owed}
            sys.exit(4)
        attempt("needs", comm.Barrier)
        time.sleep(60)
    """)
    job = run(source, 2, flags=["--grace", "0.2"])
    assert job.code == 4
    assert "still running 0.2 s after the failure" in job.err


@pytest.mark.slow
def test_such_a_rank_delivers_what_it_has_sent():
    source = program("""
        if rank:
            comm.bsend(bytes(1 << 20), 0)
            sys.exit(4)
        time.sleep(1.5)
        note("got", len(comm.recv(source=1)))
    """)
    job = run(source, 2, flags=[])
    job.returned("got", [0], 1 << 20)
    assert job.code == 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ending", "work", "out"),
    [
        ("pass", "time.sleep(1.2)", "saved\n"),
        ("MPI.Finalize()", "MPI.Finalize(); time.sleep(0.5)", "saved\n"),
        ("pass", "attempt('needs', comm.Barrier); time.sleep(60)", "RankFailedError"),
    ],
)
def test_the_same_holds_under_hydra(ending, work, out, mpich):
    source = program(f"""
        sys.modules["nuvec_mpi._runtime.world"]._GRACE = 0.7
        comm.Barrier()
        if rank:
            {ending}
            sys.exit(4)
        {work}
        print("saved")
    """)
    launcher = [mpich / "bin/mpiexec", "-n", 2, mpich / "bin/python", "-c"]
    result = start(launcher, [source]).wait(20)
    assert result.code and out in result.out, result
