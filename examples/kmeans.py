"""k-means over data that is sharded across the ranks, checked against one process's answer.

    nuvec-mpirun -n 4 python examples/kmeans.py

This is an ordinary mpi4py program. Under another launcher, run `python -m nuvec_mpi kmeans.py`.
"""

import sys

import numpy as np
from mpi4py import MPI

CLUSTERS, DIMENSIONS, MAX_STEPS = 5, 3, 100


def load_shard(index):
    """Return one rank's points. The shards differ in length."""
    means = np.random.default_rng(0).uniform(-10, 10, (CLUSTERS, DIMENSIONS))
    random = np.random.default_rng([1, index])
    count = 10_000 + 1_000 * index
    return means[random.integers(CLUSTERS, size=count)] + random.normal(size=(count, DIMENSIONS))


def kmeans(comm, points, centres):
    """Return the final centres, the cluster of each local point, and the number of steps."""
    totals = np.empty((comm.size, CLUSTERS, DIMENSIONS + 1))
    weighted = np.column_stack([points, np.ones(len(points))])
    for step in range(1, MAX_STEPS + 1):
        labels = np.linalg.norm(points[:, None] - centres, axis=2).argmin(axis=1)
        mine = np.array([weighted[labels == cluster].sum(axis=0) for cluster in range(CLUSTERS)])
        comm.Allgather(mine, totals)
        sums, counts = np.hsplit(totals.sum(axis=0), [DIMENSIONS])
        previous, centres = centres, np.where(counts, sums / np.maximum(counts, 1), centres)
        if np.array_equal(centres, previous):
            return centres, labels, step
    raise RuntimeError(f"k-means did not settle in {MAX_STEPS} steps")


def spread_out(points):
    """Return starting centres that lie far from each other."""
    centres = points[:1]
    while len(centres) < CLUSTERS:
        distances = np.linalg.norm(points[:, None] - centres, axis=2).min(axis=1)
        centres = np.vstack([centres, points[distances.argmax()]])
    return centres


def main():
    comm = MPI.COMM_WORLD
    points = load_shard(comm.rank)
    start = comm.bcast(spread_out(points) if comm.rank == 0 else None)
    centres, labels, steps = kmeans(comm, points, start)

    lengths = comm.allgather(len(points))
    all_labels = np.empty(sum(lengths), labels.dtype)
    comm.Allgatherv(labels, [all_labels, lengths])
    comm.Barrier()
    if comm.rank != 0:
        return

    for rank, length in enumerate(lengths):
        print(f"rank {rank} holds {length:,} points")
    print(f"k-means settled after {steps} steps:")
    for centre, members in zip(centres, np.bincount(all_labels), strict=True):
        print(f"  {members:6,} points around {np.round(centre, 2)}")
    everything = np.vstack([load_shard(index) for index in range(comm.size)])
    serial_centres, serial_labels, _ = kmeans(MPI.COMM_SELF, everything, start)
    if not (np.allclose(centres, serial_centres) and np.array_equal(all_labels, serial_labels)):
        sys.exit("FAILED: the result differs from the serial one")
    print(f"OK: the result of {comm.size} ranks matches the serial result")


if __name__ == "__main__":
    main()
