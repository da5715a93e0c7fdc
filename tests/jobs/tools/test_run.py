"""`nuvec_mpi.run`, from scripts and from a Jupyter kernel."""

import os
import signal
import textwrap

import pytest
from harness import load, start
from kernel import start_kernel

PRELUDE = """
import os, signal, sys, threading, time, traceback
import nuvec_mpi
from nuvec_mpi import MPI, run
comm = MPI.COMM_WORLD

def failure(fn, n=2):
    try:
        run(fn, n=n)
    except BaseException as error:
        return error
    raise AssertionError("nothing was raised")
"""


def check(source, prelude=PRELUDE, **options):
    result = start([], prelude + textwrap.dedent(source), **options).wait(60)
    assert result.code == 0, result.err
    return result


def test_functions_of_every_kind_and_nothing_left_behind(tmp_path):
    (tmp_path / "beside.py").write_text("def double(x):\n    return 2 * x\n")
    (tmp_path / "eager.py").write_text(
        "import nuvec_mpi\ndef one():\n    return 1\nONES = nuvec_mpi.run(one, n=1)\n"
    )
    script = load("tools/programs/kinds_of_function.py")
    (tmp_path / "main.py").write_text(script)
    result = start([], tmp_path / "main.py").wait(60)
    assert result[:3] == (0, "", "")


@pytest.mark.slow
def test_globals_from_a_real_mpi4py(mpich):
    source = """
import nuvec_mpi
from mpi4py import MPI
comm = MPI.COMM_WORLD
print(nuvec_mpi.run(lambda: (comm.allreduce(1, MPI.SUM), MPI.get_vendor()[0]), n=2))
"""
    result = start([], [mpich / "bin/python", "-c", source]).wait()
    assert result.out == "[(2, 'nuvec-mpi'), (2, 'nuvec-mpi')]\n", result.err


@pytest.mark.slow
@pytest.mark.parametrize("portable", [False, True])
def test_large_arguments_and_results(tmp_path, portable):
    source = f"""
        import numpy as np
        if {portable}:
            sys.modules["nuvec_mpi._base.anonymous"].create = lambda label: os.dup(-1)
        array = np.arange(5_000_000)
        def shift(data):
            data += comm.rank
            return data
        first, second = run(shift, array, n=2)
        assert (first == array).all() and (second == array + 1).all()
    """
    check(source, env={"TMPDIR": str(tmp_path)})
    assert os.listdir(tmp_path) == []


def test_the_first_cause_is_raised_as_its_own_type():
    result = check("""
        class Odd(Exception):
            def __init__(self, a, b):
                super().__init__(f"{a} and {b}")
                self.a, self.lock = a, threading.Lock()

        def fails():
            if comm.rank == 2:
                raise Odd(1, 2)
            comm.barrier()

        error = failure(fails, n=3)
        assert type(error) is Odd and (str(error), error.a, error.rank) == ("1 and 2", 1, 2)
        text = "".join(traceback.format_exception(error))
        assert "rank 2" in text and "raise Odd(1, 2)" in text and "RankFailedError" not in text

        error = failure(lambda: comm.recv(source=1 - comm.rank))
        assert type(error) is nuvec_mpi.DeadlockError and error.ranks == (0, 1)
        error = failure(lambda: threading.Lock() if comm.rank else 0)
        assert type(error) is TypeError and "can't be pickled" in str(error) and error.rank == 1
    """)
    assert result.err == ""


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    ("ending", "words"),
    [
        ("os.kill(os.getpid(), signal.SIGKILL) or 0", "rank 1 was killed by SIGKILL"),
        ("sys.exit(0)", "rank 1 exited before the function returned"),
    ],
)
def test_a_rank_that_ends_without_an_exception(ending, words):
    check(f"""
        error = failure(lambda: comm.rank and {ending})
        assert type(error) is nuvec_mpi.RankFailedError and error.ranks == (1,), repr(error)
        assert {words!r} in str(error), str(error)
    """)


def test_bad_arguments_start_nothing():
    import nuvec_mpi

    with pytest.raises(TypeError, match="needs a function"):
        nuvec_mpi.run(3)
    with pytest.raises(TypeError, match="number of ranks"):
        nuvec_mpi.run(print, n="4")
    with pytest.raises(ValueError, match="from 1"):
        nuvec_mpi.run(print, n=0)
    with pytest.raises(TypeError, match="pickle"):
        nuvec_mpi.run(print, (x for x in ()))


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_output_is_live_and_the_ranks_end_with_the_caller(number):
    source = """
def stubborn():
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    print("on é", comm.rank, file=sys.stderr if comm.rank else sys.stdout)
    time.sleep(60)
signal.signal(signal.SIGINT, signal.default_int_handler)
print(type(failure(stubborn)).__name__)
"""
    with start([], PRELUDE + source) as job:
        job.expect("on é 0\n")
        job.expect("on é 1\n", "err")
        job.signal(number)
        result = job.wait(10)
    assert ("KeyboardInterrupt" in result.out) == (number == signal.SIGINT)


@pytest.mark.slow
def test_in_a_jupyter_kernel(tmp_path):
    with start_kernel(tmp_path) as kernel:
        kernel.shown(PRELUDE + "def share(x):\n    return 1 / (x - comm.rank)")
        assert kernel.shown("print(run(share, 2, n=2))") == "[0.5, 1.0]\n"

        cell = kernel.run("run(share, 1, n=2)")
        assert cell.error == "ZeroDivisionError"
        assert "rank 1 raised" in cell.report
        assert "return 1 / (x - comm.rank)" in cell.report

        kernel.shown("r, p = comm.rank, comm.size")
        assert "a copy of r = 0, p = 1," in kernel.shown("run(lambda: r + p, n=2)")

        alone = len(kernel.processes())
        source = "run(lambda: print('sleeping') or time.sleep(60), n=2)"
        assert kernel.run(source, ["sleeping\nsleeping"]).error == "KeyboardInterrupt"
        assert len(kernel.processes()) == alone


def test_globals_that_hold_the_rank_or_size():
    result = start([], load("tools/programs/rank_globals.py")).wait(60)
    assert result[:3] == (0, "", "")
