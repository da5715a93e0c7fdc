"""Rank 1 sends three times its credit, on communicators that rank 0 frees without receiving.

Rank 0 stays out of MPI while the messages are sent, so the credit can't grow: it has to come back.
"""

import os

from rank_tools import comm, rank, reach, until

early = os.environ["FREED"] == "before they arrive"
for turn in range(5):
    twin = comm.Dup()
    if rank == 0 and early:
        twin.Free()
    comm.Barrier()
    if rank == 1:
        until(f"away {turn}")
        for _ in range(350):
            twin.Send(bytes(60_000), 0)
        comm.send("that was all", 0)
        reach(f"sent {turn}")
    else:
        reach(f"away {turn}")
        until(f"sent {turn}")
        comm.recv(source=1)
    if twin:
        twin.Free()
    assert not comm.iprobe()
