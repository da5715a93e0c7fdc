"""How nuvec-mpirun ends a job: failures, signals, terminals, and its own death."""

import contextlib
import os
import signal
import subprocess
import sys
import time

import pytest
from harness import LAUNCHER, run_job, start, start_job, wait_until

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")

COUNTER = """
    import signal, time
    seen = []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1):
        signal.signal(number, lambda number, _: seen.append(signal.Signals(number).name))
    print("ready")
    while not seen:
        time.sleep(0.01)
    time.sleep(0.2)
    print(*seen)
"""


def shell(script):
    return ["sh", "-c", script]


def is_stopped(pid):
    state = subprocess.run(["ps", "-o", "state=", "-p", str(pid)], capture_output=True).stdout
    return state.strip().startswith(b"T")


@contextlib.contextmanager
def on_a_terminal(program, n):
    """Yield a job that has a controlling terminal, and the descriptor to type at."""
    keyboard, terminal = os.openpty()
    take = "import fcntl, os, sys, termios as t; fcntl.ioctl(0, t.TIOCSCTTY); a = sys.argv[1:]"
    prefix = [sys.executable, "-c", take + "; os.execv(a[0], a)"]
    try:
        with start([*prefix, *LAUNCHER, "-n", n], program, stdin=terminal) as job:
            yield job, keyboard
    finally:
        os.close(keyboard)
        os.close(terminal)


@pytest.mark.parametrize(
    ("failure", "code", "report"),
    [("exit 4", 4, "exited with code 4"), ("kill -SEGV $$", 139, "was killed by SIGSEGV")],
)
def test_the_first_failure_is_told_from_the_ranks_that_were_killed(failure, code, report):
    script = f"ulimit -c 0; [ $PMI_RANK = 1 ] && {failure}; sleep 60"
    result = run_job(shell(script), flags=["--grace", 0.2])
    assert result.code == code
    assert result.err.splitlines() == [
        f"nuvec-mpirun: rank 1 {report}",
        "nuvec-mpirun: killed ranks 0, 2, still running 0.2 s after the failure (see --grace)",
    ]


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("flags", [[], ["--grace", 0, "--keep-going"]])
def test_survivors_get_time_to_finish(tmp_path, flags):
    script = "[ $PMI_RANK = 1 ] && exit 4; until [ -e go ]; do sleep 0.01; done; "
    script += "sleep 0.3; echo saved; exit 9"
    with start_job(shell(script), flags=flags, cwd=tmp_path) as job:
        job.expect("rank 1 exited with code 4", "err")
        (tmp_path / "go").touch()
        assert job.wait()[:2] == (4, "saved\nsaved\n")


def test_time_limit():
    result = run_job(["sleep", "60"], flags=["--timeout", 0.2])
    assert result.code == 110
    assert "time limit of 0.2 s" in result.err


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    ("name", "code"), [("SIGINT", 130), ("SIGTERM", 143), ("SIGHUP", 129), ("SIGUSR1", 0)]
)
def test_a_signal_to_the_whole_group_reaches_each_rank_once(name, code):
    with start_job(COUNTER, 2) as job:
        job.read_lines(2)
        os.killpg(job.pid, signal.Signals[name])
        assert job.read_lines(2) == [name, name]
        assert job.wait().code == code


def test_ctrl_c_at_a_terminal_reaches_each_rank_once():
    with on_a_terminal(COUNTER, 2) as (job, keyboard):
        job.read_lines(2)
        os.write(keyboard, b"\x03")
        assert job.read_lines(2) == ["SIGINT", "SIGINT"]
        assert job.wait().code == 130


def test_rank_0_reads_the_terminal():
    with on_a_terminal(shell('read word; echo "$PMI_RANK:$word"'), 2) as (job, keyboard):
        assert job.read_line() == "1:"
        os.write(keyboard, b"typed\n")
        assert job.wait().out == "1:\n0:typed\n"


def test_a_second_ctrl_c_kills_ranks_that_ignore_the_first():
    script = "trap 'echo heard' INT; echo ready; while :; do sleep 0.1; done"
    with start_job(shell(script), 2, flags=["--keep-going"]) as job:
        job.read_lines(2)
        job.signal(signal.SIGINT)
        assert job.read_lines(2) == ["heard"] * 2
        time.sleep(0.3)  # a sooner one is taken for an echo of the first
        assert job.process.poll() is None
        job.signal(signal.SIGINT)
        result = job.wait(5)
    assert result.code == 130
    assert "killed ranks 0-1" in result.err


def test_ctrl_z_suspends_the_whole_job():
    with start_job(shell("echo $$; exec sleep 60"), 2) as job:
        pids = [job.pid, *map(int, job.read_lines(2))]
        job.signal(signal.SIGTSTP)
        assert wait_until(lambda: all(map(is_stopped, pids)))
        job.signal(signal.SIGCONT)
        assert wait_until(lambda: not any(map(is_stopped, pids)))
        job.signal(signal.SIGTERM)
        assert job.wait()[::2] == (143, "")


@linux_only
@pytest.mark.parametrize("ending", ["ranks exit", "launcher killed", "group killed"])
def test_nothing_outlives_the_job(ending):
    # One grandchild stays in the rank's group; one leaves it, and has a child of its own.
    script = "sleep 60 & (setsid sh -c 'sleep 60 & echo ready; wait' &); read word; "
    script += '[ $PMI_RANK = 0 ] || [ "$0" = "ranks exit" ] || kill -STOP $$'
    with start_job([*shell(script), ending], 2, stdin=subprocess.PIPE) as job:
        job.read_lines(2)
        assert wait_until(lambda: len(job.processes()) >= 8)  # one in `exec` shows no variables
        if ending == "ranks exit":
            job.write("\n")
        else:
            (os.kill if ending == "launcher killed" else os.killpg)(job.pid, signal.SIGKILL)
        assert job.wait().code == (0 if ending == "ranks exit" else -signal.SIGKILL)


def test_the_launcher_cleans_up_after_an_agent_that_was_killed():
    with start_job(shell("echo $PPID; sleep 60"), 2) as job:
        os.kill(int(job.read_lines(2)[0]), signal.SIGKILL)
        result = job.wait()
    assert result.code == 1
    assert "was killed by SIGKILL" in result.err


def limited(descriptors):
    return [*shell(f'ulimit -n {descriptors}; exec "$@"'), "sh", *LAUNCHER]


def test_120_ranks_fit_in_1024_descriptors():
    result = start([*limited(1024), "-n", 120], shell("echo $PMI_RANK")).wait()
    assert sorted(map(int, result.out.split())) == list(range(120))


def test_too_few_descriptors_says_how_many_are_needed():
    result = start([*limited(64), "-n", 30], ["echo", "started"]).wait()
    assert result[:2] == (1, "")
    assert "30 ranks on one host needs 160, and the limit is 64" in result.err


def test_breakpoint_at_a_terminal():
    source = """
        import os
        if os.environ["PMI_RANK"] == "1":
            value = 6
            breakpoint()
            print("went on with", value)
    """
    with on_a_terminal(source, 2) as (job, keyboard):
        job.expect("[rank 1] (Pdb) ")
        os.write(keyboard, b"\x03")
        job.expect("KeyboardInterrupt")
        os.write(keyboard, b"value *= 7\ncontinue\n")
        job.expect("went on with 42")
        assert job.wait().code == 0


def test_ranks_take_turns_at_breakpoints():
    source = """
        import os, sys
        rank = int(os.environ["PMI_RANK"])
        breakpoint()
        mine = 100 + rank
        print("done", file=sys.stderr)  # `until` stops here: since 3.13, pdb starts a line earlier
    """
    result = run_job(source, stdin="until 6\np mine\ncontinue\n" * 3)
    assert result.code == 0
    assert all(f"[rank {rank}] (Pdb) {100 + rank}\n" in result.out for rank in range(3))
    assert result.err.count("done\n") == 3
