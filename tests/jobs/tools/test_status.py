"""`nuvec-mpirun --status`."""

import contextlib
import json
import os
import signal
import sys
from pathlib import Path

import pytest
from faults import line, program
from harness import LAUNCHER, load, start, wait_until
from hosts import Cluster

from nuvec_mpi._launcher.processes import is_stopped
from nuvec_mpi._status.records import look_at

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs /proc")
ASKED = program(load("tools/programs/to_be_asked.py"))


def status(*words, before=()):
    return start(before, [*LAUNCHER, "--status", *words]).wait()


def states_become(expected, name, before=()):
    """Return the job's JSON once its ranks are in these states, and its waits have lasted."""
    jobs = []

    def arrived():
        jobs[:] = json.loads(status(name, "--json", before=before).out or "{}").get("jobs", [])
        ranks = [each for job in jobs for each in job["ranks"]]
        brief = [each for each in ranks if each["state"] == "waiting" and each["seconds"] < 0.2]
        return [each["state"] for each in ranks] == expected and not brief

    assert wait_until(arrived, 20), jobs
    return jobs[0]


def places(call):
    return [f"{os.path.basename(each['file'])}:{each['line']}" for each in call["stack"]]


@contextlib.contextmanager
def asked(folder, *roles, flags=(), launcher=None, env=None):
    """Start the job, and check afterwards that being asked has not harmed it."""
    env = {"STEPS": str(folder), **(env or {})}
    launcher = [*LAUNCHER, "-n", len(roles), *flags] if launcher is None else launcher
    with start(launcher, ASKED, roles, env=env) as job:
        job.read_lines(len(roles))
        yield job
        for pid in filter(is_stopped, job.processes()):
            os.kill(pid, signal.SIGCONT)
        (folder / "end").mkdir()
        result = job.wait()
        assert (result.code, result.err) == (0, "")


def test_each_kind_of_rank(tmp_path):
    with asked(tmp_path, "wait", "wait", "sleep", "stop") as job:
        data = states_become(["waiting", "waiting", "running", "stopped"], job.pid)
        first, _, running, stopped = data["ranks"]
        assert (first["call"], first["waits_for"], data["held_up_by"]) == (
            "Barrier",
            [2, 3],
            [2, 3],
        )
        assert places(first) == [line(ASKED, "helper"), line(ASKED, "waits")]
        assert places(running)[-1] == line(ASKED, "runs")
        assert places(stopped["last_call"]) == [line(ASKED, "helper"), line(ASKED, "last")]
        heading, *rows = (" ".join(row.split()) for row in status(data["id"][:8]).out.splitlines())
        assert heading.startswith(f"job {data['id'][:8]}: 4 ranks on ")
        assert rows[0].startswith("ranks 0-1 waiting in Barrier at ") and "for ranks 2-3" in rows[0]
        assert rows[1].startswith("called from ") and line(ASKED, "waits") in rows[1]
        assert "rank 3 stopped by a signal or a debugger; last recorded: Barrier at" in rows[-3]
        assert rows[-1] == "The waits lead to ranks 2-3."
        # A wait gets into the record only when it is reviewed, after a quarter of a second.
        assert wait_until(lambda: look_at(data["id"], first["pid"]).last.doing == "waiting")
        os.kill(first["pid"], signal.SIGSTOP)
        last = states_become(["stopped", "waiting", "running", "stopped"], first["pid"])
        assert last["ranks"][0]["last_call"]["state"] == "waiting"
    result = status(data["id"])
    assert result.code == 1 and f"no job '{data['id']}'" in result.err


@pytest.mark.slow
@pytest.mark.parametrize("core", ["c", "python"])
def test_all_ranks_are_silent_or_gone(tmp_path, core):
    with asked(tmp_path, "gil", "stop", "leave", env={"NUVEC_MPI_CORE": core}) as job:
        data = states_become(["holds_gil", "stopped", "ended"], job.pid)
        for each in data["ranks"][:2]:
            assert places(each["last_call"])[-1] == line(ASKED, "last")


@pytest.mark.slow
def test_polls_and_the_verdict_of_a_stall():
    source = program("""
        print("ready", flush=True)
        while rank == 1 and not comm.iprobe(0):  # polls
            time.sleep(0.01)
        if rank == 2:
            comm.recv(source=1)
    """)
    with start([*LAUNCHER, "-n", 3], source) as job:
        job.read_lines(3)
        early = states_become(["ended", "polling", "waiting"], job.pid)
        polling = early["ranks"][1]
        assert (polling["call"], polling["waits_for"]) == ("iprobe", [0])
        assert (places(polling), early["held_up_by"]) == ([line(source, "polls")], [0])
        job.expect("Still waiting", "err")
        verdict = "a stall: ranks 1-2 have waited 5 s for what no running rank can provide"
        assert states_become(["ended", "polling", "waiting"], job.pid)["verdict"] == verdict
        text = status(job.pid).out
        assert "polling with iprobe at" in text and text.endswith(f"This is {verdict}.\n")


def test_plain_python_is_listed_for_its_user_only(tmp_path):
    with asked(tmp_path, "sleep", launcher=[]) as job:
        data = states_become(["running"], job.pid)
        assert line(ASKED, "runs") in places(data["ranks"][0])
        assert f"job {data['id'][:8]}: 1 rank" in status().out
        if os.geteuid() == 0:
            source = f"""
                import os
                from nuvec_mpi._launcher.status.jobs import find
                os.setuid(65534)
                print("{data["id"]}" in [job.id for job in find(None)])
            """
            assert start([], source).wait().out == "False\n"


def test_a_forked_child_does_not_pass_for_its_dead_parent():
    source = program("""
        if os.fork() == 0:
            print(os.getpid(), flush=True)
        time.sleep(60)
    """)
    with start([], source) as job:
        child = job.read_line()
        job.signal(signal.SIGKILL)
        assert status(child).code == 1


@pytest.mark.slow
def test_under_another_launcher(tmp_path, mpich):
    with asked(tmp_path, "wait", "sleep", launcher=[mpich / "bin/mpiexec", "-n", 2]) as job:
        assert states_become(["waiting", "running"], job.pid)["held_up_by"] == [1]


def is_python_on_another_host(pid, host):
    try:
        elsewhere = os.readlink(f"/proc/{pid}/ns/uts") != os.readlink(f"/proc/{host.pid}/ns/uts")
        return elsewhere and b"python" in Path(f"/proc/{pid}/cmdline").read_bytes()
    except OSError:  # the rank that holds the GIL runs brief sleeps
        return False


@pytest.mark.slow
@pytest.mark.parametrize(
    ("roles", "states", "by_agent"),
    [
        (["wait", "sleep", "stop"], ["waiting", "running", "stopped"], False),
        (["stop", "gil", "stop"], ["stopped", "holds_gil", "stopped"], True),
    ],
)
def test_ranks_on_another_host(tmp_path, roles, states, by_agent):
    with Cluster() as cluster:
        a, _ = cluster.host("a", "10.1.0.1/24"), cluster.host("b", "10.1.0.2/24")
        flags = ["--rsh", cluster.rsh, "-H", "a:1,b:2"]
        if not by_agent:  # as under another launcher
            flags += ["env", "-u", "NUVEC_MPI_SUPERVISOR"]
        with asked(tmp_path, *roles, launcher=[*a.enter, *LAUNCHER, *flags]) as job:
            # These hosts share their processes, so hide those of host b from the command.
            hidden = [pid for pid in job.processes() if is_python_on_another_host(pid, a)]
            hide = "\n".join(f"mount -t tmpfs none /proc/{pid}/fd" for pid in hidden)
            before = [*a.enter, "unshare", "--mount", "sh", "-ec", f'{hide}\nexec "$@"', "sh"]
            data = states_become(states, job.pid, before)
            assert [each["host"] for each in data["ranks"]] == ["a", "b", "b"]
            assert places(data["ranks"][2]["last_call"])[-1] == line(ASKED, "last")


@pytest.mark.parametrize(
    ("words", "message"),
    [(["--status", "a", "b"], "only one job"), (["--json", "true"], "--json goes with --status")],
)
def test_bad_command_lines(words, message):
    result = start([], [*LAUNCHER, *words]).wait()
    assert result.code and message in result.err
