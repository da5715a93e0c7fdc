"""Ranks whose Python is not the launcher's, and may lack nuvec-mpi."""

import subprocess
import sys
from pathlib import Path

import pytest
from harness import run_job

import nuvec_mpi

#: Many programs run serially if they can't import MPI.
PROGRAM = """
try:
    from mpi4py import MPI
    print(MPI.COMM_WORLD.size)
except Exception:
    print("serial")
"""


@pytest.fixture(scope="module")
def python(mpich, tmp_path_factory):
    """A Python that has mpi4py, MPICH and a sitecustomize of its own, and not nuvec-mpi."""
    folder = tmp_path_factory.mktemp("other")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    (site,) = folder.glob("lib/*/site-packages")
    # The start-up hooks of a folder that is named in this way don't run.
    (site / "mpich.pth").write_text(f"{next(mpich.glob('lib/*/site-packages'))}\n")
    (site / "sitecustomize.py").write_text("OWN = True\n")
    return folder / "bin/python"


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("form", ["{}", "env {}", "{} -uI", "{} -W ignore -uX utf8 -E"])
def test_the_job_is_refused_and_told_what_to_install_where(python, tmp_path, form):
    result = run_job([*form.format(python).split(), "-c", PROGRAM], 2, cwd=tmp_path)
    assert (result.code, result.out) == (1, ""), result
    assert f"nuvec-mpi is not installed for {python}" in result.err


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows the loaded libraries")
@pytest.mark.parametrize("starts", [True, False])
def test_a_library_that_starts_without_mpi4py_fails_the_job(python, mpich, tmp_path, starts):
    program = f"""if True:
        import ctypes
        library = ctypes.CDLL({str(min(mpich.glob("lib/libmpi.so.*")))!r})
        if {starts}:
            library.MPI_Init(None, None), library.MPI_Finalize()
        file = open("left open", "w")
        file.write("kept")
    """
    result = run_job([python, "-c", program], 2, cwd=tmp_path)
    assert (result.code, "--transport mpi" in result.err) == (starts, starts), result
    assert (tmp_path / "left open").read_text() == "kept"


def test_a_program_without_mpi_sees_its_own_python(python, tmp_path):
    program = "import sitecustomize, sys; print(sitecustomize.OWN, sys.path[1])"
    result = run_job([python, "-c", program], 2, env={"PYTHONPATH": "/mine"}, cwd=tmp_path)
    assert result[:3] == (0, "True /mine\n" * 2, "")


@pytest.mark.slow
def test_the_package_on_the_path_is_enough(python):
    env = {"PYTHONPATH": str(Path(nuvec_mpi.__file__).parents[1])}
    assert run_job([python, "-c", PROGRAM], 2, env=env)[:2] == (0, "2\n2\n")


@pytest.mark.slow
def test_ranks_say_that_they_are_alone_if_the_alias_is_off(mpich):
    result = run_job([mpich / "bin/python", "-c", PROGRAM], 2, env={"NUVEC_MPI_ALIAS": "0"})
    assert result.out == "1\n1\n" and "NUVEC_MPI_ALIAS is off" in result.err, result
