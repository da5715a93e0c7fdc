"""Our own additions to the communicator: making one with no launcher, and resetting one."""

from __future__ import annotations

from .._base.deadline import checked_seconds
from .._base.settings import Settings
from .._bootstrap.handshake import checked_secret
from .._bootstrap.side_channel.channel import SideChannel
from .._collectives.internal import share
from .._engine.context import derive_id
from .._engine.signature import RESET
from .._runtime import assembly, keys
from .._runtime.init import adopt
from .._runtime.placement import join_star
from .comm.base import CommState
from .comm.comm import Comm
from .comm.intracomm import Intracomm
from .handle import expect


def connect(
    rank: int | None = None,
    size: int | None = None,
    address: str | None = None,
    *,
    timeout: float | None = None,
    key: bytes | str | None = None,
    side_channel: SideChannel | None = None,
) -> Intracomm:
    """Return a communicator of the ranks that meet at rank 0's address, or on a side channel.

    It needs no launcher and is independent of COMM_WORLD; each rank may be a thread.
    `timeout` bounds the meeting and every later wait. `key` is the ranks' shared secret;
    the default is the side channel's, else NUVEC_MPI_KEY, else this user's key file.
    Freeing the communicator, and all that were made from it, closes the connections.
    """
    settings = Settings()
    if timeout is not None:
        settings.timeout = settings.connect_timeout = checked_seconds(timeout)
    secret = None if key is None else checked_secret(key)
    if side_channel is None:
        if rank is None or size is None or address is None:
            raise TypeError("connect needs a rank, a size and an address, or a side_channel")
        secret = secret or (keys.fresh() if size == 1 else keys.secret())
        with join_star(rank, size, address, settings.connect_timeout, secret) as channel:
            engine = assembly.assemble(channel, settings, secret, take_sockets=True)
    else:
        channel = expect(side_channel, SideChannel)
        if (
            address is not None
            or rank not in (None, channel.rank)
            or size not in (None, channel.size)
        ):
            raise TypeError("a side_channel has its own rank, size and address; give none of them")
        secret = secret or channel._key or keys.secret()
        engine = assembly.assemble(channel, settings, secret, take_sockets=False)
    adopt(engine)
    state = CommState(engine, derive_id("connect", engine.peers.rank0.id), engine.peers.world)
    state.name = "the connected communicator"
    return Intracomm._of(state)


def reset(comm: Comm) -> None:
    """Make a communicator usable again after a timeout or a deadlock. All its ranks call this.

    Its unreceived messages are dropped, and its pending requests never complete.
    """
    if not isinstance(comm, Comm):
        kind = f"{type(comm).__module__}.{type(comm).__name__}"
        raise TypeError(f"reset is for nuvec-mpi's own communicators, not for a {kind}")
    state = comm._live()
    meeting = state.child(derive_id(state.id, "reset"), state.members, state.split)
    meeting.name = state.name
    # Before the meeting, since a rank that leaves it first may use the new id at once.
    state.renew(derive_id(state.id, "renewed"))
    try:
        share(meeting, RESET, None)
    finally:
        meeting.free()
