"""One rank of a soak job: random traffic until a fault, and then a line on whom it blames."""

import os
import random
import sys
import time


def traffic(seed):
    from nuvec_mpi import MPI

    comm, rng = MPI.COMM_WORLD, random.Random(seed)
    rank, size = comm.rank, comm.size
    half, right, left = comm.Split(rank % 2), (rank + 1) % size, (rank - 1) % size
    os.write(1, b"ready\n")
    while True:
        turn, root = rng.randrange(256), rng.randrange(size)
        nbytes = rng.choice([1, 3000, 70_000, 1 << 20])
        parts = [bytes([(turn + each) % 256]) * nbytes for each in range(size)]
        one, all_ = bytearray(parts[rank]), bytearray(size * nbytes)
        match rng.randrange(9):
            case 0:
                comm.Barrier()
            case 1:
                assert comm.allgather(parts[rank]) == parts
            case 2:
                comm.Allgather(one, all_)
                assert all_ == b"".join(parts)
            case 3:
                comm.Bcast(one, root)
                assert one == parts[root]
            case 4:
                assert comm.gather(parts[rank], root) == (parts if rank == root else None)
            case 5:
                comm.Ialltoall(parts[rank] * size, all_).Wait()
                assert all_ == b"".join(parts)
            case 6:
                assert comm.sendrecv(parts[rank], right, source=left) == parts[left]
            case 7:
                assert half.allgather(parts[rank]) == parts[rank % 2 :: 2]
            case 8:
                time.sleep(0.002 * (rank == root))


if __name__ == "__main__":
    try:
        traffic(int(sys.argv[1]))
    except Exception as error:
        blamed = ",".join(map(str, getattr(error, "ranks", ())))
        os.write(1, f"caught {type(error).__name__} {blamed}\n".encode())
        raise
