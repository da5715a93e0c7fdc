"""Payloads of the lowercase methods."""

import json
import pickle

import numpy as np
import pytest

from nuvec_mpi._api.pickle import pickle as serializer
from nuvec_mpi._core.frames import EAGER_LIMIT
from nuvec_mpi._data import pickling


@pytest.fixture(autouse=True)
def default_serializer():
    yield
    serializer.__init__()


def test_small_objects_are_plain_pickles():
    assert pickling.dump({"a": 1}) == pickle.dumps({"a": 1}, 5)
    assert isinstance(pickling.dump(np.zeros(10)), bytes)


def test_large_buffers_are_not_copied_until_a_snapshot():
    data = np.zeros(100_000)
    payload = pickling.dump({"data": data})
    frozen = pickling.snapshot(payload)
    data += 1
    assert pickle.loads(b"".join(payload))["data"].all()
    received = pickling.load(frozen)["data"]
    assert not received.any()
    assert np.shares_memory(received, np.asarray(frozen[1]))


def test_a_payload_that_can_be_sent_eagerly_is_one_piece():
    glue = len(pickling.dump(np.ones(pickling.OUT_OF_BAND, "u1"))) - pickling.OUT_OF_BAND
    fitting, longer = (np.ones(EAGER_LIMIT - glue + extra, "u1") for extra in (0, 1))
    whole, parts = pickling.dump(fitting), pickling.dump(longer)
    assert (type(whole), len(whole)) == (bytes, 64 * 1024)
    assert (type(parts), sum(map(len, parts))) == (list, 64 * 1024 + 1)
    assert np.shares_memory(longer, np.asarray(parts[1]))
    for payload, sent in ((whole, fitting), (parts, longer)):
        received = pickling.load(payload)
        assert np.array_equal(received, sent) and received.flags.writeable


def test_only_a_large_buffer_is_a_part_of_its_own():
    def dump(length):
        return pickling.dump([bytes(EAGER_LIMIT), np.ones(length, "u1")])

    assert type(dump(pickling.OUT_OF_BAND - 1)) is bytes
    assert type(dump(pickling.OUT_OF_BAND)) is list


@pytest.mark.parametrize("length", [0, 3, 50_000])
@pytest.mark.parametrize("writable", [True, False])
def test_received_arrays_are_writable_and_aligned(length, writable):
    plain = np.arange(2.0 * length).reshape(2, length)
    plain.flags.writeable = writable
    sent = [b"x", plain, plain.T, plain[:, ::2], np.ones(40_000, "u1")[:length]]
    payload = pickling.snapshot(pickling.dump(sent))
    joined = payload if isinstance(payload, bytes) else b"".join(payload)
    for received in (pickling.load(payload), pickling.load(joined), pickle.loads(joined)):
        for got, want in zip(received[1:], sent[1:], strict=True):
            assert np.array_equal(got, want)
            assert got.flags.writeable
            assert got.flags.aligned


def test_a_replaced_serializer_is_used():
    serializer.__init__(lambda obj: json.dumps(obj).encode(), lambda data: json.loads(bytes(data)))
    assert pickling.dump((1, 2)) == b"[1, 2]"
    assert pickling.load(b"[1, 2]") == [1, 2]


def test_an_older_protocol_is_used():
    serializer.PROTOCOL = 2
    assert pickling.dump(np.zeros(100_000))[:2] == b"\x80\x02"


def test_out_of_band_buffers_start_at_the_threshold():
    serializer.THRESHOLD = 80
    data, buffers = serializer.dumps_oob([np.ones(9), np.ones(10)])
    assert [len(buffer) for buffer in buffers] == [80]
    assert [part.sum() for part in serializer.loads_oob(data, buffers)] == [9, 10]
