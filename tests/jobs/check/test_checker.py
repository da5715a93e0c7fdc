"""`--check` reports incorrect programs with their lines, and leaves correct ones alone."""

import json
import re
from pathlib import Path

import pytest
from harness import run_job, run_plain

PROGRAMS = Path(__file__).parent / "programs"
SETTINGS = [
    pytest.param({}, id="default"),
    pytest.param({"NUVEC_MPI_CORE": "python"}, id="python", marks=pytest.mark.slow),
]
HEAD_TO_HEAD = """
    from nuvec_mpi import MPI
    comm = MPI.COMM_WORLD
    comm.send(1, 1 - comm.rank)
    comm.recv()
"""


@pytest.mark.parametrize("env", SETTINGS)
def test_mistakes_are_reported_and_fail_the_job_even_if_caught(env, tmp_path):
    result = run_job(PROGRAMS / "mistakes.py", 3, tmp_path / "file", flags=["--check"], env=env)
    assert result.out == "all were reported\n", result.err
    assert result.code == 1
    assert "The program caught this." in result.err


@pytest.mark.parametrize("env", SETTINGS)
def test_a_correct_program_gets_no_word(env, tmp_path):
    result = run_job(PROGRAMS / "correct.py", 3, tmp_path / "file", flags=["--check"], env=env)
    assert result[:3] == (0, "done\n", "")


@pytest.mark.parametrize("env", SETTINGS)
def test_warnings_come_as_one_summary_also_with_a_trace(env, tmp_path):
    program, trace = PROGRAMS / "leftovers.py", tmp_path / "trace.json"
    result = run_job(program, flags=["--check", "--trace", trace], env=env)
    assert result.code == 0, result.err
    assert result.err.count("the checker has 8 warnings") == 1, result.err
    for number, line in enumerate(program.read_text().splitlines(), 1):
        if words := line.partition("  # ")[2]:
            ranks = "rank 2" if words == "never received" else "ranks 0-2"
            row = rf"  {ranks} .*leftovers.py:{number}\b"
            assert re.search(rf"{words}.*\n(  .*\n)*{row}", result.err), f"{line}\n{result.err}"
    assert "Dup" not in result.err.partition("in bulk")[2].partition("\nnuvec-mpirun")[0]
    events = json.loads(trace.read_text())["traceEvents"]
    assert sum(event["name"] == "send" for event in events) == 53


def test_the_variable_works_with_no_launcher():
    results = run_plain(HEAD_TO_HEAD, 2, {"NUVEC_MPI_CHECK": "1"})
    # The first send that is let go may end the deadlock, so that the other needs no buffering.
    failed = {rank: result for rank, result in enumerate(results) if result.code or result.err}
    assert failed
    for rank, result in failed.items():
        assert result.code == 1
        assert f"on rank {rank}, send at " in result.err
        assert "program.py:4 got through only because" in result.err


def test_the_variable_must_be_set_on_all_ranks():
    program = "import os; os.environ['NUVEC_MPI_CHECK'] = os.environ['NUVEC_MPI_RANK']\n"
    for result in run_plain(program + "from nuvec_mpi import MPI", 2):
        assert result.code == 1 and "NUVEC_MPI_CHECK is set only on rank 1;" in result.err


def test_nothing_is_loaded_when_it_is_off():
    program = HEAD_TO_HEAD + "    import sys; assert 'nuvec_mpi._check' not in sys.modules\n"
    assert run_job(program, 2, env={"NUVEC_MPI_CHECK": "0"})[:3] == (0, "", "")


@pytest.mark.slow
def test_a_send_is_let_go_where_no_deadlock_can_be_proven():
    program = """
        import time
        from nuvec_mpi import MPI
        comm = MPI.COMM_WORLD
        requests = [comm.isend(at, 1 - comm.rank) for at in range(2)]
        while not MPI.Request.Testall(requests):
            time.sleep(0.01)
        assert [comm.recv(), comm.recv()] == [0, 1]
    """
    assert run_job(program, 2, flags=["--check"], env={"NUVEC_MPI_TIMEOUT": "6"}).code == 0
