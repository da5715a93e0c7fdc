"""What goes into and comes out of nuvec-mpirun. These ranks need no MPI."""

import hashlib
import os
import random
import signal
import socket
import subprocess
import sys

import pytest
from harness import LAUNCHER, run_job, start, start_job, wait_until

from nuvec_mpi._launcher.job import Job
from nuvec_mpi._launcher.plan import JobPlan, Program

RANK = "import os, sys, time\nrank = int(os.environ['NUVEC_MPI_RANK'])\n"


def shell(script):
    return ["sh", "-c", script]


def test_lines_stay_whole_and_in_order_when_both_streams_are_one_pipe():
    source = RANK + "for i in range(2000): print(rank, i, 'abc'[rank] * 70, file=[sys.stdout, "
    result = run_job(source + "sys.stderr][rank % 2])", stderr=subprocess.STDOUT)
    lines = result.out.splitlines()
    assert len(lines) == 6000
    for rank in range(3):
        own = [line for line in lines if line.startswith(f"{rank} ")]
        assert own == [f"{rank} {i} {'abc'[rank] * 70}" for i in range(2000)]


@pytest.mark.slow
def test_lines_stay_whole_when_they_are_huge_or_slow():
    source = (
        RANK + "print('abc'[rank] * 5_000_000); print(rank, end=''); time.sleep(0.3); print('!')"
    )
    lines = run_job(source).out.splitlines()
    assert sorted(lines) == ["0!", "1!", "2!", *(letter * 5_000_000 for letter in "abc")]


@pytest.mark.skipif(sys.platform != "linux", reason="needs datagrams of 4 KiB")
def test_no_write_ends_in_the_middle_of_a_line():
    ours, theirs = socket.socketpair(type=socket.SOCK_DGRAM)  # keeps the writes apart
    source = "import os; os.write(1, b'a line\\n' * 3000)"
    with ours, theirs, start_job(source, 1, stdout=theirs) as job:
        ours.settimeout(20)
        writes = []
        while sum(map(len, writes)) < 21_000:
            writes.append(ours.recv(1 << 16))
        assert job.wait().code == 0
    assert len(writes) > 1 and all(each.endswith(b"\n") for each in writes)


def test_last_lines_without_a_newline_are_kept_apart():
    assert run_job(shell("printf end$PMI_RANK"), 2).out in ("end0\nend1", "end1\nend0")


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("flags", [[], ["-H", "far", "--rsh", "sh -c 'shift; exec \"$@\"' rsh"]])
def test_binary_input_goes_through_rank_0_unchanged(flags):
    data = random.Random(1).randbytes(6_000_000)
    job = start_job(["cat"], flags=flags, stdin=data)
    assert job.wait().code == 0
    assert hashlib.sha256(job.raw["out"]).digest() == hashlib.sha256(data).digest()


def test_input_that_nobody_reads_holds_nothing_up():
    assert run_job(["true"], stdin=bytes(1_000_000))[:3] == (0, "", "")


def test_a_prompt_shows_before_its_answer():
    source = RANK + "if rank == 0: print('hello', input('name? '))"
    with start_job(source, stdin=subprocess.PIPE) as job:
        job.expect("name? ")
        job.write("Ada\n")
        assert job.wait().out == "name? hello Ada\n"


@pytest.mark.parametrize(
    ("flag", "out", "err"),
    [("-l", "[1] ", "[1] "), ("--tag-output", "[1,1]<stdout>: ", "[1,1]<stderr>: ")],
)
def test_labels(flag, out, err):
    result = run_job(["true", ":", *shell("printf 'a\n\nb\n'; echo c >&2")], 1, flags=[flag])
    assert (result.out, result.err) == (f"{out}a\n{out}\n{out}b\n", f"{err}c\n")


def test_a_closed_reader_ends_the_job_quietly():
    reader, writer = os.pipe()
    with start_job(["yes"], stdout=writer) as job:
        os.close(writer)
        assert os.read(reader, 2) == b"y\n"
        os.close(reader)
        assert job.wait()[:3] == (141, "", "")


@pytest.mark.slow
def test_a_reader_that_stalls_holds_up_the_ranks_but_not_the_launcher(tmp_path):
    reader, writer = os.pipe()
    script = f"echo ready >&2; head -c 50000000 /dev/zero; touch {tmp_path}/done"
    with start_job(shell(script), 1, flags=["--grace", 0], stdout=writer) as job:
        job.expect("ready", "err")
        assert not wait_until((tmp_path / "done").exists, 0.4)
        job.signal(signal.SIGTERM)
        assert job.wait(5).code == 143
    os.close(reader)
    os.close(writer)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_fails_the_job():
    with open("/dev/full", "w") as full:
        result = run_job(["echo", "lost"], stdout=full)
    assert result.code == 1
    assert "can't write the job's output: No space left" in result.err


def test_closed_standard_descriptors():
    closing = shell('exec "$@" <&- 2>&-')
    assert start([*closing, "sh", *LAUNCHER], shell("cat; echo ok")).wait()[:2] == (0, "ok\n")


def test_ranks_get_a_fresh_identity_whatever_job_the_launcher_is_in():
    stale = {"PMI_FD": "9", "PMIX_RANK": "7", "PMI_SIZE": "9", "NUVEC_MPI_KEY": "old"}
    script = "echo $PMI_RANK/$PMI_SIZE/$OMPI_COMM_WORLD_SIZE/$PMI_FD$PMIX_RANK $NUVEC_MPI_KEY"
    runs = [run_job(shell(script), 2, env=stale).out.split() for _ in range(2)]
    assert sorted(runs[0][::2]) == ["0/2/2/", "1/2/2/"]
    assert runs[0][1] == runs[0][3] != runs[1][1] != "old"


def test_programs_have_their_own_variables_and_directories(tmp_path):
    show = shell('echo "$PMI_RANK $NUVEC_MPI_APPNUM $A$B $(pwd -P)"')
    second = [":", "-n", "2", "-env", "B", "b", "-wdir", str(tmp_path), *show]
    lines = sorted(run_job([*show, *second], 1, flags=["-genv", "A", "a"]).out.splitlines())
    there = tmp_path.resolve()
    assert lines == [f"0 0 a {os.getcwd()}", f"1 1 ab {there}", f"2 1 ab {there}"]


@pytest.mark.parametrize(
    ("words", "env", "code", "report"),
    [
        (["no-such-command"], {}, 127, "can't run no-such-command: command not found"),
        ([__file__], {}, 126, "Permission denied; try: python"),
        (["-wdir", "/no/such", "true"], {}, 1, "can't work in /no/such"),
        (["--frobnicate", "true"], {}, 2, "unknown flag --frobnicate"),
        (["true"], {"NUVEC_MPI_TIMEOUT": "soon"}, 2, "NUVEC_MPI_TIMEOUT is 'soon'"),
    ],
)
def test_a_job_that_cannot_start_says_why_once(words, env, code, report):
    result = run_job(words, env=env)
    assert result.code == code
    assert report in result.err
    assert len(result.err.splitlines()) == 1


def test_help_and_version():
    assert "--keep-going" in run_job(["--help"], None).out
    assert run_job(["--version"], None).out.startswith("nuvec-mpirun (nuvec-mpi) 0.")


def test_a_job_can_run_inside_another_program(tmp_path):
    plan = JobPlan([Program([sys.executable, "-c", RANK + "print(rank); sys.exit(rank * 5)"], 2)])
    descriptors = len(os.listdir("/dev/fd"))
    with open(tmp_path / "log", "w") as log:
        assert Job(plan, stdout=log.fileno(), stderr=log.fileno()).run() == 5
    lines = sorted((tmp_path / "log").read_text().splitlines())
    assert lines == ["0", "1", "nuvec-mpirun: rank 1 exited with code 5"]
    assert len(os.listdir("/dev/fd")) <= descriptors
