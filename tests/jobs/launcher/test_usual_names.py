"""`mpiexec` and `mpirun` by name, and what a rank gets of its host's cores."""

import os
import shutil
import sys

import pytest
from harness import LAUNCHER, run_job, start

NO_THREADS = {name: None for name in os.environ if name.endswith("_THREADS")}


@pytest.fixture
def folder(tmp_path):
    """A folder for the PATH, which has a nuvec-mpirun and no MPI."""
    (folder := tmp_path / "my bin").mkdir()
    shutil.copy(os.path.join(os.path.dirname(sys.executable), "nuvec-mpirun"), folder)
    return folder


def run(path, *command, **env):
    return start([], list(command), env={"PATH": os.pathsep.join(map(str, path)), **env}).wait()


def script(path, body):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def test_programs_under_the_alias_find_ours_unless_there_is_another(folder, tmp_path):
    (tmp_path / "select.py").write_text("raise SystemExit('not the standard library')")
    line = f"cd {tmp_path}; mpiexec -n 2 /bin/sh -c 'echo $PMI_SIZE'; mpirun -V"
    ours = run([folder], *LAUNCHER, "/bin/sh", "-c", line)
    assert ours.out.startswith("2\n2\nnuvec-mpirun"), ours
    script(tmp_path / "real/mpiexec", 'echo real "$@"')
    call = f"import os; os.system('mpirun -V; PATH=$PATH:{tmp_path}/real; mpiexec -n 2 x')"
    mixed = run([folder], sys.executable, "-m", "nuvec_mpi", "-c", call)
    assert mixed.out.startswith("nuvec-mpirun"), mixed
    assert mixed.out.endswith("\nreal -n 2 x\n")


def test_names_for_good_never_replace_or_hide_another_mpi(folder, tmp_path):
    path = [folder, tmp_path / "real"]
    for other in (folder / "mpirun", tmp_path / "real/mpirun"):
        script(other, "echo real")
        refused = run(path, "nuvec-mpirun", "--install-names")
        assert (refused.code, str(other) in refused.err) == (1, True)
        assert run(path, "nuvec-mpirun", "--remove-names").code == 0
        assert other.read_text().endswith("echo real\n")
        assert not (folder / "mpiexec").exists()
        other.unlink()
    assert run(path, "nuvec-mpirun", "--install-names").code == 0
    assert run(path, "mpirun", "-np", 2, "/bin/sh", "-c", "echo $PMI_SIZE").out == "2\n2\n"
    script(tmp_path / "real/mpirun", "echo real")
    assert run(path, "mpirun").out == "real\n"
    script(tmp_path / "real/mpirun", f'exec "{folder}/mpirun" "$@"')  # as pyenv's wrappers do
    assert run(path, "mpirun", "-V").out.startswith("nuvec-mpirun")
    assert run(path, "nuvec-mpirun", "--remove-names").code == 0
    assert os.listdir(folder) == ["nuvec-mpirun"]


@pytest.mark.slow
def test_our_name_hands_a_job_to_the_real_mpiexec(folder, mpich):
    assert run([folder], "nuvec-mpirun", "--install-names").code == 0
    program = "from mpi4py import MPI; print(MPI.get_vendor()[0], MPI.COMM_WORLD.size, end=';')"
    flags = ["--transport", "mpi", "--bind-to", "none", "--rank-by", "node", "-n", 2]
    result = run([folder], "mpiexec", *flags, mpich / "bin/python", "-c", program)
    assert result[:2] == (0, "MPICH 2;MPICH 2;"), result
    assert "ignoring --rank-by node" in result.err


@pytest.mark.skipif(sys.platform != "linux", reason="needs affinity")
def test_ranks_share_the_cores():
    cpus = sorted(os.sched_getaffinity(0))
    show = "import os; print(os.environ['OMP_NUM_THREADS'], *sorted(os.sched_getaffinity(0)))"
    inner = [*LAUNCHER, "-n", "2", sys.executable, "-Sc", show]
    free = " ".join(map(str, [max(len(cpus) // 2, 1), *cpus]))
    assert run_job(inner, 1, env=NO_THREADS).out.splitlines() == [free, free]
    bound = run_job(inner[-3:], 2, flags=["--bind-to", "hwthread"], env=NO_THREADS)
    assert sorted(bound.out.splitlines()) == sorted(f"1 {cpu}" for cpu in (cpus * 2)[:2])
