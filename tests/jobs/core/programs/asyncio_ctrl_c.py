"""Ctrl-C must cancel asyncio's main task, as it does in a program without MPI."""

import asyncio
import importlib
import os
import signal
import sys


async def main():
    mpi = importlib.import_module("nuvec_mpi.MPI")
    comm = mpi.COMM_WORLD
    request = comm.irecv(source=comm.rank)
    comm.Barrier()
    asyncio.get_running_loop().call_later(0.01, os.kill, os.getpid(), signal.SIGINT)
    try:
        while not request.Test():
            await asyncio.sleep(0.001)
    except asyncio.CancelledError:
        comm.send("cancelled", comm.rank)
        return comm.allgather(request.wait())


if sys.argv[1] == "before":
    importlib.import_module("nuvec_mpi.MPI")
for _ in range(2):
    assert asyncio.run(main()) == ["cancelled"] * 2
try:
    signal.raise_signal(signal.SIGINT)
except KeyboardInterrupt:
    pass
else:
    raise AssertionError("Ctrl-C does nothing after asyncio has ended")
