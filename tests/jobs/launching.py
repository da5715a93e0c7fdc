"""The program and the checks that the tests of all launchers share."""

import os
import sys
from pathlib import Path

import pytest
from harness import load

#: Uses collectives and every pair of ranks, and has a child that must be a world of one.
PROGRAM = load("runtime/programs/one_world.py")
ABORT = """
import time
from nuvec_mpi import MPI

if MPI.COMM_WORLD.rank == 1:
    MPI.COMM_WORLD.Abort(7)
time.sleep(60)
"""
#: Prints the rank, APPNUM and UNIVERSE_SIZE.
ATTRIBUTES = """
import os
from mpi4py import MPI

world = MPI.COMM_WORLD
told = world.rank, world.Get_attr(MPI.APPNUM), world.Get_attr(MPI.UNIVERSE_SIZE)
os.write(1, b"%a\\n" % (told,))
"""
OPEN_MPI_ENV = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
#: Put this before a command, and it runs on a terminal of its own.
ON_TERMINAL = [
    sys.executable,
    "-c",
    "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))",
]
#: Put this after a launcher, and each rank runs the program twice.
TWICE = ["sh", "-c", '"$@" && "$@"', "sh"]


def tool(variable, *path):
    """Return a file in the folder that `variable` names, or skip the test."""
    found = Path(os.environ.get(variable, "/unset"), *path)
    if not found.exists():
        pytest.skip(f"needs {'/'.join(path)} in ${variable}")
    return found


def check(results, hosts, times=1):
    """Assert that PROGRAM ran as one world, on `hosts` in rank order or on so many ranks here."""
    results = results if isinstance(results, list) else [results]
    assert not any(each.code for each in results), "\n".join(each.err for each in results)
    if isinstance(hosts, int):
        hosts = [os.uname().nodename] * hosts
    lines = [line for each in results for line in each.out.splitlines() if line.startswith("rank")]
    expected = [f"rank {rank} of {len(hosts)} on {host}" for rank, host in enumerate(hosts)]
    assert sorted(lines) == sorted(expected * times)
