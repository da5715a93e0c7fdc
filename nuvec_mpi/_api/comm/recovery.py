"""The calls by which the survivors of a dead rank go on."""

from __future__ import annotations

import sys
from array import array
from collections.abc import Callable
from operator import index
from typing import Any

from ..._base.constants import ERR_ARG, ERR_REVOKED
from ..._base.errors import Fault, RankFailedError
from ..._data.specs import single
from ..._engine import revocation, sites
from ..._engine.agreement import Agreement, Decision
from ..._engine.context import derive_id
from ..._engine.report import name_peers
from ..._protocol.peer import Peer
from ..datatype.predefined import INT
from ..group import Group
from ..request.request import Pending, Request
from ..status import Status
from .base import CommState
from .comm import Comm


def revoke(state: CommState, error: Fault | None = None) -> None:
    """Do `Revoke`. Calls then raise `error`, or else one that says who revoked, and where."""
    engine = state.engine
    if error is None:
        site = sites.place(sites.caller(sys._getframe())[1])
        report = f"{state.label} was revoked by {engine.name_of(engine.me)} at {site}"
        error = Fault(report, [engine.me.card.rank], ERR_REVOKED)
    with engine.lock:
        revocation.revoke(error, None, state)


def _losses(state: CommState) -> tuple[Peer, ...]:
    engine = state.engine
    engine.sweep()
    with engine.lock:
        state.note_losses(engine.fates.dead(state.members))
        return state.losses


def failed(state: CommState) -> Group:
    """Do `Get_failed`."""
    return Group._make(_losses(state), state.engine.me)


def acknowledge(state: CommState, count: int | None) -> int:
    """Do `Ack_failed`."""
    if count is not None and index(count) < 0:
        raise state.refuse(ERR_ARG, f"cannot acknowledge {count} failures")
    state.acknowledged |= set(_losses(state)[:count])
    return len(state.acknowledged)


class _PendingAgreement(Pending):
    """An agreement, and what to do with its decision when the request completes."""

    def __init__(self, state: CommState, flag: int, act: Callable[[Agreement], None]) -> None:
        engine = state.engine
        if engine.broken is not None:
            raise engine.broken()
        with engine.lock:
            self._agreement = Agreement(state, flag)
        self._act = act
        super().__init__(state, self._agreement)

    def result(self, status: Status | None) -> None:
        super().result(status)
        self._act(self._agreement)


def _unacknowledged(state: CommState, decision: Decision) -> RankFailedError:
    engine = state.engine
    peers = [state.members[at] for at in sorted(decision.unacknowledged)]
    with engine.lock:
        fates = {peer: engine.fates.known.get(peer) for peer in peers}
    causes = [
        f"{name_peers(engine, [peer])} {fate.headline if fate else 'has ended'}"
        for peer, fate in fates.items()
    ]
    advice = "Every survivor gets this error until all have called Ack_failed; or use Shrink."
    report = "\n".join([f"Agree on {state.label}: {'; '.join(causes)}", advice])
    return RankFailedError(report, [peer.card.rank for peer in peers])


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
            raise state.raising(_unacknowledged(state, decision))

    return Request._of(_PendingAgreement(state, word[0], act))


def agree(state: CommState, flag: int) -> int:
    """Do `Agree`."""
    word = array("i", [flag])
    start_agree(state, word).Wait()
    return word[0]


def start_shrink(state: CommState, comm: Comm) -> Request:
    """Do `Ishrink`, whose result goes into the null handle `comm`."""

    def act(agreement: Agreement) -> None:
        absent = agreement.decision.absent
        living = [at for at in range(len(state.members)) if at not in absent]
        split = sum(at < state.split for at in living)
        if state.index in absent or (state.split and split in (0, len(living))):
            return  # an intercommunicator needs two groups
        context_id = derive_id(state.id, "shrunk", agreement.number)
        comm._state = state.child(context_id, tuple(state.members[at] for at in living), split)

    return Request._of(_PendingAgreement(state, 0, act))
