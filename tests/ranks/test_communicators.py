"""Making communicators: splits, groups, intercommunicators and topologies."""

import numpy as np
import pytest

from nuvec_mpi import MPI

pytestmark = pytest.mark.mpi(min_size=2)


def test_split_orders_by_key_and_leaves_out_undefined(world):
    part = world.Split(MPI.UNDEFINED if world.rank == 0 else 0, -world.rank)
    if world.rank == 0:
        assert part == MPI.COMM_NULL and not part
    else:
        assert type(part) is MPI.Intracomm
        assert part.allgather(world.rank) == list(range(world.size - 1, 0, -1))
        part.Free()


def test_a_negative_color_is_a_color(world):
    part = world.Split(-1 if world.rank else 0)
    assert part.size == (world.size - 1 if world.rank else 1)
    part.Free()


def test_messages_stay_on_their_communicator(world):
    other, right = world.Dup(), (world.rank + 1) % world.size
    sends = [other.isend("other", right), world.isend("world", right)]
    assert (world.recv(), other.recv()) == ("world", "other")
    MPI.Request.waitall(sends)
    other.Free()


def test_only_its_members_call_create_group(world):
    if world.rank in (0, world.size - 1):
        ends = world.Create_group(world.group.Incl([world.size - 1, 0]))
        assert ends.allgather(world.rank) == [world.size - 1, 0]
        ends.Free()


def test_split_type_finds_the_ranks_of_this_host(world):
    host = world.Split_type(MPI.COMM_TYPE_SHARED)
    assert host.Compare(world) == MPI.CONGRUENT
    host.Free()


def test_an_intercommunicator_talks_to_the_other_group(world):
    side = world.rank % 2
    half = world.Split(side)
    inter = half.Create_intercomm(0, world, 1 - side)
    others = list(range(1 - side, world.size, 2))
    assert inter.allgather(world.rank) == others
    total = np.zeros(1)
    inter.Allreduce(np.full(1, world.rank + 0.0), total)
    assert total[0] == sum(others)
    root = 0 if side else (MPI.ROOT if half.rank == 0 else MPI.PROC_NULL)
    assert inter.bcast("news", root) == ("news" if side else None)
    merged = inter.Merge(high=not side)
    assert merged.allgather(side) == sorted(world.allgather(side), reverse=True)
    for made in (merged, inter, half):
        made.Free()


def test_a_grid_and_its_neighbours(world):
    grid = world.Create_cart([world.size, 1], periods=[False, True])
    rank, size = grid.rank, grid.size
    below, above = (r if 0 <= r < size else MPI.PROC_NULL for r in (rank - 1, rank + 1))
    assert grid.Shift(0, 1) == (below, above)
    got = np.full(4, -1)
    grid.Neighbor_alltoall(np.arange(4) + 10 * rank, got)
    assert got[:2].tolist() == [10 * below + 1 if rank else -1, 10 * above if above > 0 else -1]
    assert got[2:].tolist() == [10 * rank + 3, 10 * rank + 2]  # its own neighbour, both ways
    row = grid.Sub([False, True])
    assert (row.dims, row.periods) == ([1], [1])
    row.Free()
    grid.Free()


def test_a_distributed_graph_may_be_given_by_one_rank(world):
    ranks = list(range(world.size)) if world.rank == 0 else []
    graph = world.Create_dist_graph(ranks, [1] * len(ranks), [(r + 1) % world.size for r in ranks])
    assert graph.neighbor_allgather(world.rank) == [(world.rank - 1) % world.size]
    graph.Free()


@pytest.mark.parametrize(
    ("nodes", "given", "want"),
    [(12, 2, [4, 3]), (72, 2, [9, 8]), (7, 3, [7, 1, 1]), (24, [0, 2, 0], [4, 2, 3])],
)
def test_compute_dims(nodes, given, want):
    assert MPI.Compute_dims(nodes, given) == want


@pytest.mark.star
def test_there_is_no_low_limit_on_communicators(world):
    many = [world.Dup() for _ in range(5000)]
    assert many[-1].allreduce(1) == world.size
    for made in many:
        made.Free()


def test_a_float_stands_for_an_integer_argument(world):
    pair = world.Split(world.rank / 2, np.float64(world.rank))
    assert pair.allgather(world.rank // 2) == [world.rank // 2] * pair.size
    assert pair.bcast(pair.rank, root=0.0) == 0
    pair.Free()
    assert MPI.Compute_dims(6.0, 2) == [3, 2]
    with pytest.raises(TypeError):
        world.Split("0")


def test_a_duplicate_is_made_by_its_subclass(world):
    class Labelled(MPI.Intracomm):
        def __new__(cls, comm=None):
            self = super().__new__(cls, comm)
            self.label = "mine"
            return self

    copy = Labelled(world).Dup()
    assert (type(copy), copy.label, copy.size) == (Labelled, "mine", world.size)
    copy.Free()


@pytest.mark.star
@pytest.mark.parametrize("second", [MPI.Cartcomm, lambda c: MPI.Comm.fromhandle(c.tohandle())])
@pytest.mark.parametrize("free_the_first", [True, False])
def test_a_freed_communicator_is_refused_through_another_handle(world, second, free_the_first):
    first, data = world.Create_cart([world.size]), np.zeros(world.size)
    freed, stale = (first, second(first))[:: 1 if free_the_first else -1]
    calls = {
        "Send Isend Bsend Send_init send isend bsend sendrecv Sendrecv_replace": (data, 0),
        "Recv Irecv Recv_init Bcast Ibcast Bcast_init bcast gather scatter allgather": (data,),
        "alltoall reduce allreduce scan neighbor_allgather Iagree": (data,),
        "Allreduce Iallreduce Alltoall Scan Neighbor_allgather": (data, data.copy()),
        "recv irecv Probe Iprobe mprobe Barrier Ibarrier barrier Get_rank Get_name": (),
        "Get_group Get_topo Dup Idup Split Shrink Revoke Disconnect Free free": (),
    }
    stale.allgather(stale.Bcast(data))  # a repeated call takes a shorter way
    freed.Free()
    assert stale and stale != MPI.COMM_NULL
    if world.rank == 0:  # alone, so the error can't come from another rank
        for names, arguments in calls.items():
            for name in names.split():
                with pytest.raises(MPI.Exception, match="freed through another handle") as caught:
                    getattr(stale, name)(*arguments)
                assert caught.value.error_class == MPI.ERR_COMM
        with pytest.raises(MPI.Exception, match="freed through another handle"):
            MPI.Win.Allocate(8, comm=stale)


def test_what_is_pending_on_a_freed_communicator_finishes(world):
    comm, left, right = world.Dup(), (world.rank - 1) % world.size, (world.rank + 1) % world.size
    large, rooms, total = np.full(50_000, world.rank), np.zeros((3, 50_000), int), np.zeros(1, int)
    pending = [comm.Isend(large, right, tag) for tag in range(3)]
    pending += [comm.Irecv(rooms[0], left, 0), comm.Iallreduce(large[:1], total)]
    persistent, message = comm.Recv_init(rooms[1], left, 1), comm.Mprobe(left, 2)
    MPI.Intracomm(comm).Free()
    persistent.Start()
    MPI.Request.Waitall([*pending, persistent, message.Irecv(rooms[2])])
    persistent.Free()
    assert (rooms == left).all() and total[0] == sum(range(world.size))


def test_a_graph_may_have_proc_null_for_a_neighbour(world):
    below = world.rank - 1 if world.rank else MPI.PROC_NULL
    above = world.rank + 1 if world.rank + 1 < world.size else MPI.PROC_NULL
    line = world.Create_dist_graph_adjacent([below], [above])
    out = np.array([-7])
    line.Neighbor_allgather(np.array([world.rank]), out)
    assert out[0] == (below if world.rank else -7)
    line.Free()


def test_grids_of_equal_spread_are_chosen_as_mpich_does():
    assert MPI.Compute_dims(360, 3) == [10, 6, 6]
