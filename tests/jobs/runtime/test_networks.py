"""Finding working addresses between hosts, which are network namespaces."""

import shutil
from contextlib import ExitStack

import pytest
from harness import start
from hosts import Cluster
from launching import PROGRAM, check

#: Prints the TCP sockets on rank 0's and the last rank's host.
SOCKETS = """
if rank in (0, size - 1):
    print(subprocess.run(["ss", "-Htna"], capture_output=True, text=True).stdout, flush=True)
comm.Barrier()
"""


@pytest.fixture
def cluster():
    if not shutil.which("ss"):
        pytest.skip("needs ss")
    with Cluster() as made:
        yield made


def run(hosts, coordinator="a:7000", program=PROGRAM + SOCKETS, **settings):
    shared = {"SIZE": len(hosts), "COORDINATOR": coordinator, "KEY": "k" * 16, "TIMEOUT": 10}
    with ExitStack() as stack:
        jobs = []
        for rank, host in enumerate(hosts):
            values = {**shared, **settings, "RANK": rank}
            env = {f"NUVEC_MPI_{name}": str(value) for name, value in values.items()}
            jobs.append(stack.enter_context(start(host.enter, program, env=env)))
        return [job.wait() for job in jobs]


def sockets(results, state):
    """Return the near and far ends of the sockets that the ranks saw in `state`."""
    rows = [line.split() for each in results for line in each.out.splitlines()]
    found = [(row[3], row[4]) for row in rows if row and row[0] == state]
    assert found
    return found


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("subnet", ["10.1.0.{}/24", "fd01::{}/64"])
def test_several_ranks_on_hosts_that_call_themselves_127_0_1_1(cluster, subnet):
    a, b = cluster.host("a", subnet.format(1)), cluster.host("b", subnet.format(2))
    check(run([a, a, b, b]), "aabb")


@pytest.mark.slow
def test_hosts_that_share_only_some_networks(cluster):
    a = cluster.host("a", "10.1.0.1/24", "10.2.0.1/24")
    b = cluster.host("b", "10.9.0.2/24", "10.1.0.2/24", "fd03::2/64")
    c = cluster.host("c", "10.8.0.3/24", "10.2.0.3/24", "fd03::3/64")
    c.shell("ip route add 10.1.0.1 dev eth1")
    # Packets for the networks that a host is not on vanish, and are not refused.
    b.shell("ip route add default dev eth0")
    c.shell("ip route add default dev eth0")
    check(run([a, b, c]), "abc")


@pytest.mark.slow
def test_interface_and_ports_are_obeyed(cluster):
    a, b, c = (cluster.host(n, f"10.1.0.{i}/24", f"10.2.0.{i}/24") for i, n in enumerate("abc", 1))
    results = run([a, b, c, c], INTERFACE="eth1", PORTS="7100-7101", LANES="direct")
    check(results, "abcc")
    listening = {near for near, _ in sockets(results[-1:], "LISTEN")}
    assert listening == {"10.2.0.3:7100", "10.2.0.3:7101"}
    assert any("10.2.0.2:" in far for _, far in sockets(results[-1:], "ESTAB"))


def test_an_unknown_interface_is_named_with_the_choices(cluster):
    a, b = cluster.host("a", "10.1.0.1/24"), cluster.host("b", "10.1.0.2/24")
    results = run([a, b], INTERFACE="ib0")
    assert all(each.code for each in results)
    assert "'ib0'" in results[1].err and "eth0 (10.1.0.2)" in results[1].err


def test_without_lanes_collectives_need_only_rank_0s_port(cluster):
    program = """
        import socket, subprocess
        from nuvec_mpi import MPI
        comm = MPI.COMM_WORLD
        rank, size = comm.rank, comm.size
        mine, everything = bytes([rank]) * 2**20, bytearray(size * 2**20)
        comm.Allgather(mine, everything)
        assert list(everything[:: 2**20]) == comm.alltoall([rank] * size) == [0, 1, 2]
        assert comm.bcast(rank, root=2) == 2 and comm.allreduce(rank) == 3
        exec(%r)
    """
    hosts = [cluster.host(name, f"10.1.0.{i}/24") for i, name in enumerate("abc", 1)]
    results = run(hosts, program=program % SOCKETS, LANES="none")
    assert [each.code for each in results] == [0, 0, 0], results
    assert all(":7000" in near + far for near, far in sockets(results, "ESTAB"))


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("own_name", ["127.0.1.1", "10.1.0.1", None])
def test_one_host_listens_on_loopback_whatever_its_name_means(cluster, own_name):
    a = cluster.host("a", "10.1.0.1/24", own_name=own_name)
    if own_name is None:
        a.without_ipv6()
    results = run([a, a, a])
    check(results, "aaa")
    assert all(near.startswith("127.") for near, _ in sockets(results, "LISTEN"))


@pytest.mark.slow
def test_a_coordinator_that_is_elsewhere_or_nowhere(cluster):
    a = cluster.host("a", "10.1.0.1/24")
    elsewhere, _ = run([a, a], "10.1.0.9:7000", CONNECT_TIMEOUT=0.3)
    assert "10.1.0.9 is not an address of a" in elsewhere.err
    for result in run([a, a], "nowhere:7000", CONNECT_TIMEOUT=0.3):
        assert "'nowhere:7000' does not resolve" in result.err
