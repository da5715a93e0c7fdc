"""The requests of `Iagree` and `Ishrink`."""

from __future__ import annotations

from array import array
from collections.abc import Callable
from typing import Any

from ..._comm.recovery import revoke, shrunk, start_agreement, unacknowledged
from ..._data.specs import single
from ..._engine.agreement import Agreement
from ..datatype.predefined import INT
from ..request.request import Pending, Request
from ..status import Status
from .base import CommBase, CommState

__all__ = ["agree", "revoke", "start_agree", "start_shrink"]


class _PendingAgreement(Pending):
    """An agreement, and what to do with its decision when the request completes."""

    def __init__(self, state: CommState, flag: int, act: Callable[[Agreement], None]) -> None:
        self._agreement = start_agreement(state, flag)
        self._act = act
        super().__init__(state, self._agreement)

    def result(self, status: Status | None) -> None:
        super().result(status)
        self._act(self._agreement)


def start_agree(state: CommState, flag: Any) -> Request:
    """Do `Iagree`."""
    region = single(flag if isinstance(flag, list | tuple) else [flag, INT], True)
    word = array("i")
    if region.nbytes != word.itemsize:
        raise ValueError(f"the flag must be a buffer of one C int, not of {region.nbytes} bytes")
    word.frombytes(region.pack())

    def act(agreement: Agreement) -> None:
        decision = agreement.decision
        # In an intercommunicator, each group gets the other's flags.
        word[0] = decision.flags[state.remote.start == state.split]
        region.unpack(word.tobytes())
        if decision.unacknowledged:
            raise state.raising(unacknowledged(state, decision))

    return Request._of(_PendingAgreement(state, word[0], act))


def agree(state: CommState, flag: int) -> int:
    """Do `Agree`."""
    word = array("i", [flag])
    start_agree(state, word).Wait()
    return word[0]


def start_shrink(state: CommState, comm: CommBase) -> Request:
    """Do `Ishrink`, whose result goes into the null handle `comm`."""

    def act(agreement: Agreement) -> None:
        comm._state = shrunk(state, agreement)

    return Request._of(_PendingAgreement(state, 0, act))
