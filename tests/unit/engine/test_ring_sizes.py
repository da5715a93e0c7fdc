"""The bounds on shared memory that the manual states."""

from nuvec_mpi._engine.rings import link_size, ring_size

MIB = 1 << 20


def links_of_one_rank(counts):
    """Return the size of each link, if the host has so many ranks when it is made."""
    sizes = []
    for ranks in counts:
        ring = ring_size(ranks, sum(sizes))
        sizes.append(link_size(ring) if ring else 0)
    return sizes


def test_a_job_whose_ranks_all_talk_to_each_other():
    for ranks in [*range(2, 121), 256, 1000]:
        sizes = links_of_one_rank([ranks] * (ranks - 1))
        assert sum(sizes) <= 16 * MIB
        if ranks <= 120:
            assert len(set(sizes)) == 1 and sizes[0] > 0
            assert ranks * sum(sizes) / 2 <= (140 if ranks <= 64 else 256) * MIB
        if ranks <= 12:
            assert sizes[0] > MIB


def test_ranks_that_come_one_by_one_share_the_same_budget():
    for counts in (range(2, 1000), [2] * 1000):
        sizes = links_of_one_rank(counts)
        assert sum(sizes) <= 16 * MIB
        assert all(sizes[:120]) and not sizes[-1]
