"""Files whose ranks span hosts, on a model of NFS whose locks exclude nobody."""

import pytest
from harness import LAUNCHER, load, start
from hosts import Cluster


@pytest.mark.slow
@pytest.mark.parametrize("locks", ["local", "none"])
def test_a_file_system_that_caches_and_excludes_nobody(tmp_path, locks):
    with Cluster() as cluster:
        first = cluster.host("a", "10.1.0.1/24")
        cluster.host("b", "10.1.0.2/24")
        launcher = [*first.enter, *LAUNCHER, "--rsh", cluster.rsh, "-H", "a:2,b:1", "-n", 3]
        result = start(launcher, load("io/programs/cached.py"), [tmp_path, locks]).wait(30)
    assert (result.code, result.out) == (0, "OK\n"), result.err
