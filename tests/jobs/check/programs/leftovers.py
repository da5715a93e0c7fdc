"""On 3 ranks: each line that ends in a comment must be in the summary, under those words."""

import numpy as np

from nuvec_mpi import MPI

comm = MPI.COMM_WORLD
left, right = (comm.rank - 1) % 3, (comm.rank + 1) % 3
data = np.ones(4)

comm.Allreduce(data, data)  # share memory
comm.Sendrecv(data[:2], right, 0, data[1:3], left)  # share memory
comm.Bcast(data[::2])  # mpi4py refuses
comm.Isend(np.full(4, 5.0), right)  # dropped
comm.Recv(data, left)
assert data[0] == 5
comm.bsend(1, right)  # no attached buffer
comm.recv(source=left)
request = comm.irecv(source=left)  # 32 KiB
comm.send(bytes(40_000), right)
request.wait()
for _ in range(100):
    MPI.INT.Create_contiguous(2)  # in bulk
comm.Dup()
kept = comm.Ibarrier()  # never finished
for _ in range(50 if comm.rank == 2 else 0):
    comm.send("result", 0, 5)  # never received
comm.Barrier()
