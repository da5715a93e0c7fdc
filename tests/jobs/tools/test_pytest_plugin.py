"""`nuvec-mpirun pytest`: one report, that says which rank failed."""

import re
import signal
import sys
import textwrap
import xml.etree.ElementTree as ElementTree

import pytest
from harness import load, run_job, start, start_job

PRELUDE = """
import os, signal, threading, time
import pytest
from mpi4py import MPI
comm = MPI.COMM_WORLD
rank = comm.rank
"""
#: Loading only the plugins that a run needs saves a second on each rank.
ALONE = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "COLUMNS": "200"}
PYTEST = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "-p", "nuvec_mpi"]


def run(folder, source, *args, n=3, prelude=PRELUDE, stdin=None):
    (folder / "test_it.py").write_text(prelude + textwrap.dedent(source))
    return run_job([*PYTEST, *args], n, env=ALONE | {"HOME": str(folder)}, cwd=folder, stdin=stdin)


def cases(path):
    """Return each test's problems, as (kind, message, text), from a JUnit file."""
    return {
        case.get("name"): [(each.tag, each.get("message"), each.text or "") for each in case]
        for case in ElementTree.parse(path).iter("testcase")
    }


SUITE = load("tools/programs/suite.py")


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    folder = tmp_path_factory.mktemp("suite")
    plugins = "-p pytest_mpi --with-mpi -p timeout --timeout 20 --timeout-method thread"
    result = run(folder, SUITE, *plugins.split(), "--junitxml=out.xml", prelude="")
    return result, cases(folder / "out.xml"), folder


def test_there_is_one_report(suite):
    result = suite[0]
    assert result.code == 1
    assert result.err == ""
    assert result.out.count("test session starts") == result.out.count("MPI Information") == 1
    assert re.findall(r"= (\d+ failed, .*?), (?:\d+ warnings?, )?(\d+ errors) in", result.out) == [
        ("8 failed, 8 passed, 1 skipped, 1 xfailed", "2 errors")
    ]
    assert "FAILED test_it.py::test_before_collective - [rank 1] AssertionError" in result.out
    assert re.search(r"Captured stdout call \(rank 2\) -+\nsaid on 2", result.out)


@pytest.mark.parametrize(
    ("name", "kind", "words"),
    [
        ("before_collective", "failure", "[rank 1] AssertionError: the cause"),
        ("before_send", "failure", "[rank 0] AssertionError: the cause"),
        ("peers_poll", "failure", "[rank 2] AssertionError: the cause"),
        ("peers_wait_in_threads", "failure", "[rank 1] AssertionError: the cause"),
        ("skip_hides_no_failure", "failure", "[rank 2] AssertionError: the cause"),
        ("two_causes", "failure", "[ranks 0, 2] KeyError: 'first'"),
        ("mismatch", "failure", "MismatchError: "),
        ("setup", "error", "[rank 2] AssertionError: no set-up"),
        ("teardown", "error", "[rank 1] AssertionError: no teardown"),
        ("skipped_where_needed", "skipped", "not here (on rank 1)"),
        ("xfails_on_one_rank", "skipped", ""),
    ],
)
def test_the_cause_is_shown_and_no_bystander(suite, name, kind, words):
    ((found, message, text),) = suite[1][f"test_{name}"]
    assert found == kind
    assert words in message
    assert "RankFailedError" not in text


def test_healthy_tests_pass_among_failures(suite):
    assert {name for name, problems in suite[1].items() if not problems} == {
        "test_passes",
        "test_starts_clean",
        "test_slow_rank_is_awaited",
        "test_workers_serve_during_setup",
        "test_skipped_where_not_needed",
        "test_fixture_is_tried_again",
        "test_parameters_may_differ[0]",
    }


def test_each_independent_failure_is_shown(suite):
    assert "ValueError: second" in suite[1]["test_two_causes"][0][2]


def test_a_rank_that_returns_early_is_named(suite):
    assert "rank 2 has finished this test" in suite[1]["test_returns_early"][0][1]


def test_fixtures_are_torn_down_together_after_a_failure(suite):
    assert len(list(suite[2].glob("torn_down_*"))) == 3


@pytest.mark.slow
def test_a_failure_leaves_nothing_for_the_next_test(tmp_path):
    source = load("tools/programs/suite_with_leftovers.py")
    result = run(tmp_path, source, "-q", "--tb=no", "-rfE", n=2, prelude="")
    problems = re.findall(r"^(?:SUB)?(?:FAILED|ERROR).*", result.out, re.MULTILINE)
    assert len(problems) == 7, result.out
    assert all("- [rank 1] AssertionError: the cause" in line for line in problems), result.out


@pytest.mark.slow
def test_pdb_prompts_on_the_rank_that_failed(tmp_path):
    source = """
        def test_fails():
            mine = 100 + rank
            assert rank != 1
            comm.barrier()
        def test_next():
            comm.barrier()
    """
    result = run(tmp_path, source, "--pdb", n=2, stdin="p mine\ncontinue\n")
    # Rank 0's line of progress may come between the prompt and the answer.
    assert re.search(r"\[rank 1\] \(Pdb\) (\n.*\n)?101\n", result.out), result.out
    assert "[rank 0] (Pdb)" not in result.out
    assert "1 failed, 1 passed" in result.out


@pytest.mark.slow
def test_maxfail_and_selection(tmp_path):
    source = """
        @pytest.mark.parametrize("bad", [0, 1, 2, 3])
        def test_one(bad):
            assert rank != bad
            comm.barrier()
        def test_other():
            assert False
    """
    result = run(tmp_path, source, "--maxfail=2", "-k", "one and not 0")
    assert (result.code, result.err) == (1, "")
    assert result.out.count("2 failed, 2 deselected") == 1


def test_a_passing_run_in_one_order(tmp_path):
    source = """
        @pytest.mark.parametrize("value", [0, 1, 2][:: -1 if rank else 1])
        def test_one(value, tmp_path):
            assert comm.allgather(value) == [value] * 2
            assert len(set(comm.allgather(tmp_path))) == 2
    """
    result = run(tmp_path, source, "-q", "--basetemp=base", n=2)
    assert (result.code, result.err) == (0, "")
    assert re.fullmatch(r"\.\.\. +\[100%\]\n3 passed in \S+\n", result.out)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "args", "code", "words"),
    [
        ("assert rank != 1, 'no import'\ncomm.barrier()", [], 2, "[rank 1] "),
        ("if rank:\n    def test_odd(): pass", [], 2, "test_it.py::test_odd   only on rank 1"),
        ("", [], 5, "no tests ran"),
        ("", ["missing.py"], 4, "not found: missing.py"),
        ("def test_a():\n if rank: pytest.exit('enough', 7)\n comm.barrier()", [], 7, "enough"),
    ],
    ids=["collection error", "different tests", "no tests", "usage error", "exit"],
)
def test_runs_that_end_early(tmp_path, source, args, code, words):
    result = run(tmp_path, source, *args, n=2)
    assert result.code == code
    assert words in result.out + result.err
    assert result.err.count("ERROR") <= 1
    assert "nuvec-mpirun" not in result.err


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("victim", [0, 1])
def test_a_rank_that_dies(tmp_path, victim):
    source = f"""
        def test_first(): pass
        def test_dies():
            if rank == {victim}:
                os.kill(os.getpid(), signal.SIGKILL)
            comm.barrier()
        def test_never(): pass
    """
    result = run(tmp_path, source, "--junitxml=out.xml", n=2)
    assert result.code == 137
    assert result.out.count("1 failed, 1 passed") == 1
    assert cases(tmp_path / "out.xml")["test_dies"][0][1] == f"rank {victim} was killed by SIGKILL"


@pytest.mark.slow
def test_a_failure_before_mpi_is_imported_and_a_timeout(tmp_path):
    source = """
        import os, signal, time, pytest
        rank = int(os.environ["NUVEC_MPI_RANK"])
        def test_import():
            assert rank != 1
            from mpi4py import MPI
            MPI.COMM_WORLD.barrier()
        @pytest.fixture
        def time_left():
            yield
            assert rank or signal.getitimer(signal.ITIMER_REAL)[0] > 0.8
        @pytest.mark.timeout(0.5 if rank else 0.8)
        def test_sleeps(time_left):
            time.sleep(60 * rank)
        def test_last(): pass
    """
    result = run(tmp_path, source, "-p", "timeout", n=2, prelude="")
    assert "test_sleeps - [rank 1] Failed: Timeout" in result.out
    assert "2 failed, 1 passed in" in result.out


@pytest.mark.slow
def test_an_interrupt_gives_one_report(tmp_path):
    source = """
def test_first(): pass
def test_waits():
    comm.barrier()
    print("ready")
    comm.recv() if rank else time.sleep(60)
"""
    (tmp_path / "test_it.py").write_text(PRELUDE + source)
    with start_job([*PYTEST, "-s"], 2, env=ALONE, cwd=tmp_path) as job:
        job.expect("ready")
        job.expect("ready")
        job.signal(signal.SIGINT)
        result = job.wait()
    assert (result.code, result.err) == (2, "")
    assert result.out.count("1 passed") == 1


def test_it_does_nothing_in_a_plain_run(tmp_path):
    (tmp_path / "test_it.py").write_text(
        "import sys\n"
        "def test_it():\n"
        "    ours = {name for name in sys.modules if name.startswith('nuvec_mpi.')}\n"
        "    assert ours == {'nuvec_mpi._tools', 'nuvec_mpi._tools.pytest_plugin'}\n"
    )
    result = start([], PYTEST, env=ALONE, cwd=tmp_path).wait()
    assert result.code == 0, result.out
