"""NUVEC_MPI_TRANSPORT=mpi and auto, on the real MPICH and Open MPI."""

import os
import sys
import textwrap

import pytest
from harness import load, run_plain, start, wait_until
from real_mpi import AS_ROOT, mpiexec

GATHER = """
import sys, nuvec_mpi
from nuvec_mpi import MPI
chosen = MPI.COMM_WORLD.allgather(nuvec_mpi.transport())
if MPI.COMM_WORLD.rank == 0:
    print(*chosen, MPI.get_vendor()[0])
"""


def python(env, source):
    return [env / "bin/python", "-m", "nuvec_mpi", "-c", textwrap.dedent(source)]


def run(launcher, program, transport="mpi", **env):
    env = {**AS_ROOT, "NUVEC_MPI_TRANSPORT": transport, **env}
    return start(launcher, program, env=env).wait()


def run_on(env, source, transport="mpi", **variables):
    return run([*mpiexec(env), "-n", 2], python(env, source), transport, **variables)


def test_auto_delegates_to_the_launchers_own_library(real):
    result = run_on(real, GATHER, "auto")
    assert (result.code, result.err) == (0, "")
    assert result.out in ("mpi mpi MPICH\n", "mpi mpi Open MPI\n")


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(("launcher", "library"), [("openmpi", "mpich"), ("mpich", "openmpi")])
def test_a_foreign_library(request, launcher, library):
    launcher = [*mpiexec(request.getfixturevalue(launcher)), "-n", 2]
    program = python(request.getfixturevalue(library), GATHER)
    assert run(launcher, program, "auto")[:2] == (0, "star star nuvec-mpi\n")
    refused = run(launcher, program, "mpi")
    assert refused.code != 0 and refused.out == ""
    assert "MPICH" in refused.err and "Open MPI" in refused.err and "auto" in refused.err


@pytest.mark.slow_after(1)
def test_one_rank_without_a_library_keeps_all_on_the_star(real):
    lacking = ["env", "MPI4PY_LIBMPI=/nowhere/libmpi.so", *python(real, GATHER)]
    result = run(mpiexec(real), ["-n", 1, *python(real, GATHER), ":", "-n", 1, *lacking], "auto")
    assert result[:2] == (0, "star star nuvec-mpi\n")


def test_without_a_launcher(mpich):
    assert run([], python(mpich, GATHER), "auto").out == "star nuvec-mpi\n"
    assert run([], python(mpich, GATHER), "mpi").out == "mpi MPICH\n"


def test_our_variables_never_become_worlds_of_one(mpich):
    for result in run_plain(python(mpich, GATHER), 2, {"NUVEC_MPI_TRANSPORT": "mpi"}):
        assert result.code != 0 and "Use the mpiexec that came with the library" in result.err


def test_a_missing_library_says_what_to_install():
    result = run([], [sys.executable, "-c", GATHER], MPI4PY_LIBMPI="/nowhere/libmpi.so")
    assert result.code == 1 and "pip install mpi4py mpich" in result.err


@pytest.mark.interpreter
def test_objects_are_mpi4pys_own(mpich):
    source = load("compat/programs/own_objects.py")
    result = run_on(mpich, source)
    assert (result.code, result.err) == (0, "")


@pytest.mark.slow
def test_rc_is_honoured(mpich):
    source = """
        import mpi4py
        mpi4py.rc(initialize=False, finalize=True)
        from mpi4py import MPI
        assert not MPI.Is_initialized() and mpi4py.rc.initialize is False
        MPI.Init()
        assert MPI.COMM_WORLD.allreduce(1) == 2
    """
    assert run_on(mpich, source)[:3] == (0, "", "")
    level = "from mpi4py import MPI; assert MPI.Query_thread() == MPI.THREAD_FUNNELED"
    assert run_on(mpich, level, MPI4PY_RC_THREAD_LEVEL="funneled")[:3] == (0, "", "")


LATE = """\
import time, nuvec_mpi
from mpi4py import MPI
from mpi4py.util import pkl5
comm = {}
if comm.rank == 1:
    time.sleep(60)
with nuvec_mpi.timeout(0.3):
    comm.{}
"""


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    ("comm", "call"),
    [
        ("MPI.COMM_WORLD.Split(0).Dup()", "allgather(1)"),
        ("MPI.COMM_WORLD.Create_cart([2])", "neighbor_allgather(1)"),
        ("MPI.COMM_WORLD.Dup()", "allreduce(1)"),
        ("(MPI.COMM_WORLD.scan(1), MPI.COMM_WORLD)[1]", "reduce(1)"),
        ("pkl5.Intracomm(MPI.COMM_WORLD)", "allgather(1)"),
        ("MPI.COMM_WORLD", "recv(source=1)"),
    ],
)
def test_a_deadline_names_the_call_and_line_and_ends_the_job(mpich, comm, call):
    result = run_on(mpich, LATE.format(comm, call))
    assert result.code != 0 and result.seconds < 15
    assert "RankTimeoutError" in result.err and "within 0.3 s" in result.err
    place = f"rank 0 waiting in {call.partition('(')[0]} at <string>:8"
    assert place in " ".join(result.err.split())


@pytest.mark.slow
def test_the_variable_sets_the_deadline(real):
    source = """
        import time
        from mpi4py import MPI
        for _ in range(12):  # longer than the deadline in all, but not in any one call
            time.sleep(0.1 * MPI.COMM_WORLD.rank)
            MPI.COMM_WORLD.allgather(1)
        time.sleep(60 * MPI.COMM_WORLD.rank)
        MPI.COMM_WORLD.Barrier()
    """
    result = run_on(real, source, NUVEC_MPI_TIMEOUT="1")
    assert result.code != 0
    assert "Barrier on COMM_WORLD: rank 1 did not arrive within 1 s" in result.err


@pytest.mark.slow_after(1)
def test_an_uncaught_exception_ends_the_job(real):
    source = """
        from mpi4py import MPI
        if MPI.COMM_WORLD.rank == 1:
            raise KeyError("lost")
        MPI.COMM_WORLD.recv(source=1)
    """
    result = run_on(real, source)
    assert result.code != 0 and "KeyError: 'lost'" in result.err and "rank 1 raised" in result.err


@pytest.mark.interpreter
def test_an_exception_ends_the_job_under_the_programs_own_excepthook(mpich):
    source = """
        import sys
        from mpi4py import MPI
        sys.excepthook = lambda *_: None
        assert MPI.COMM_WORLD.rank == 0
        MPI.COMM_WORLD.recv(source=1)
    """
    result = run_on(mpich, source)
    assert result.code != 0 and "rank 1 raised AssertionError" in result.err


def test_an_exception_that_the_program_only_shows_does_not_end_the_job(mpich):
    source = """
        import sys
        from mpi4py import MPI
        sys.excepthook(KeyError, KeyError("shown"), None)
        caught = SystemExit(2)
        caught.code += 1
        assert caught.code == 3
        MPI.COMM_WORLD.Barrier()
    """
    assert run_on(mpich, source).code == 0


def test_reset_says_that_it_needs_the_star(mpich):
    source = "import nuvec_mpi; from mpi4py import MPI; nuvec_mpi.reset(MPI.COMM_WORLD)"
    assert "reset is for nuvec-mpi's own communicators" in run([], python(mpich, source)).err


FAILING_EXIT = """
    import os, sys
    from mpi4py import MPI
    sys.modules["nuvec_mpi._compat.delegation.watchdog"]._GRACE = 0.5
    if MPI.COMM_WORLD.rank == 1:
        {}
    {}
"""


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    ("leave", "said"),
    [
        ("sys.exit(5)", "called sys.exit(5) at <string>:6"),
        ("raise SystemExit(5)", "raised SystemExit(5)"),
    ],
)
@pytest.mark.interpreter
def test_a_failing_exit_ends_the_job_with_its_code(real, leave, said):
    result = run_on(real, FAILING_EXIT.format(leave, "MPI.COMM_WORLD.recv(source=1)"))
    assert result.code == 5 and f"rank 1 {said}" in result.err


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["sys.exit(5)", "MPI.COMM_WORLD.allreduce(1)"])
def test_a_job_ends_though_hydra_is_busy_with_output(mpich, ending):
    source = FAILING_EXIT.format(ending, "while True: os.write(1, bytes(1000))")
    env = {"NUVEC_MPI_TRANSPORT": "mpi", "NUVEC_MPI_TIMEOUT": "0.3"}
    reader, writer = os.pipe()
    launcher = [*mpiexec(mpich), "-n", 2]
    with start(launcher, python(mpich, source), env=env, stdout=writer) as job, open(reader) as out:
        os.close(writer)
        assert wait_until(lambda: not os.read(out.fileno(), 1 << 16), 20)  # a slow reader
        assert job.wait().code != 0


@pytest.mark.slow
def test_ranks_that_all_exit_with_an_error_are_not_cut_short(mpich):
    source = """
        import atexit, sys, time
        atexit.register(lambda: print(MPI.COMM_WORLD.allreduce(1), end=""))
        from mpi4py import MPI
        time.sleep(0.3 * MPI.COMM_WORLD.rank)
        sys.exit(4)
    """
    assert run_on(mpich, source)[:3] == (4, "22", "")


@pytest.mark.slow
def test_a_rank_that_never_starts_mpi_does_not_hang_the_others(mpich):
    source = "import os\nif os.environ['PMI_RANK'] == '0':\n    from mpi4py import MPI"
    result = run_on(mpich, source, NUVEC_MPI_CONNECT_TIMEOUT="0.5")
    assert result.code != 0 and "_wait_for_all_ranks_to_start" in result.err


@pytest.mark.slow
def test_info_explains_the_choice(mpich):
    info = [mpich / "bin/python", "-m", "nuvec_mpi", "--info"]
    alone = run([], info, "auto")
    assert alone.code == 0 and "MPICH" in alone.out
    assert "own (NUVEC_MPI_TRANSPORT=auto, and no launcher of a real MPI" in alone.out
    launched = run([*mpiexec(mpich), "-n", 2], info, "auto")
    assert "1 of 2" in launched.out and "belongs to the launcher" in launched.out
    wrong = run([], info, "pigeon")
    assert wrong.code == 1 and "NUVEC_MPI_TRANSPORT is 'pigeon'" in wrong.out
