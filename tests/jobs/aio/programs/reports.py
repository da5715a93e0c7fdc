"""Ranks await in vain, in the way that the argument names, and print the error."""

import asyncio
import contextlib
import os
import sys

import numpy as np
from mpi4py import MPI

import nuvec_mpi

world = MPI.COMM_WORLD
rank, other = world.rank, 1 - world.rank


async def fetch():
    await asyncio.gather(world.irecv(source=other))  # fetch


async def stall():
    await asyncio.wait_for(fetch(), 60)  # stall


async def timeout():
    if rank == 1:
        return await stall()
    await asyncio.sleep(0.1)
    try:
        with nuvec_mpi.timeout(0.2):
            await world.Ibarrier()  # timeout
    finally:
        world.send(None, 1)


async def stalled():
    await fetch()  # stalled


async def stalled_with_retries():
    """An error that meets a cancellation is lost, so rank 1 stalls on until rank 0 has had one."""
    ignored = [nuvec_mpi.RankTimeoutError] if rank == 1 else []
    while True:
        with contextlib.suppress(asyncio.TimeoutError, *ignored):
            await asyncio.wait_for(fetch(), 0.3)  # retries


async def death():
    if rank == 1:
        await asyncio.sleep(0.05)
        os._exit(3)
    await world.irecv(source=1)  # death


async def mismatch():
    await world.Ibcast(np.zeros(4), root=other)  # mismatch


async def deadlock():
    """A blocking call stops the loop, so here the proof holds."""
    pending = asyncio.create_task(world.irecv(source=other, tag=1))
    await asyncio.sleep(0.01)
    try:
        world.recv(source=other, tag=2)  # deadlock
    finally:
        pending.cancel()


async def main():
    try:
        await globals()[sys.argv[1]]()
    except MPI.Exception as error:
        if rank == 0:
            print(type(error).__name__, error)


asyncio.run(main())
