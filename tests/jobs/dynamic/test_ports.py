"""Jobs that were started apart, and meet."""

import os
import pickle
import signal
import socket
import sys

import pytest
from harness import LAUNCHER, start
from hosts import Cluster

SERVER = """
    from nuvec_mpi import MPI
    world, port = MPI.COMM_WORLD, None
    if world.rank == 0:
        port = MPI.Open_port()
        MPI.Publish_name("sums", port)
        print(port, flush=True)
    both = world.Accept(port).Merge()
    print(both.alltoall([both.rank] * both.size))
"""
CLIENT = """
    import sys
    from nuvec_mpi import MPI
    both = MPI.COMM_WORLD.Connect(sys.argv[1] if sys.argv[1:] else MPI.Lookup_name("sums")).Merge()
    print(both.alltoall([both.rank] * both.size))
"""


@pytest.fixture
def home(tmp_path):
    return {"HOME": str(tmp_path)}


def test_two_launchers_meet_through_a_name(home):
    with start([*LAUNCHER, "-n", 2], SERVER, env=home) as server:
        server.read_line()
        client = start([*LAUNCHER, "-n", 2], CLIENT, env=home).wait()
        assert client[:3] == (0, "[0, 1, 2, 3]\n" * 2, "")
        assert server.wait().code == 0


def test_a_name_is_unique_and_ends_with_its_publisher(home):
    program = """
        from nuvec_mpi import MPI
        for call, args in [(MPI.Lookup_name, []), (MPI.Publish_name, ["p"]),
                           (MPI.Unpublish_name, ["p"]), (MPI.Lookup_name, [])]:
            try:
                call("sums", *args)
                print("ok")
            except MPI.Exception as error:
                print({MPI.ERR_NAME: "name", MPI.ERR_SERVICE: "service"}[error.error_class])
    """
    with start([], SERVER, env=home) as server:
        server.read_line()
        assert start([], program, env=home).wait().out.split() == ["ok", "service", "service", "ok"]
        server.signal(signal.SIGKILL)
        server.wait()
    assert start([], program, env=home).wait().out.split() == ["name", "ok", "ok", "name"]


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_port_ignores_callers_without_the_key(home, tmp_path):
    with start([], SERVER, env=home) as server:
        port = server.read_line().strip()
        address = "127.0.0.1", int(port.rpartition(":")[2])
        with socket.create_connection(address), socket.create_connection(address) as noisy:
            noisy.sendall(pickle.dumps(Trap(str(tmp_path / "trapped"))))
            stranger = start([], CLIENT, [port], env={"HOME": str(tmp_path / "other")}).wait()
            assert "no key in common" in stranger.err
            assert start([], CLIENT, [port], env=home).wait().out == "[0, 1]\n"
        assert server.wait().code == 0
    assert not (tmp_path / "trapped").exists()


@pytest.mark.slow
def test_jobs_on_two_hosts_stop_listening_only_on_loopback(home):
    with Cluster() as cluster:
        near, far = cluster.host("near", "10.1.0.1/24"), cluster.host("far", "10.1.0.2/24")
        with start([*near.enter, *LAUNCHER, "-n", 2], SERVER, env=home) as server:
            port = server.read_line().strip()
            client = start([*far.enter, *LAUNCHER, "-n", 2], CLIENT, [port], env=home).wait()
            assert client[:3] == (0, "[0, 1, 2, 3]\n" * 2, "")
            assert server.wait().code == 0


@pytest.mark.slow
def test_children_start_on_the_host_that_the_info_names(tmp_path):
    program = """
        import sys
        from nuvec_mpi import MPI
        info = MPI.Info.Create({"host": "far"})
        both = MPI.Comm.Get_parent() or MPI.COMM_SELF.Spawn(sys.executable, [__file__], 2, info)
        print(both.allgather(MPI.Get_processor_name()))
    """
    with Cluster() as cluster:
        near, _ = cluster.host("near", "10.1.0.1/24"), cluster.host("far", "10.1.0.2/24")
        (tmp_path / "ssh").symlink_to(cluster.rsh)
        result = start(near.enter, program, env={"PATH": f"{tmp_path}:{os.environ['PATH']}"}).wait()
    assert sorted(result.out.splitlines()) == ["['far', 'far']", "['near']", "['near']"], result.err


def test_sessions_work_without_init():
    program = """
        import mpi4py
        mpi4py.rc.initialize = False
        from mpi4py import MPI
        for _ in range(2):
            session = MPI.Session.Init()
            comm = MPI.Intracomm.Create_from_group(session.Create_group("mpi://WORLD"))
            print(comm.allreduce(1), MPI.Is_initialized())
            comm.Free()
            session.Finalize()
    """
    assert start([*LAUNCHER, "-n", 2], program).wait()[:3] == (0, "2 False\n" * 4, "")


@pytest.mark.slow
def test_a_pool_uses_a_server_that_was_started_apart(home):
    pytest.importorskip("mpi4py")
    program = """
        import sys, time
        from mpi4py import MPI
        from mpi4py.futures import MPIPoolExecutor
        while True:
            try:
                MPI.Lookup_name("mpi4py.futures")
                break
            except MPI.Exception:
                time.sleep(0.02)
        with MPIPoolExecutor(service=None, main=False) as pool:
            print(pool.num_workers, list(pool.map(abs, [-1, -2])))
    """
    command = [sys.executable, "-m", "mpi4py.futures.server"]
    with start([*LAUNCHER, "-n", 2], command, env=home) as server:
        assert start([*LAUNCHER, "-n", 1], program, env=home).wait()[:3] == (0, "2 [1, 2]\n", "")
        assert server.wait().code == 0
