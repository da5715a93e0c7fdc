"""Long payloads take other loops and ways, by their size and by where in a page they lie."""

import mmap

import numpy as np
import pytest
from core_network import Network

FENCE = 7


@pytest.mark.parametrize("size", [2048, 2048 + 127, 60_001, 300_001, 8 * 2**20 + 77])
def test_a_payload_arrives_whole_at_any_distance_from_its_source(load, closing, size):
    network = closing(Network([load("c")], 2, 0, "rings"))
    source, memory = (np.frombuffer(mmap.mmap(-1, size + 256), "u1") for _ in range(2))
    source[:] = np.frombuffer(np.random.default_rng(size).bytes(len(source)), "u1")
    for start, dest in [(33, 1), (34, 1), (49, 1), (64, 1), (65, 1), (1, 1), (49, 0), (64, 0)]:
        memory[:] = FENCE
        data, room = source[33 : 33 + size], memory[start : start + size]
        requests = network.nodes[dest].receive(0, 0, room), network.nodes[0].send(data, dest)
        network.settle()
        assert all(request.done for request in requests)
        assert np.array_equal(room, data), (start, dest)
        assert {*memory[:start], *memory[start + size :]} == {FENCE}, (start, dest)
