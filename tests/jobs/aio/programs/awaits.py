"""Two ranks await requests of every kind, and cancel them. This runs on both transports."""

import asyncio
import contextlib
import sys
import time

import numpy as np
from mpi4py import MPI

import nuvec_mpi

world = MPI.COMM_WORLD
rank, other = world.rank, 1 - world.rank


async def late(start):
    """Rank 1 starts its part when rank 0 has gone to sleep."""
    await asyncio.sleep(0.03 * rank)
    return await start()


async def raises(kind, awaitable):
    try:
        await awaitable
    except kind as error:
        return error
    raise AssertionError(f"no {kind.__name__}")


async def every_kind():
    got, _ = await late(lambda: asyncio.gather(world.irecv(source=other), world.isend(rank, other)))
    assert got == other
    mine, theirs, status = np.full(300_000, rank + 1.0), np.zeros(300_000), MPI.Status()
    receive = nuvec_mpi.wait_async(world.Irecv(theirs), status)
    await late(lambda: asyncio.gather(receive, world.Isend(mine, other, tag=7)))
    assert (theirs == other + 1).all() and (status.source, status.tag) == (other, 7)
    assert await late(lambda: world.Iallreduce(mine, theirs)) is None and (theirs == 3).all()
    copy, request = world.Idup()
    await request
    assert not request and await request is None
    copy.Free()

    both = [world.Recv_init(theirs[:1], other), world.Send_init(mine[:1], other)]
    for mine[0] in (5, 6):
        MPI.Prequest.Startall(both)
        await asyncio.gather(*both)
        assert theirs[0] == mine[0]
    parts = (world.Precv_init if rank == 0 else world.Psend_init)(mine[-4:], 2, other, 3)
    parts.Start()
    if rank == 1:
        await late(lambda: asyncio.sleep(0))
        parts.Pready_range(0, 1)
    await parts
    assert (mine[-4:] == 2).all()
    for each in (*both, parts):
        each.Free()

    window = MPI.Win.Create(np.array([10.0 + rank]), comm=world)
    window.Lock_all()
    await window.Rget(theirs[:1], other)
    window.Unlock_all()
    window.Free()
    file = MPI.File.Open(world, sys.argv[1], MPI.MODE_CREATE | MPI.MODE_RDWR)
    await late(lambda: file.Iwrite_at_all(8 * rank, theirs[:1]))
    await file.Iread_at(8 * rank, mine[:1])
    file.Close()
    assert mine[0] == 10 + other
    work = MPI.Grequest.Start()
    asyncio.get_running_loop().call_later(0.01, work.complete, "done")
    assert await work == "done"


async def cancelled_receives_take_nothing():
    request = world.irecv(source=other)
    await raises(asyncio.TimeoutError, asyncio.wait_for(request, 0.03))
    assert (await raises(MPI.Exception, request)).Get_error_class() == MPI.ERR_REQUEST
    await raises(asyncio.TimeoutError, asyncio.wait_for(world.Irecv(bytearray(99), other), 0))
    unstarted = asyncio.create_task(world.irecv(source=other))
    unstarted.cancel()
    await raises(asyncio.CancelledError, unstarted)
    persistent = world.Recv_init(bytearray(99), other)
    for _ in range(2):
        persistent.Start()
        await raises(asyncio.TimeoutError, asyncio.wait_for(persistent, 0.001))
    persistent.Free()
    await world.Ibarrier()
    assert world.sendrecv("kept", other) == "kept"


async def a_late_cancellation_comes_after_the_message():
    async def serve():
        while True:
            got.append(await world.irecv(source=rank))

    got = []
    server = asyncio.create_task(serve())
    await asyncio.sleep(0.01)
    world.ssend("last", rank)
    server.cancel()
    await raises(asyncio.CancelledError, server)
    assert got == ["last"]
    if sys.version_info >= (3, 11):
        world.send("in time", rank)
        async with asyncio.timeout(0):
            assert await world.irecv(source=rank) == "in time"
        await asyncio.sleep(0.001)


async def no_message_is_lost_to_timeouts():
    got = []
    for number in range(200):
        if rank == 1:
            time.sleep(number % 7 * 2e-4)
            world.send(number, 0)
        while rank == 0 and len(got) <= number:
            with contextlib.suppress(asyncio.TimeoutError):
                got.append(await asyncio.wait_for(world.irecv(source=1), number % 3 * 2e-4))
    assert rank == 1 or got == list(range(200))


async def sends_and_collectives_outlast_a_cancellation():
    if rank == 0:
        requests = [world.issend("sent", 1), world.Ibarrier()]
        for request in requests:
            await raises(asyncio.TimeoutError, asyncio.wait_for(request, 0.01))
        world.send(None, 1, tag=1)
        await asyncio.gather(*requests)
    else:
        world.recv(tag=1)
        assert (await asyncio.gather(world.irecv(), world.Ibarrier()))[0] == "sent"


async def a_timeout_cancels_a_receive():
    request = world.irecv(source=other, tag=4)
    with nuvec_mpi.timeout(0.05):
        error = await raises(nuvec_mpi.RankTimeoutError, request)
    assert "waiting in await at" in str(error) and "awaits.py:" in str(error), error
    await world.Ibarrier()
    assert (await raises(MPI.Exception, request)).Get_error_class() == MPI.ERR_REQUEST
    assert world.sendrecv("kept", other, 4) == "kept"


async def another_task_may_yet_send():
    async def send():
        await asyncio.sleep(0.6)
        for tag in tags:
            await world.isend(tag, other, tag)

    tags = range(200)
    got = await asyncio.gather(send(), *(world.irecv(source=other, tag=tag) for tag in tags))
    assert got[1:] == list(tags)


for check in (
    every_kind,
    cancelled_receives_take_nothing,
    a_late_cancellation_comes_after_the_message,
    no_message_is_lost_to_timeouts,
    sends_and_collectives_outlast_a_cancellation,
    a_timeout_cancels_a_receive,
    another_task_may_yet_send,
):
    asyncio.run(check())
    world.Barrier()
print("OK")
