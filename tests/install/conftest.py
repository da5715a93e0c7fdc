"""A copy of the project's source, and empty environments to install it in."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PROJECT = Path(__file__).resolve().parents[2]
ALIAS_HOOK = ["nuvec_mpi_alias.pth", "nuvec_mpi_alias.start", "_nuvec_mpi_alias.py"]
FILES = ["pyproject.toml", "hatch_build.py", "README.md", ".gitignore", *ALIAS_HOOK]
JOB = "from nuvec_mpi import MPI; print(MPI.COMM_WORLD.allreduce(1))"


class Environment:
    """A virtual environment, whose commands run outside any checkout."""

    def __init__(self, folder, python):
        subprocess.run([python, "-m", "venv", "--without-pip", folder], check=True, timeout=60)
        self.folder = folder
        self.python = folder / "bin" / "python"

    def run(self, *command, check=True, **variables):
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("NUVEC_MPI_") and name != "PYTHONPATH"
        }
        done = subprocess.run(
            list(map(str, command)),
            cwd=self.folder,
            env=inherited | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=280,
        )
        assert not (check and done.returncode), done.stdout + done.stderr
        return done

    def install(self, *what, **variables):
        pip = [sys.executable, "-m", "pip", "--python", self.python, "--disable-pip-version-check"]
        self.run(*pip, "install", "--no-compile", *what, **variables)
        return self

    def installed(self, pattern):
        return list(self.folder.glob(f"lib/python*/site-packages/{pattern}"))

    def wheel_tag(self):
        [path] = self.installed("nuvec_mpi-*.dist-info/WHEEL")
        [tag] = [line[5:] for line in path.read_text().splitlines() if line.startswith("Tag: ")]
        return tag

    def info(self, **options):
        return self.run(self.python, "-m", "nuvec_mpi", "--info", **options)

    def core(self, **options):
        """Return what `--info` says after "core"."""
        rows = [line.split(None, 1) for line in self.info(**options).stdout.splitlines()]
        [value] = [row[1] for row in rows if row[:1] == ["core"]]
        return value

    def job(self, *pythons, **options):
        """Run a job under this environment's launcher, with one rank on each Python."""
        pythons = pythons or [self.python] * 3
        parts = [word for python in pythons for word in (":", "-n", 1, python, "-c", JOB)]
        done = self.run(self.folder / "bin" / "nuvec-mpirun", *parts[1:], **options)
        assert done.returncode or done.stdout.split() == [str(len(pythons))] * len(pythons)
        return done


@pytest.fixture(scope="session")
def new_environment(tmp_path_factory):
    return lambda python=sys.executable: Environment(tmp_path_factory.mktemp("env"), python)


@pytest.fixture(scope="session")
def new_source(tmp_path_factory):
    def copy():
        folder = tmp_path_factory.mktemp("source")
        products = shutil.ignore_patterns("__pycache__", "_compiled*.so*", "not_compiled.txt")
        shutil.copytree(PROJECT / "nuvec_mpi", folder / "nuvec_mpi", ignore=products)
        for name in FILES:
            shutil.copy(PROJECT / name, folder)
        return folder

    return copy


@pytest.fixture(scope="session")
def git_url(new_source):
    folder = new_source()
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Source"]):
        subprocess.run([*git, *step], check=True, capture_output=True, timeout=60)
    return f"git+{folder.as_uri()}"


@pytest.fixture(scope="session")
def python_without_headers(tmp_path_factory):
    """This Python in a prefix that has no `include`, as Debian's is without python3-dev."""
    prefix = tmp_path_factory.mktemp("prefix")
    (prefix / "bin").mkdir()
    for name in {"lib", sys.platlibdir}:
        (prefix / name).symlink_to(Path(sys.base_prefix, name))
    return shutil.copy(os.path.realpath(sys.executable), prefix / "bin" / "python3")
