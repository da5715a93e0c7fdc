"""On 3 ranks: correct uses of MPI that lie close to the checker's mistakes."""

import pickle
import sys
import time

import numpy as np

from nuvec_mpi import MPI

comm = MPI.COMM_WORLD
rank, left, right = comm.rank, (comm.rank - 1) % 3, (comm.rank + 1) % 3
column = MPI.DOUBLE.Create_vector(3, 1, 3).Create_resized(0, 8).Commit()

# Columns interleave, readers share, and the program writes between them.
grid, ones = np.zeros(9), np.ones(3)
requests = [comm.Irecv([grid[at:], 1, column], left, at) for at in (0, 2)]
requests += [comm.Isend(ones, right, at) for at in (0, 2)]
grid[1::3] = 2
MPI.Request.Waitall(requests)
assert grid.tolist() == [1, 2, 1] * 3
comm.Iallgather(np.full(3, rank + 0.0), [grid, 1, column]).Wait()
assert grid.tolist() == [0, 1, 2] * 3

# In place.
comm.Iallreduce(MPI.IN_PLACE, ones).Wait()
comm.Ireduce_scatter_block(MPI.IN_PLACE, ones).Wait()
comm.Isendrecv_replace(ones, right, 0, left).Wait()
assert ones[0] == 9

# A buffer is the program's between two starts, after Get_status, and through a copy's Wait.
data, box = np.zeros(4), np.zeros(4)
for both in (
    [comm.Send_init(data, right), comm.Recv_init(box, left)],
    [comm.Allreduce_init(data, box, MPI.MAX)],
):
    for step in range(3):
        data[:], box[:] = step, -1
        MPI.Prequest.Startall(both)
        while not MPI.Request.Get_status_all(both):
            pass
        data[:] = -1
        MPI.Request.Waitall(both)
        assert box[0] == step
    for request in both:
        request.Free()
copy = MPI.Request(comm.Ibarrier())
copy.Wait()

# A partition is the program's until it is ready, and once it has arrived.
both = [comm.Psend_init(data, 2, right), comm.Precv_init(box, 2, left)]
MPI.Prequest.Startall(both)
for at in range(2):
    data[2 * at :] = at + 5
    both[0].Pready(at)
while not both[1].Parrived(0):
    pass
comm.Allreduce(box[:2], np.zeros(2))
MPI.Request.Waitall(both)
assert box.tolist() == [5, 5, 6, 6]

# A receiver may be late, a request may be freed or cancelled, and Bsend may rely on its buffer.
if rank == 0:
    time.sleep(0.4)
    assert [comm.recv(source=at) for at in (1, 2)] == [1, 2]
else:
    comm.send(rank, 0)
MPI.Attach_buffer(bytearray(1000))
comm.bsend(rank, right)
comm.Isend(data, right, 1).Free()
comm.Barrier()
assert comm.recv(source=left, tag=0) == left
comm.Recv(box, left, 1)
request = comm.Irecv(box, left, 9)
request.Cancel()
request.Wait()

# A pickle may be received as bytes.
for raw in (bytearray(100), np.zeros(100, np.uint8)):
    request = comm.isend("text", right)
    comm.Recv(raw, left)
    request.wait()
    assert pickle.loads(raw) == "text"

file = MPI.File.Open(comm, sys.argv[1], MPI.MODE_CREATE | MPI.MODE_RDWR)
MPI.Request.Waitall([file.Iwrite_at(64 * rank + at, data) for at in (0, 32)])
file.Read_at_all_begin(64 * rank, box)
file.Read_at_all_end(box)
box += 1
file.Close()

for win in (MPI.Win.Allocate(80, 8, comm=comm), MPI.Win.Create(np.zeros(10), 8, comm=comm)):
    mine, got = np.full(3, rank + 0.0), np.zeros(9)
    win.Fence()
    win.Put(mine, 0, (rank, 1, column))
    win.Accumulate(mine[:1], 0, 9, MPI.REPLACE)
    win.Fence()
    win.Get(got, 0)
    win.Fence(MPI.MODE_NOSUCCEED)
    assert got.tolist() == [0, 1, 2] * 3
    # Exclusive locks order accesses, and so do a barrier and a message after a flush.
    win.Lock(0)
    win.Put(mine, 0)
    win.Unlock(0)
    comm.Barrier()
    win.Lock_all()
    for turn in range(3):
        if rank == turn:
            win.Put(mine, 0)
            win.Flush(0)
        comm.Barrier()
    if rank:
        comm.recv(source=left)
    win.Rget(got[:3], 0).Wait()
    win.Put(mine, 0)
    win.Flush_all()
    if right:
        comm.send(None, right)
    win.Fetch_and_op(mine[:1], got[:1], 0, 9)
    win.Flush(0)
    # A counter may be polled while the others add to it.
    comm.Barrier()
    win.Accumulate(mine[:1], 0, 9) if rank else win.Get(got[:1], 0, 9)
    win.Unlock_all()
    win.Free()

# A buffer can be resized as soon as its persistent request is freed, whichever rank was late.
for turn in range(30):
    data = bytearray(8)
    request = comm.Bcast_init(data, turn % 3)
    time.sleep(0.008 * (turn % 4 == rank))
    request.Start()
    request.Wait()
    request.Free()
    data.clear()

for _ in range(150):
    MPI.INT.Create_contiguous(2).free()

# A buffered message outlasts its sender's program.
if rank == 1:
    comm.bsend("done", 0)
if rank == 0:
    time.sleep(0.2)
    print(comm.recv(source=1))
