"""The ways to make `mpi4py.MPI` ours, with mpi4py installed and absent."""

import sys
import textwrap
from pathlib import Path

import pytest
from harness import load, run_job, start

import nuvec_mpi

VENDOR = "from mpi4py import MPI; print(MPI.get_vendor()[0])"


def python(*arguments, **options):
    return start([], [sys.executable, *map(str, arguments)], **options).wait()


def without_mpi4py(source, tmp_path):
    """Run `source` in a Python that sees this project and no other package."""
    (tmp_path / "nuvec_mpi").symlink_to(Path(nuvec_mpi.__file__).parent)
    return python("-S", "-m", "nuvec_mpi", "-c", textwrap.dedent(source), cwd=tmp_path)


@pytest.mark.parametrize("value", [None, "", "0", "off"])
def test_a_process_that_did_not_ask_is_untouched(value):
    source = "import sys; print([name for name in sys.modules if name.startswith('nuvec_mpi')])"
    assert python("-c", source, env={"NUVEC_MPI_ALIAS": value})[:3] == (0, "[]\n", "")


@pytest.mark.interpreter
def test_the_variable():
    assert python("-c", VENDOR, env={"NUVEC_MPI_ALIAS": "1"})[:3] == (0, "nuvec-mpi\n", "")


@pytest.mark.parametrize(("value", "loaded"), [("1", True), (" Off", False), (None, False)])
def test_the_start_file_does_what_the_pth_file_does(value, loaded):
    """Python runs it from 3.15 on; here its line is run by hand."""
    project = Path(__file__).resolve().parents[3]
    entry = (project / "nuvec_mpi_alias.start").read_text().splitlines()[-1]
    source = f"""
import pkgutil, sys
pkgutil.resolve_name({entry!r})()
print("nuvec_mpi" in sys.modules, type(sys.meta_path[0]).__module__.startswith("nuvec_mpi"))
"""
    result = python("-S", "-c", source, env={"NUVEC_MPI_ALIAS": value}, cwd=project)
    assert result[:3] == (0, f"{loaded} {loaded}\n", "")


@pytest.mark.interpreter
def test_install_covers_this_process_and_its_children():
    source = f"""
import subprocess, sys, nuvec_mpi
nuvec_mpi.install()
nuvec_mpi.install()
import mpi4py.MPI, nuvec_mpi.MPI
from mpi4py.MPI import COMM_WORLD, Datatype
assert mpi4py.MPI is nuvec_mpi.MPI and COMM_WORLD is nuvec_mpi.MPI.COMM_WORLD
subprocess.run([sys.executable, "-c", {VENDOR!r}], check=True)
"""
    assert python("-c", source)[:3] == (0, "nuvec-mpi\n", "")


def test_the_module_can_be_reloaded():
    source = "import importlib; from mpi4py import MPI; print(importlib.reload(MPI).COMM_SELF.size)"
    assert python("-m", "nuvec_mpi", "-c", source)[:3] == (0, "1\n", "")


def test_install_after_the_real_module_is_an_error(mpich):
    source = "import mpi4py.MPI, nuvec_mpi; nuvec_mpi.install()"
    result = start([], [mpich / "bin/python", "-c", source]).wait()
    assert result.code == 1 and "came too late" in result.err


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("form", [["app/main.py"], ["-m", "app.main"], ["-c", "SOURCE"], ["-"]])
def test_a_program_sees_what_it_would_under_python(form, tmp_path):
    source = f"{VENDOR}\nimport sys\nprint(__name__, sys.argv, sys.path[0])\nsys.exit(4)"
    (tmp_path / "app").mkdir()
    (tmp_path / "app/main.py").write_text(source)
    arguments = [source if word == "SOURCE" else word for word in form] + ["-x", "a b"]
    options = {"cwd": tmp_path, "stdin": source}
    plain = python(*arguments, env={"NUVEC_MPI_ALIAS": "1"}, **options)
    assert plain.code == 4 and plain.out.startswith("nuvec-mpi\n__main__")
    assert python("-m", "nuvec_mpi", *arguments, **options)[:2] == plain[:2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "no program"),
        (["-m"], "-m needs an argument"),
        (["--fast", "a.py"], "unknown option --fast"),
        (["absent.py"], "can't open 'absent.py'"),
        (["-m", "absent"], "No module named absent"),
    ],
)
def test_a_wrong_command_line(arguments, message):
    result = python("-m", "nuvec_mpi", *arguments)
    assert result.code != 0 and message in result.err and "Traceback" not in result.err


def test_the_minimal_package(tmp_path):
    source = load("compat/programs/minimal_package.py")
    result = without_mpi4py(source, tmp_path)
    assert result.out == "False\n"
    assert "ModuleNotFoundError" in result.err and "pip install mpi4py" in result.err


def test_delegation_does_not_take_the_minimal_package_for_mpi4py(tmp_path):
    source = "import os; os.environ['NUVEC_MPI_TRANSPORT'] = 'mpi'; from mpi4py import MPI"
    assert "mpi4py is not installed. Install mpi4py" in without_mpi4py(source, tmp_path).err


def test_a_function_that_uses_the_module_can_be_pickled():
    source = """
import pickle, cloudpickle, dill
from mpi4py import MPI
function = lambda: MPI
assert pickle.loads(cloudpickle.dumps(function))() is MPI is dill.loads(dill.dumps(MPI))
"""
    assert python("-m", "nuvec_mpi", "-c", source)[:3] == (0, "", "")


def test_pickles_pass_between_the_star_and_a_real_mpi(mpich, tmp_path):
    program = Path(__file__).with_name("programs") / "exchange_pickles.py"
    star, real = [sys.executable, "-m", "nuvec_mpi"], [mpich / "bin/python"]
    for writer, reader, vendor in ((star, real, "MPICH"), (real, star, "nuvec-mpi")):
        wrote = start(writer, [program, "dump", tmp_path / vendor]).wait()
        assert wrote.code == 0, wrote.err
        read = start(reader, [program, "load", tmp_path / vendor]).wait()
        assert (read.code, read.out) == (0, f"{vendor}\n"), read.err


def test_pickles_name_mpi4py_only_once_the_program_has_imported_it():
    source = """
import pickle
from nuvec_mpi import MPI
before = pickle.dumps([MPI.SUM, MPI.IN_PLACE, MPI.Status()])
import mpi4py.MPI
after = pickle.dumps(pickle.loads(before))
print(b"mpi4py" in before, b"nuvec_mpi" in after, pickle.loads(after)[0] is MPI.SUM)
"""
    assert python("-m", "nuvec_mpi", "-c", source)[:3] == (0, "False False True\n", "")


def test_the_caller_of_run_needs_no_alias_for_its_results():
    source = """
import sys, nuvec_mpi
def work():
    from mpi4py import MPI
    return MPI, MPI.SUM, MPI.Exception(MPI.ERR_TAG)
[(MPI, op, error)] = nuvec_mpi.run(work, n=1)
print(MPI.__name__, op is MPI.SUM, type(error) is MPI.Exception, "mpi4py" in sys.modules)
"""
    assert python("-c", source)[:3] == (0, "nuvec_mpi.MPI True True False\n", "")


def test_mpi4pys_own_runner_and_utilities():
    source = """
from mpi4py import MPI
from mpi4py.util import dtlib, pkl5
comm = pkl5.Intracomm(MPI.COMM_WORLD)
assert dtlib.to_numpy_dtype(dtlib.from_numpy_dtype("f8")) == "f8"
assert comm.bcast(comm.rank + 5) == 5
if comm.rank == 1:
    raise SystemExit(3)
comm.recv(source=1)
"""
    assert run_job([sys.executable, "-m", "mpi4py", "-c", source], 2).code == 3


def test_mpi4pys_runner_names_this_package_as_the_library():
    result = python("-m", "mpi4py", "--mpi-library", env={"NUVEC_MPI_ALIAS": "1"})
    assert result[:3] == (0, f"{Path(nuvec_mpi.__file__).parent}\n", "")


@pytest.mark.slow
def test_pytest_mpi(tmp_path):
    (tmp_path / "test_it.py").write_text(
        "import pytest\n"
        "@pytest.mark.mpi(min_size=2)\n"
        "def test_shared(mpi_tmp_path):\n"
        "    from mpi4py import MPI\n"
        "    assert MPI.COMM_WORLD.allgather(mpi_tmp_path) == [mpi_tmp_path] * 2\n"
    )
    # Ranks that tidy up earlier runs' folders together can get a warning from pytest.
    env = {"PYTEST_DEBUG_TEMPROOT": str(tmp_path)}
    command = [Path(sys.executable).with_name("pytest"), "--with-mpi"]
    result = run_job(command, 2, env=env, cwd=tmp_path)
    assert result.code == 0 and "1 passed in" in result.out
    assert "MPI vendor: nuvec-mpi" in result.out
