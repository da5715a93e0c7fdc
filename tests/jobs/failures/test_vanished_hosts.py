"""A host vanishes, or the network splits: nothing is closed, and packets just stop arriving."""

import contextlib
import time
import uuid

import pytest
from faults import Run, program
from harness import load, start
from hosts import Cluster

#: Put before a program, this gives a host up after 3 s instead of 15.
HASTY = """\
import os
from nuvec_mpi._engine import connections, keepalive
os.environ["NUVEC_MPI_HOST_TIMEOUT"] = "3"
"""
#: As when a host vanishes between a link's first connection and its second.
UNWATCHED = """\
dial = connections.Connections.dial
connections.Connections.dial = lambda *args, watch=False, **more: watch or dial(*args, **more)
"""
#: Or before the last byte of the second one's handshake is acknowledged: keepalive stays off.
UNACKNOWLEDGED = """\
import socket
keep_watch = keepalive.Keepalive.keep
def keep_busy_watch(self, peer, sock):
    keep_watch(self, peer, sock)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 0)
keepalive.Keepalive.keep = keep_busy_watch
"""
SOURCE = program(load("failures/programs/cut_off.py"))
UNREAD = program("""
    comm.Barrier()
    if rank == 1:
        hold_the_gil(5)
    for _ in range(400):  # more than the sockets hold
        comm.Recv(bytearray(60_000), 0) if rank else comm.Send(bytes(60_000), 1)
    attempt("barrier", comm.Barrier)
""")
#: After the first line, ranks make links that they had not needed before.
ON_AND_ON = program("""
    comm.Barrier()
    print("ready", flush=True)
    until("begin")
    while not comm.allreduce(os.path.exists(os.environ["STEPS"] + "/end")):
        assert comm.alltoall([bytes(5000)] * size) == [bytes(5000)] * size
        time.sleep(float(os.environ["PAUSE"]))
""")


@contextlib.contextmanager
def ranks_on(layout, source, **env):
    """Start a rank on the host that each letter of `layout` names."""
    with Cluster() as cluster, contextlib.ExitStack() as stack:
        names = sorted(set(layout))
        hosts = {name: cluster.host(name, f"10.1.0.{n}/24") for n, name in enumerate(names, 1)}
        env |= {
            "NUVEC_MPI_SIZE": str(len(layout)),
            "NUVEC_MPI_COORDINATOR": f"{hosts[layout[0]].address}:7000",
            "NUVEC_MPI_KEY": uuid.uuid4().hex,
        }
        jobs = [
            stack.enter_context(
                start(hosts[name].enter, source, env={**env, "NUVEC_MPI_RANK": str(r)})
            )
            for r, name in enumerate(layout)
        ]
        yield cluster, jobs


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    ("case", "layout", "unplugged", "prefix"),
    [
        ("transfer", "abc", "c", HASTY),
        ("transfer", "aabb", "a", ""),
        ("idle", "aabb", "b", HASTY),
        ("idle", "abc", "c", HASTY),
        ("transfer", "ab", "b", HASTY + UNWATCHED),
        ("transfer", "ab", "b", HASTY + UNACKNOWLEDGED),
    ],
    ids=["transfer", "transfer, rank 0 too", "idle, a split", "idle", "no watch", "a busy watch"],
)
def test_an_error_within_20_seconds(case, layout, unplugged, prefix):
    with ranks_on(layout, prefix + SOURCE, CASE=case, LAYOUT=layout) as (cluster, jobs):
        for job in jobs:
            job.expect("ready")
        time.sleep(0.1)
        cut_at = time.monotonic()
        cluster.unplug(cluster.hosts[unplugged])
        for job in jobs:
            job.expect('"neighbours"', timeout=30)
        result = Run(*(job.wait(5) for job in jobs))
    for each in result.of("cut", range(len(layout))):
        beyond = {
            r
            for r, host in enumerate(layout)
            if (host == unplugged) != (layout[each.rank] == unplugged)
        }
        assert each.kind == "RankFailedError", each
        assert set(each.ranks) <= beyond, each
        assert "stopped answering" in each.value or "cannot be reached" in each.value
        assert each.ended - cut_at < (9 if prefix else 20)
    for each in result.of("neighbours", range(len(layout))):
        assert each.value == layout.count(layout[each.rank])


@pytest.mark.slow
def test_a_peer_that_does_not_read_is_not_cut_off():
    with ranks_on("ab", HASTY + UNREAD) as (_, jobs):
        result = Run(*(job.wait(40) for job in jobs))
    result.assert_healthy()


@pytest.mark.slow
def test_a_job_outlives_an_outage(tmp_path):
    with ranks_on("aabb", ON_AND_ON, STEPS=str(tmp_path), PAUSE="0") as (cluster, jobs):
        for job in jobs:
            job.expect("ready")
        time.sleep(2.5)  # the watches are about to be probed
        cluster.unplug(cluster.hosts["b"])
        (tmp_path / "begin").mkdir()
        time.sleep(8)
        cluster.plug(cluster.hosts["b"])
        (tmp_path / "end").mkdir()
        Run(*(job.wait(40) for job in jobs)).assert_healthy()


@pytest.mark.launchers
def test_a_job_outlives_packet_loss(tmp_path):
    with ranks_on("a" * 8 + "b" * 8, ON_AND_ON, STEPS=str(tmp_path), PAUSE="0.5") as (
        cluster,
        jobs,
    ):
        cluster.lose_packets(5)
        (tmp_path / "begin").mkdir()
        time.sleep(30)
        (tmp_path / "end").mkdir()
        Run(*(job.wait(60) for job in jobs)).assert_healthy()
        assert cluster.packets_lost() > 100
