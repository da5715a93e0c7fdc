"""Algorithms on many ranks and hosts: their results, messages, rounds and memory."""

from math import log2

import numpy as np
import pytest
from core_collectives import NAMES, Job, count_messages, fold, values

from nuvec_mpi import MPI
from nuvec_mpi._collectives import builder
from nuvec_mpi._collectives.algorithms import exchanging
from nuvec_mpi._core import active

LARGE = 9000


@pytest.fixture
def core(load):
    """The core for which the planners build schedules."""
    return load("c" if active.core.HAS_RINGS else "python")


@pytest.mark.slow_after(2)
@pytest.mark.parametrize(("size", "per_host"), [(8, 8), (64, 8), (64, 64), (256, 256)])
def test_small_collectives_take_few_messages_and_rounds(core, size, per_host):
    hosts = size // per_host
    for name, counts in count_messages(core, size, per_host).items():
        assert 0 < counts.busiest <= min(2 * log2(size), size // 2), name
        assert 0 < counts.rounds <= log2(size) + 2, name
        assert counts.crossing <= hosts, name


@pytest.mark.parametrize("hosts", ["aaaaa", "abababa", "abcdef", "aabbbbbbcabdefaaaaag"])
@pytest.mark.parametrize("in_place", [False, True])
def test_results_have_the_bits_of_rank_order_wherever_the_ranks_are(core, closing, hosts, in_place):
    job = closing(Job(core, hosts))
    for name in NAMES:
        rooted = name in ("bcast", "gather", "scatter", "reduce")
        for root in (0, 3, len(hosts) - 1) if rooted else (0,):
            assert job.check(name, 3, root, in_place).crossing <= len(set(hosts))


@pytest.mark.parametrize(("hosts", "rounds"), [("aaa", 1), ("aaaa", 1), ("aabb", 2)])
def test_a_handful_in_shared_memory_needs_one_round(core, closing, hosts, rounds):
    job = closing(Job(core, hosts))
    for name in ("barrier", "allgather", "allreduce"):
        assert job.check(name, 3, in_place=True).rounds == rounds


def test_a_host_with_too_many_blocks_has_several_leaders(core, closing, monkeypatch):
    monkeypatch.setattr(exchanging, "MOST_BLOCKS", 27)
    assert closing(Job(core, "aaaaaaabb")).check("alltoall").crossing == 4


@pytest.mark.parametrize(
    ("items", "direct"), [(600, True), (LARGE, True), (1, False), (LARGE, False)]
)
def test_larger_blocks_and_the_hub_alone(core, closing, items, direct):
    job = closing(Job(core, "aabbab", direct=direct))
    for name in NAMES:
        job.check(name, items, 4, in_place=items == LARGE)
    assert direct or all(0 in pair for pair in job.network.frames())


@pytest.mark.parametrize(("size", "items"), [(3, 25_000), (3, 100_001)])
def test_a_reduce_in_shares(core, closing, size, items):
    job = closing(Job(core, "a" * size))
    for root in range(size):
        job.check("reduce", items, root, in_place=root != 1)


@pytest.mark.parametrize("direct", [True, False])
@pytest.mark.parametrize("items", [2, LARGE])
@pytest.mark.parametrize(("size", "split"), [(3, 1), (8, 2), (8, 7)])
def test_between_groups(core, closing, size, split, items, direct):
    job, data = closing(Job(core, "abababab"[:size], split, direct)), values(size, items)
    out = np.zeros_like(data)
    job.run("allreduce", [(data[at], out[at], MPI.SUM, 0) for at in range(size)])
    assert np.array_equal(out, [fold(data[owner.remote]) for owner in job.owners])
    for root in (0, split - 1, size - 1):
        group, others = job.owners[root].local, job.owners[root].remote
        roots = [MPI.PROC_NULL if at in group else root - group.start for at in range(size)]
        roots[root], out[:] = MPI.ROOT, 0
        job.run("reduce", [(data[at], out[at], MPI.SUM, roots[at]) for at in range(size)])
        assert np.array_equal(out[root], fold(data[others]))
        job.run("bcast", [(out[at], out[at], None, roots[at]) for at in range(size)])
        assert (out[others] == out[root]).all()


@pytest.mark.parametrize("direct", [True, False])
def test_a_large_reduction_needs_a_few_copies(core, closing, monkeypatch, direct):
    size, blocks, scratch_like = 9, [], builder.Builder.scratch_like

    def note(steps, likes):
        blocks.extend((steps.me, like) for like in likes if like[2])
        return scratch_like(steps, likes)

    def assert_few():
        assert all(sum(rank == me for me, _ in blocks) <= 3 for rank in range(size))
        blocks.clear()

    monkeypatch.setattr(builder.Builder, "scratch_like", note)
    job, data = closing(Job(core, "a" * size, direct=direct)), values(size, LARGE)
    for name in ("reduce", "allreduce", "scan"):
        job.check(name, LARGE, 2)
        assert_few()
    counts = [0, 0, LARGE, *[0] * (size - 3)]
    out = [np.zeros(count) for count in counts]
    job.run("reduce_scatter", [(data[at], out[at], MPI.SUM, counts) for at in range(size)])
    assert np.array_equal(out[2], fold(data))
    assert_few()
    across = closing(Job(core, "a" * size, 4, direct))
    across.run("allreduce", [(data[at], np.zeros(LARGE), MPI.SUM, 0) for at in range(size)])
    assert_few()
