"""The compiled core writes and reads small plain objects exactly as `pickle` does."""

import contextlib
import pickle
import random
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nuvec_mpi._data.pickling import CODEC

core = pytest.importorskip("nuvec_mpi._core._compiled")

EDGES = [sign * 2**bits + step for bits in range(0, 73) for sign in (1, -1) for step in (-1, 0, 1)]
atoms = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary()
plain = st.recursive(
    atoms,
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(atoms, inner),
    max_leaves=25,
)


def check(obj):
    expected = pickle.dumps(obj, 5)
    # Some releases of pickle leave out what nothing refers to again, so only the meaning counts.
    assert pickle.dumps(pickle.loads(core.dump(obj)), 5) == pickle.dumps(pickle.loads(expected), 5)
    assert pickle.dumps(core.load(expected), 5) == pickle.dumps(pickle.loads(expected), 5)


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(plain)
def test_plain_objects(obj):
    check(obj)


def test_the_bytes_are_pickles_own():
    sizes = [kind * size for kind in ("é", "x", b"x") for size in (0, 127, 255, 256, 2000, 3000)]
    rows = [
        make(range(size)) for make in (list, tuple, dict.fromkeys) for size in (0, 1, 2, 3, 4, 600)
    ]
    for obj in [
        *EDGES,
        *sizes,
        *rows,
        None,
        True,
        -0.0,
        float("nan"),
        "\ud800",
        {"a": [1.5, ("b",)]},
    ]:
        assert core.dump(obj) == pickle.dumps(obj, 5)
        check(obj)


def test_shared_and_recursive_objects_keep_their_identities():
    row, knot = [1], ([],)
    row.append(row)
    knot[0].append(knot)
    first, second, tied = core.load(core.dump([row, row, knot]))
    assert first is second is first[1] and tied[0][0] is tied
    first, second = core.load(core.dump([row, row]))
    assert first is second is first[1]


def test_what_is_too_deep_too_many_or_of_a_subclass_is_left_to_pickle():
    deep = []
    for _ in range(40):
        deep = [deep, 0]
    for obj in deep, [[] for _ in range(100)], [sys.float_info.max, range(3)], {1: {2}}:
        check(obj)
    assert type(core.load(core.dump([bytearray(b"x")]))[0]) is bytearray


def test_damaged_pickles_give_what_pickle_gives():
    rng, whole = random.Random(1), pickle.dumps([{"a": (1, 2.5, b"x")}, [None, 2**40], "a"], 5)
    codes = b"()].}aesuth\x85\x86\x87\x94K\x00\x01"
    for _ in range(3000):
        data = bytearray(whole)
        for _ in range(rng.randint(1, 3)):
            data[rng.randrange(11, len(data))] = rng.choice(codes)
        outcomes = []
        for load in pickle.loads, core.load:
            try:
                outcomes.append(repr(load(bytes(data))))
            except Exception as error:
                outcomes.append(type(error))
        assert outcomes[0] == outcomes[1], data


def test_no_reference_is_leaked():
    word = "".join(["a", "word"])
    obj = [word, {word: (word, 2**40)}]
    unclosed = core.dump(obj)[:-2] + b"(."
    references, blocks = sys.getrefcount(word), sys.getallocatedblocks()
    for _ in range(2000):
        core.load(core.dump(obj))
        core.dump([*obj, range(1)])
        with contextlib.suppress(pickle.UnpicklingError):
            core.load(unclosed)
    assert sys.getrefcount(word) == references and sys.getallocatedblocks() - blocks < 500


def test_another_codec_is_used_if_one_is_set():
    CODEC.configure(lambda obj: repr(obj).encode(), lambda data: bytes(data).decode(), None)
    try:
        assert (core.dump([1]), core.load(b"[1]")) == (b"[1]", "[1]")
    finally:
        CODEC.configure(None, None, None)
