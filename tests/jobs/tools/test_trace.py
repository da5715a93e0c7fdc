"""`nuvec-mpirun --trace`."""

import json
import os
import re
import signal
import sys
import textwrap

import pytest
from harness import load, run_job, start, start_job, wait_until

from nuvec_mpi._trace.summary import Summary

PRELUDE = "import os, signal, time; from mpi4py import MPI; comm = MPI.COMM_WORLD; rank = comm.rank"


def program(source):
    """Return a program whose lines are numbered from 2."""
    return PRELUDE + textwrap.dedent(source)


def calls(path, rank):
    events = json.loads(path.read_text())["traceEvents"]
    return [event for event in events if event["ph"] == "X" and event["pid"] == rank]


def line_of(event):
    return int(event["args"]["site"].rpartition("program.py:")[2])


def test_each_call_has_its_name_size_and_site(tmp_path):
    source = program("""
        import numpy as np, pickle
        data = np.ones(1000)
        comm.Allreduce(MPI.IN_PLACE, data)
        comm.Allgatherv(data[:3], [np.empty(6), [3, 3]])
        comm.Send(data[:10], 1) if rank == 0 else comm.Recv(data, source=0)
        comm.bcast(bytes(500))
        request = comm.Irecv(data, source=1 - rank)
        comm.Rsend(buf=[data[:2].copy(), MPI.DOUBLE], dest=1 - rank)
        MPI.Request.Waitall([request])
        comm.Clone().Free()
        if os.fork() == 0:
            comm.Get_rank(), os._exit(0)
        MPI.Finalize()
    """)
    result = run_job(source, 2, flags=["--trace", tmp_path / "t.json"])
    assert result.code == 0, result.err
    for rank, transfer in enumerate(["Send", "Recv"]):
        events = calls(tmp_path / "t.json", rank)
        assert [(each["name"], each["args"]["bytes"], line_of(each)) for each in events] == [
            ("Allreduce", 8000, 4),
            ("Allgatherv", 24, 5),
            (transfer, 80, 6),
            ("bcast", pytest.approx(500, abs=30), 7),
            ("Irecv", 8000, 8),
            ("Rsend", 16, 9),
            ("Waitall", 16, 10),
            ("Clone", 0, 11),
            ("Free", 0, 11),
            ("Finalize", 0, 14),
        ]
    assert "wrote a trace of 20 MPI calls" in result.err


LATE = program("""
    comm.barrier()
    time.sleep(0.6 * (rank == 2))
    comm.allreduce(1)
    time.sleep(0.4 * (rank == 1))
    comm.Ibarrier().Wait()
    if rank == 0:
        time.sleep(0.3)
        comm.send(0, 1)
    if rank == 1:
        comm.recv()
""")


def assert_late_ranks_are_named(result, path, skew):
    delays = re.findall(r"([\d.]+) s +rank (\d) kept (.*) in (\w+) at \S*py:(\d+)", result.err)
    seconds = {delay[1:]: float(delay[0]) for delay in delays}
    # A busy machine stretches any sleep, so the table is compared with the file.
    events = [calls(path, rank) for rank in range(3)]
    reductions, barriers, waits = ([each[at] for each in events] for at in (1, 2, 3))
    expected = {
        ("2", "ranks 0-1", "allreduce", "4"): sum(
            reductions[2]["ts"] - e["ts"] for e in reductions
        ),
        ("1", "ranks 0, 2", "Wait", "6"): sum(barriers[1]["ts"] - e["ts"] for e in waits[::2]),
        ("0", "rank 1", "recv", "11"): events[1][4]["dur"],
    }
    for delay, microseconds in expected.items():
        assert seconds[delay] == pytest.approx(microseconds / 1e6, abs=0.1)
    rows = re.findall(r"^ +\d +([\d.]+) s +([\d.]+) s", result.err, re.MULTILINE)
    waited = [sum(event["dur"] for event in each) / 1e6 for each in events]
    assert [float(row[1]) for row in rows] == pytest.approx(waited, abs=0.002)
    assert float(rows[2][0]) > 0.55
    for meeting in ([each[0] for each in events], reductions):  # nobody leaves before all came
        assert max(e["ts"] for e in meeting) - min(e["ts"] + e["dur"] for e in meeting) < skew * 1e6


def test_the_table_says_who_kept_whom_waiting(tmp_path):
    result = run_job(LATE, flags=["--trace", tmp_path / "t.json"])
    assert_late_ranks_are_named(result, tmp_path / "t.json", skew=1e-6)


@pytest.mark.slow
def test_waits_of_other_kinds_are_blamed_on_the_late_rank(tmp_path):
    source = load("tools/programs/other_waits.py")
    # The table would leave out whatever a busy machine makes the ninth longest.
    launcher = (
        "from nuvec_mpi._launcher import main\n"
        "from nuvec_mpi._trace import summary as trace_summary\n"
        "trace_summary._DELAYS_SHOWN = 99\n"
        "main.main()"
    )
    flags = ["-n", 3, "--trace", tmp_path / "t.json"]
    result = start([sys.executable, "-c", launcher, *flags], source).wait()
    blamed = re.findall(r"rank 1 kept .* in (\w+) at \S*program.py", result.err)
    assert {"Wait", "Agree", "Create_group", "Allocate", "Bcast", "Lock"} <= set(blamed), result.err


@pytest.mark.slow
def test_hosts_with_other_clocks_share_one_timeline(tmp_path):
    unshare = "unshare --time --monotonic 5000 --fork"
    if os.system(f"{unshare} true 2>/dev/null"):
        pytest.skip("needs time namespaces")
    shell = tmp_path / "rsh"
    shell.write_text(f'#!/bin/sh\nshift\nexec {unshare} "$@"\n')
    shell.chmod(0o755)
    flags = ["--trace", tmp_path / "t.json", "--rsh", shell, "-hosts", "localhost:2,127.0.0.2"]
    assert_late_ranks_are_named(run_job(LATE, flags=flags), tmp_path / "t.json", skew=0.1)


def test_a_killed_rank_loses_no_call_and_reports_keep_their_lines(tmp_path):
    source = program("""
        for _ in range(5):
            comm.Barrier()
        if rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        try:
            comm.allgather(1)
        except MPI.Exception as error:
            print(error)
    """)
    result = run_job(source, 2, flags=["--trace", tmp_path / "t.json"])
    assert result.code == 137
    assert result.out.startswith("allgather on COMM_WORLD: rank 1")
    assert [len(calls(tmp_path / "t.json", rank)) for rank in (0, 1)] == [6, 5]


@pytest.mark.slow
def test_a_deadlock_report_names_the_programs_lines(tmp_path):
    source = program("\ncomm.recv(source=1 - rank)")
    result = run_job(source, 2, flags=["--trace", tmp_path / "t.json"])
    assert re.search(r"DeadlockError.*waiting in recv at \S*program.py:2", result.err, re.DOTALL)
    assert "recorder.py" not in result.err


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_job_leaves_its_trace(tmp_path, number):
    source = program("""
        comm.barrier()
        comm.recv() if rank else comm.sendrecv(None, 1)
        print("ready")
        time.sleep(60)
    """)
    path = tmp_path / "t.json"
    with start_job(source, 2, flags=["--trace", path], env={"TMPDIR": str(tmp_path)}) as job:
        job.expect("ready")
        assert wait_until(lambda: path.read_text().count('"barrier"') == 2)
        job.signal(number)
        job.wait()
    names = [event["name"] for event in calls(path, 0)]
    assert names == (["barrier"] if number == signal.SIGKILL else ["barrier", "sendrecv"])
    assert os.listdir(tmp_path) == ["t.json"]


@pytest.mark.parametrize("flags", [["no/such/t.json"], ["."]])
def test_a_trace_that_cannot_be_written_stops_the_job_early(tmp_path, flags):
    result = run_job("print('started')", flags=["--trace", *flags], cwd=tmp_path)
    assert (result.code, result.out) == (2, "")
    assert result.err.startswith("nuvec-mpirun: ") and "trace" in result.err


def test_nothing_is_wrapped_without_the_flag():
    source = program("""
        import sys
        assert not hasattr(MPI.Comm.Send, "__wrapped__")
        assert "nuvec_mpi._trace" not in sys.modules
    """)
    assert run_job(source, 1).code == 0


def test_the_summary_forgets_collectives_that_never_complete():
    summary = Summary(1000)
    for seq in range(1000):
        summary.collective((0, seq), 1000, (0, "Barrier at a.py:1", 0, 10), True)
        summary.collective((0, seq), 1000, (1, "Barrier at a.py:1", 7, 10), True)
    assert len(summary._collectives) == 100
    summary.tables()
    assert summary.delays == {(1, "Barrier at a.py:1"): 7000}
