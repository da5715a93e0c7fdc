"""Starts delegated jobs, in an environment that has a real MPI library."""

import signal

from harness import start
from launching import OPEN_MPI_ENV as AS_ROOT


def mpiexec(env):
    return [env / "bin/mpiexec", *(["--oversubscribe"] if (env / "bin/ompi_info").exists() else [])]


def start_delegated(env, program, *args, n=3, flags=(), **variables):
    """Start a program's file, from its own folder so that reports give its bare name."""
    command = [env / "bin/python", "-m", "nuvec_mpi", program.name]
    variables = {**AS_ROOT, "NUVEC_MPI_TRANSPORT": "mpi", **variables}
    launcher = [*mpiexec(env), *flags, "-n", n]
    return start(launcher, command, args, env=variables, cwd=program.parent)


def has_code(result, code):
    """Return whether a job of faulty.py has ended with this code, as far as Hydra passes it on."""
    # Ranks that have finalized can only exit. Hydra kills the rest after the first, and may say so.
    return result.code in ({code, signal.SIGKILL} if "went on" in result.out else {code})


def place(program, mark):
    """Return how reports name the line of a program that ends with the comment `# mark`."""
    lines = enumerate(program.read_text().splitlines(), 1)
    (number,) = [number for number, text in lines if text.endswith(f"# {mark}")]
    return f"{program.name}:{number}"


def squeezed(text):
    """Return a text with one space between its words, whatever the widths of a table are."""
    return " ".join(text.split())
