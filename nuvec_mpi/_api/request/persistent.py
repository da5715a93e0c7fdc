"""Requests that are set up once and started many times."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..._base.constants import ERR_REQUEST
from ..._base.errors import MPIError
from ..handle import expect
from .request import Pending, Request

if TYPE_CHECKING:
    from typing_extensions import Self

    from ..._collectives.driver import Plan
    from .partitioned import Partitioned

__all__ = ["Prequest"]


class _PersistentCollective(Pending):
    def __init__(self, plan: Plan) -> None:
        self._own_context, starter = plan.persist()
        super().__init__(plan.context, None, starter)

    def release(self) -> None:
        self._own_context.free()


class Prequest(Request):
    """A persistent request."""

    __slots__ = ()

    def __new__(cls, request: Request | None = None) -> Self:
        self = super().__new__(cls, request)
        if self._state is not None and self._state.starter is None:
            raise TypeError("cannot make a Prequest from a request that is not persistent")
        return self

    @classmethod
    def _repeating(cls, plan: Plan) -> Self:
        return cls._of(_PersistentCollective(plan))

    def Start(self) -> None:
        """Start the operation."""
        state = self._live()
        if state.starter is None or state.operation is not None:
            raise MPIError(ERR_REQUEST, "this request is active: complete it before the next Start")
        if (broken := state.context.engine.broken) is not None:
            raise state.context.raising(broken())
        state.operation = state.starter()

    @classmethod
    def Startall(cls, requests: list[Prequest]) -> None:
        """Start several operations, in order."""
        for request in [expect(request, Request) for request in requests]:
            Prequest.Start(request)  # type: ignore[arg-type]

    def _partitioned(self) -> Partitioned:
        from .partitioned import Partitioned  # here, to keep start-up short

        state = self._live()
        if not isinstance(state, Partitioned):
            raise MPIError(ERR_REQUEST, "this request is not from Psend_init or Precv_init")
        return state

    def _ready(self, partitions: Sequence[int]) -> None:
        state = self._partitioned()
        state.transfer.ready(partitions, state.operation)

    def Pready(self, partition: int) -> None:
        """Say that a partition may be sent."""
        self._ready([partition])

    def Pready_range(self, partition_low: int, partition_high: int) -> None:
        """Say that a range of partitions, both ends included, may be sent."""
        self._ready(range(partition_low, partition_high + 1))

    def Pready_list(self, partitions: Sequence[int]) -> None:
        """Say that some partitions may be sent."""
        self._ready(partitions)

    def Parrived(self, partition: int) -> bool:
        """Return whether a partition has arrived."""
        state = self._partitioned()
        return state.transfer.arrived(partition, state.operation)
