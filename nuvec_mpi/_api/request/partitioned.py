"""The state of a request from `Psend_init` or `Precv_init`."""

from __future__ import annotations

from typing import Any

from ..._base.arguments import integer
from ..._base.constants import ERR_REQUEST, PROC_NULL
from ..._comm.partitioned import PartitionedReceive, PartitionedSend, Transfer
from ..comm.base import CommState
from ..messaging import destination, origin
from ..status import Status
from .request import Pending


class Partitioned(Pending):
    """A persistent request whose work a `Transfer` does."""

    def __init__(self, transfer: Transfer) -> None:
        super().__init__(transfer.context, None, transfer.start)
        self.transfer = transfer

    def describe(self, status: Status) -> None:
        if received := self.transfer.received():
            status._fill(*received)
        else:
            super().describe(status)

    def cancel(self) -> None:
        raise self.transfer.context.refuse(ERR_REQUEST, "a partitioned request cannot be cancelled")


def send_init(state: CommState, buf: Any, partitions: int, dest: int, tag: int) -> Partitioned:
    """Do `Psend_init`."""
    tag = integer(tag)
    return Partitioned(PartitionedSend(state, buf, partitions, destination(state, dest, tag), tag))


def receive_init(state: CommState, buf: Any, partitions: int, source: int, tag: int) -> Partitioned:
    """Do `Precv_init`."""
    tag, null = integer(tag), source == PROC_NULL
    peer = None if null else origin(state, source, tag)
    return Partitioned(PartitionedReceive(state, buf, partitions, peer, tag, null))
