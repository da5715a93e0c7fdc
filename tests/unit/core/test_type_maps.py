"""The C core copies items with gaps by itself. It must move the bytes that Python packs."""

import gc
import random

import numpy as np
import pytest
from core_network import Network
from random_types import random_type

from nuvec_mpi import MPI
from nuvec_mpi._core.codes import NONBLOCKING, PERSISTENT
from nuvec_mpi._data import packing, specs


def random_spec(rng):
    """Return a spec over random bytes whose items don't overlap. Some are large."""
    while True:
        datatype, model = random_type(rng, rng.randint(1, 3))
        if rng.random() < 0.2:  # runs that are long enough to be listed for the kernel
            lengths = [rng.randint(1, 5000) for _ in range(rng.randint(1, 3))]
            datatype = MPI.BYTE.Create_indexed(lengths, [5100, 0, 11000][: len(lengths)])
        elif not model:
            continue
        if rng.random() < 0.7:
            extent = rng.choice([1, 1, -1]) * (datatype.true_extent + rng.randint(0, 9))
            datatype = datatype.Create_resized(0, extent)
        count = rng.choice([1, 2, 3, min(200_000 // datatype.size + 1, 3000)])
        low, high = datatype._state.layout.span(count)
        if high - low > 4_000_000:
            continue
        starts, lengths = packing.runs(datatype._state.layout, count)
        order = np.argsort(starts)
        if (np.diff(starts[order]) < lengths[order][:-1]).any():
            continue
        shift = max(-low, 0)
        moved = datatype.Create_hindexed([1], [shift]).Create_resized(0, datatype.extent)
        memory = np.random.default_rng(rng.getrandbits(32)).integers(256, size=shift + high)
        return [memory.astype("u1"), count, moved.Commit()]


def packed(spec):
    return bytes(specs.single(spec, False).pack())


@pytest.mark.parametrize("link", ["rings", "relay"])
def test_random_types_move_the_bytes_that_python_packs(load, closing, link):
    rng = random.Random(link)
    network = closing(Network([load("c")], 2, 1, link))
    for case in range(60):
        spec, dest = random_spec(rng), rng.choice([0, 1, 1, 1])
        data, sender, receiver = packed(spec), network.nodes[0], network.nodes[dest]
        room = [np.zeros_like(spec[0]), *spec[1:]]
        expected = [np.zeros_like(spec[0]), *spec[1:]]
        source, target = rng.choice([(spec, room), (spec, bytearray(len(data))), (data, room)])
        if source is data:
            source = data = data[: rng.choice([len(data), rng.randint(0, len(data))])]
        requests = [receiver.receive(0, 0, target)] if case % 2 else []
        requests.append(sender.context.send(source, dest, 0, False, NONBLOCKING)._state)
        network.step(rng.randint(0, 4))
        requests += [] if case % 2 else [receiver.receive(0, 0, target)]
        network.settle()
        assert all(each.done and each.staging is None for each in requests), case
        specs.single(expected, True).unpack(data)
        assert bytes(room[0]) == bytes(expected[0]) if target is room else target == data, case


def test_items_beyond_the_buffer_are_refused(pair):
    column, grid = MPI.DOUBLE.Create_vector(4, 1, 4).Commit(), np.zeros(16)
    backwards = MPI.DOUBLE.Create_vector(2, 1, -1).Commit()
    for spec in ([grid[4:], 1, column], [grid, 2, column], [grid, 2**60, column]):
        with pytest.raises(ValueError, match="cover bytes"):
            pair.nodes[0].receive(1, 0, spec)
    with pytest.raises(ValueError, match="cover bytes -8 to 8"):
        pair.nodes[0].receive(1, 0, [grid, 1, backwards])


def test_a_slice_may_mark_the_start_and_records_may_have_padding(load, closing):
    network = closing(Network([load("c")], 2, 0, "rings"))
    column, grid = MPI.DOUBLE.Create_vector(3, 1, 3).Commit(), np.arange(9.0).reshape(3, 3)
    record = MPI.Datatype.Create_struct([1, 1], [0, 8], [MPI.INT8_T, MPI.DOUBLE]).Commit()
    records = np.array([(1, 2.0), (3, 4.0)], np.dtype("i1, f8", align=True))
    rooms = np.zeros(3), np.zeros_like(records)
    for source, room in zip(([grid[0, 1:], 1, column], [records, record]), rooms, strict=True):
        network.nodes[0].context.send(source, 1, 0, False, NONBLOCKING)
        assert network.nodes[1].receive(0, 0, room).staging is None
    network.settle()
    assert [room.tolist() for room in rooms] == [[1, 4, 7], records.tolist()]


def test_a_request_outlives_its_datatype(load, closing):
    network = closing(Network([load("c")], 2, 0, "rings"))
    data, room = np.arange(40_000.0), np.zeros(20_000)
    evens = MPI.DOUBLE.Create_vector(20_000, 1, 2).Commit()
    send = network.nodes[0].context.send([data, 1, evens], 1, 0, False, PERSISTENT)._state
    evens.Free()
    gc.collect()
    for _ in range(2):
        data += 1
        send.start()
        network.nodes[1].receive(0, 0, room)
        network.settle()
        send.retire()
        assert (room == data[::2]).all()
