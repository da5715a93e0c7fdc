"""The choice of a core, and jobs whose ranks have chosen differently."""

import re
import sys

import pytest
from harness import load, run_job, start


def test_the_variable_chooses_the_core(core):
    result = start([], [sys.executable, "-m", "nuvec_mpi", "--info"]).wait()
    assert re.search(rf"^\s*core\s+{core}\b", result.out, re.MULTILINE), result.out + result.err


@pytest.mark.parametrize(
    ("cores", "lanes"),
    [
        ("c python c", "shm,direct"),
        pytest.param("python c python", "shm,direct", marks=pytest.mark.slow),
        pytest.param("python c c", "none", marks=pytest.mark.slow),
    ],
)
def test_ranks_on_both_cores_share_a_job_and_get_the_same_bits(cores, lanes):
    source = load("core/programs/mixed_cores.py")
    result = run_job(source, 3, *cores.split(), env={"NUVEC_MPI_LANES": lanes}, timeout=60)
    assert (result.code, result.err) == (0, ""), result.err
