"""Intercommunicators between jobs that were started apart, and their end."""

from __future__ import annotations

import os
import socket
from collections.abc import Callable
from math import inf

from .._base.constants import (
    ERR_ARG,
    ERR_OTHER,
    ERR_PORT,
)
from .._base.errors import MPIError, RankFailedError
from .._base.settings import COLLECTIVE_TIMEOUT
from .._bootstrap import job_auth
from .._collectives.objects import share
from .._comm.communicator import AnyComm, Communicator
from .._engine.signature import DISCONNECT
from . import ports
from .meeting import Hints, Meeting
from .ports import LeaderLine


def accept(state: AnyComm, port_name: Callable[[], str], hints: Hints, root: int) -> AnyComm:
    """Do `Accept`. Only the root asks for the port's name."""
    meeting = Meeting(state, root, ERR_PORT, "a client")

    def find_line() -> LeaderLine:
        return ports.find_port(port_name()).accept(meeting.secrets(), meeting.pause)

    seconds = state.engine.timeout or inf  # a server may be idle for hours
    return meeting.hold(find_line, True, seconds, hints, retry=True)


def connect(state: AnyComm, port_name: Callable[[], str], hints: Hints, root: int) -> AnyComm:
    """Do `Connect`. Only the root asks for the port's name."""
    meeting = Meeting(state, root, ERR_PORT, "the owner of the port")

    def find_line() -> LeaderLine:
        return ports.call(port_name(), meeting.secrets(), meeting.pause)

    seconds = state.engine.timeout or COLLECTIVE_TIMEOUT
    return meeting.hold(find_line, False, seconds, hints)


def join(state: AnyComm, fd: int) -> AnyComm:
    """Do `Join`. The socket is left open, with nothing of ours in it."""
    try:
        blocking = os.get_blocking(fd)
        probe = socket.socket(fileno=fd)
        try:
            probe.getpeername()
        finally:
            probe.detach()
    except OSError as error:
        detail = f"descriptor {fd} is not a connected socket ({error.strerror})"
        raise state.refuse(ERR_ARG, detail) from None
    meeting = Meeting(state, 0, ERR_OTHER, "the process at the other end of the socket")

    def find_line() -> LeaderLine:
        sock = socket.socket(fileno=os.dup(fd))
        sock.setblocking(False)
        meeting.line = line = LeaderLine(sock, job_auth.JOINING, meeting.secrets(), "")
        line.authenticate(meeting.pause)
        return line

    try:
        return meeting.hold(find_line, None, state.engine.timeout or COLLECTIVE_TIMEOUT)
    finally:
        os.set_blocking(fd, blocking)  # the copy has shared this flag


def disconnect(state: Communicator) -> None:
    """Wait for every rank's `Disconnect` between jobs. One that ends well may leave it out."""
    try:
        with state.without_error_handler():
            share(state, DISCONNECT, None)
    except MPIError as error:
        with state.engine.lock:
            dead = state.engine.fates.dead(state.members)
        if dead or not isinstance(error, RankFailedError):
            raise state.raising(error) from None
