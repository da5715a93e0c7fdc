"""The state of a request from `Psend_init` or `Precv_init`."""

from __future__ import annotations

from typing import Any

from ..._base.constants import ERR_REQUEST
from ..._comm.partitioned import PartitionedReceive, PartitionedSend, PartitionedTransfer
from ..comm.base import CommState
from ..status import Status
from .pending import Pending


class Partitioned(Pending):
    """A persistent request whose work a `PartitionedTransfer` does."""

    def __init__(self, transfer: PartitionedTransfer) -> None:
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
    return Partitioned(
        PartitionedSend(state, buf, partitions, *state.check_address(dest, tag, False))
    )


def receive_init(state: CommState, buf: Any, partitions: int, source: int, tag: int) -> Partitioned:
    """Do `Precv_init`."""
    address = state.check_address(source, tag, True)
    return Partitioned(PartitionedReceive(state, buf, partitions, *address))
