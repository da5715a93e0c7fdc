"""Time `Allgather` on torch.distributed's gloo. The arguments and the output are calls.py's."""

import json
import os
import sys

import numpy as np
import torch
import torch.distributed as dist
from cases import blocks, pattern
from timer import Timer


class GlooWorld:
    """Started by nuvec-mpirun, of which it takes only the rank and the size."""

    def __init__(self):
        self.rank, self.size = int(os.environ["NUVEC_MPI_RANK"]), int(os.environ["NUVEC_MPI_SIZE"])
        torch.set_num_threads(1)
        store = dist.FileStore(os.environ["BENCH_STORE"], self.size)
        dist.init_process_group("gloo", store=store, rank=self.rank, world_size=self.size)

    def Barrier(self):
        dist.barrier()

    def Allgather(self, mine, result):
        dist.all_gather_into_tensor(torch.from_numpy(result), torch.from_numpy(mine))


def main(vendor, budget, *cases):
    comm = GlooWorld()
    times = []
    for case in cases:
        nbytes = int(case.rpartition(":")[2])
        mine, result = pattern(comm.rank, nbytes), np.zeros(comm.size * nbytes // 8)
        timer = Timer(comm, float(budget))
        for _ in timer:
            comm.Allgather(mine, result)
        if not np.array_equal(result, blocks(range(comm.size), nbytes)):
            raise RuntimeError(f"{case} gave rank {comm.rank} of {vendor} a wrong result")
        times.append(timer.seconds)
    dist.destroy_process_group()
    if comm.rank == 0:
        print(json.dumps(times))


if __name__ == "__main__":
    main(*sys.argv[1:])
