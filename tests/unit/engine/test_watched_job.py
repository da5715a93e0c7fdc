"""The diagnosis of a delegated job with many hosts."""

import sys

import pytest
import watched_job

from nuvec_mpi import DeadlockError, MismatchError, RankTimeoutError

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="a watcher needs epoll")


@pytest.mark.slow_after(2)
@pytest.mark.parametrize(
    ("fault", "kind", "blamed"),
    [
        (watched_job.late, RankTimeoutError, [300]),
        (watched_job.mismatch, MismatchError, [300]),
        (watched_job.cycle, DeadlockError, list(range(400))),
    ],
)
def test_a_fault_is_found_with_few_bytes_and_connections(fault, kind, blamed):
    most, _, connections, error = watched_job.Job(400, 8, fault).diagnose()
    assert type(error) is kind and list(error.ranks) == blamed
    assert most < 400 * 1000 and connections <= 20 and str(error).count("\n") < 24
