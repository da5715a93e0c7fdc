"""torch.distributed's gloo, behind the few methods that calls.py uses."""

import atexit
import os

import torch
import torch.distributed as dist


class GlooWorld:
    """Started by nuvec-mpirun, of which it takes only the rank and the size."""

    def __init__(self):
        self.rank, self.size = int(os.environ["NUVEC_MPI_RANK"]), int(os.environ["NUVEC_MPI_SIZE"])
        torch.set_num_threads(1)
        store = dist.FileStore(os.environ["BENCH_STORE"], self.size)
        dist.init_process_group("gloo", store=store, rank=self.rank, world_size=self.size)
        atexit.register(dist.destroy_process_group)

    def Barrier(self):
        dist.barrier()

    def allgather(self, item):
        items = [None] * self.size
        dist.all_gather_object(items, item)
        return items

    def Allgather(self, mine, result):
        dist.all_gather_into_tensor(torch.from_numpy(result), torch.from_numpy(mine))

    def Allreduce(self, mine, result):
        result[:] = mine  # gloo reduces only in place
        dist.all_reduce(torch.from_numpy(result))

    def Send(self, data, dest):
        dist.send(torch.from_numpy(data), dest)

    def Recv(self, data, source):
        dist.recv(torch.from_numpy(data), source)
