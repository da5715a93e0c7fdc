"""`--status` and `--trace` for a job on a real MPI."""

import json
import os
import signal
from pathlib import Path

import pytest
from harness import LAUNCHER, start, wait_until
from real_mpi import AS_ROOT, place, squeezed, start_delegated

pytestmark = pytest.mark.slow

PROGRAMS = Path(__file__).parent / "programs"
ASKED, TRACED = PROGRAMS / "asked.py", PROGRAMS / "traced.py"


def line_of(call):
    return f"{call['stack'][0]['file']}:{call['stack'][0]['line']}"


def test_status_shows_each_kind_of_rank_and_disturbs_none(mpich, tmp_path):
    with start_delegated(mpich, ASKED, tmp_path, n=4) as job:
        pids, jobs = dict(map(int, line.split()) for line in job.read_lines(4)), []

        def has_settled():
            answer = start([], [*LAUNCHER, "--status", job.pid, "--json"]).wait()
            jobs[:] = json.loads(answer.out)["jobs"]
            states = [each["state"] for each in jobs[0]["ranks"]]
            return states == ["waiting", "running", "holds_gil", "stopped"]

        assert wait_until(has_settled, 20), jobs
        waiting, running, *silent = ranks = jobs[0]["ranks"]
        assert {each["rank"]: each["pid"] for each in ranks} == pids
        assert (waiting["call"], line_of(waiting)) == ("allgather", place(ASKED, "waits"))
        assert waiting["waits_for"] == jobs[0]["held_up_by"] == [1, 2, 3]
        assert line_of(running) == place(ASKED, "runs")
        assert [line_of(each["last_call"]) for each in silent] == [place(ASKED, "last")] * 2
        (tmp_path / "end").touch()
        os.kill(pids[3], signal.SIGCONT)
        result = job.wait()
    assert (result.code, result.err) == (0, "")


def run_traced(env, path, *command, n=2, **variables):
    launcher = [env / "bin/nuvec-mpirun", "--transport", "mpi", "-n", n, "--trace", path]
    command = [env / "bin/python", *command]
    return start(launcher, command, env=AS_ROOT | variables, cwd=PROGRAMS).wait()


def calls_in(path, rank):
    events = json.loads(path.read_text())["traceEvents"]
    return [each for each in events if each["ph"] == "X" and each["pid"] == rank]


def test_a_trace_has_every_call_and_says_who_was_late(real, tmp_path):
    result = run_traced(real, tmp_path / "t.json", TRACED.name)
    assert result.code == 0 and result.err.startswith("nuvec-mpi: wrote a trace of"), result
    for call, mark in ("Allreduce", "collective"), ("recv", "message"), ("Wait", "request"):
        assert f"rank 1 kept rank 0 in {call} at {place(TRACED, mark)}" in squeezed(result.err)
    calls = calls_in(tmp_path / "t.json", 0)
    names = ["Split", "Allreduce", "recv", "Irecv", "Wait", "MPI_Barrier", *["Barrier"] * 15_000]
    assert [each["name"] for each in calls if each["name"] != "MPI_Finalize"] == names
    assert calls[1]["args"] == {"site": place(TRACED, "collective"), "bytes": 32}
    assert calls[5]["args"]["site"] == place(TRACED, "compiled")
    assert 0 < calls[1]["ts"] < 1e6 * result.seconds and calls[1]["dur"] > 1e5


def test_python_alone_traces_blocking_calls(mpich, tmp_path):
    result = run_traced(mpich, tmp_path / "t.json", TRACED.name, NUVEC_MPI_CORE="python")
    assert result.code == 0 and f"kept rank 0 in recv at {place(TRACED, 'message')}" in result.err
    assert [each["name"] for each in calls_in(tmp_path / "t.json", 1)].count("Barrier") == 15_000


def test_a_job_that_is_aborted_leaves_a_trace(mpich, tmp_path):
    assert run_traced(mpich, tmp_path / "t.json", "faulty.py", "cycle", n=3).code == 1
    last = calls_in(tmp_path / "t.json", 2)[-1]
    assert last["name"] == "recv" and last["args"]["unfinished"]


def test_a_trace_that_cannot_be_written_stops_the_job_early(mpich, tmp_path):
    result = run_traced(mpich, tmp_path / "no/t.json", "-c", "print('started')")
    assert result[:2] == (2, "") and "can't write the trace" in result.err
