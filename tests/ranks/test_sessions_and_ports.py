"""Sessions, and groups of one job that meet as strangers would."""

import socket

import pytest

from nuvec_mpi import MPI

pytestmark = pytest.mark.mpi(min_size=2)


def error_class(call, *args):
    with pytest.raises(MPI.Exception) as caught:
        call(*args)
    return caught.value.error_class


def test_a_session_gives_a_communicator_of_the_world():
    session = MPI.Session.Init()
    names = [session.Get_nth_pset(n) for n in range(session.Get_num_psets())]
    assert {"mpi://WORLD", "mpi://SELF"} <= set(names)
    assert session.Get_pset_info("mpi://WORLD")["mpi_size"] == str(MPI.COMM_WORLD.size)
    comm = MPI.Intracomm.Create_from_group(session.Create_group("mpi://WORLD"))
    assert comm.allgather(MPI.COMM_WORLD.rank) == list(range(comm.size))
    comm.Free()
    session.Finalize()
    assert session == MPI.SESSION_NULL


@pytest.mark.star
def test_a_session_runs_its_own_error_handler():
    seen = []
    handler = MPI.Session.Create_errhandler(lambda session, code: seen.append(code))
    session = MPI.Session.Init(errhandler=handler)
    assert error_class(session.Create_group, "mpi://NOTHING") == MPI.ERR_ARG
    assert seen == [MPI.ERR_ARG]
    session.free()
    assert error_class(session.Get_num_psets) == MPI.ERR_SESSION


@pytest.mark.star
def test_a_port_serves_one_group_after_another(world):
    port = world.bcast(MPI.Open_port() if world.rank == 0 else None)
    if world.rank == 0:
        clients = [MPI.COMM_SELF.Accept(port) for _ in range(world.size - 1)]
        assert sorted(client.recv() for client in clients) == list(range(1, world.size))
        MPI.Close_port(port)
    else:
        clients = [MPI.COMM_SELF.Connect(port)]
        clients[0].send(world.rank, 0)
    for client in clients:
        client.Disconnect()
    world.Barrier()
    assert error_class(world.Connect, port) == MPI.ERR_PORT


@pytest.mark.star
def test_what_fails_on_the_root_fails_on_every_rank(world):
    port, soon = MPI.Open_port(), MPI.Info.Create({"timeout": "0.05"})
    assert error_class(world.Accept, port, soon) == MPI.ERR_PORT
    assert error_class(world.Connect, port, soon) == MPI.ERR_PORT
    MPI.Close_port(port)
    assert error_class(world.Accept, port) == error_class(MPI.Close_port, port) == MPI.ERR_PORT
    assert error_class(world.Connect, "no port") == MPI.ERR_PORT
    assert error_class(world.Connect, port, MPI.INFO_NULL, world.size) == MPI.ERR_ROOT


@pytest.mark.star
def test_join_leaves_the_socket_as_it_was(world):
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert error_class(MPI.Comm.Join, server.fileno()) == MPI.ERR_ARG
        address = world.bcast(server.getsockname())
        if world.rank > 1:
            return
        sock = socket.create_connection(address) if world.rank else server.accept()[0]
    with sock:
        other = MPI.Comm.Join(sock.fileno())
        sock.sendall(b"after")
        assert sock.recv(5, socket.MSG_WAITALL) == b"after"
    assert other.allgather(world.rank) == [1 - world.rank]
    other.Disconnect()
