"""How the survivors of a dead rank go on: revoking, agreeing and shrinking."""

from __future__ import annotations

from operator import index

from .._base.constants import ERR_ARG, ERR_REVOKED
from .._base.errors import Fault, RankFailedError
from .._engine import sites
from .._engine.context import derive_id
from .._engine.failure import revocation
from .._engine.failure.agreement import Agreement, Decision
from .._engine.peers import Peer
from .communicator import AnyComm, Communicator


def revoke(state: Communicator, error: Fault | None = None) -> None:
    """Do `Revoke`. Calls then raise `error`, or else one that says who revoked, and where."""
    engine = state.engine
    if error is None:
        site = sites.here()
        report = f"{state.label} was revoked by {engine.peers.name(engine.me)} at {site}"
        error = Fault(report, [engine.me.card.rank], ERR_REVOKED)
    with engine.lock:
        revocation.revoke(engine, error, None, state)


def losses(state: Communicator) -> tuple[Peer, ...]:
    """Return the members that are known to have failed, in the order of their failures."""
    engine = state.engine
    engine.progress.advance()
    with engine.lock:
        state.note_losses(engine.exits.dead(state.members))
        return state.losses


def acknowledge(state: Communicator, count: int | None) -> int:
    """Do `Ack_failed`."""
    if count is not None and index(count) < 0:
        raise state.refuse(ERR_ARG, f"cannot acknowledge {count} failures")
    state.acknowledged |= set(losses(state)[:count])
    return len(state.acknowledged)


def unacknowledged(state: Communicator, decision: Decision) -> RankFailedError:
    """Return the error for an agreement among ranks that have not acknowledged a failure."""
    engine = state.engine
    peers = [state.members[at] for at in sorted(decision.unacknowledged)]
    with engine.lock:
        exits = {peer: engine.exits.known.get(peer) for peer in peers}
    causes = [
        f"{engine.peers.name_all([peer])} {news.text if news else 'has ended'}"
        for peer, news in exits.items()
    ]
    advice = "Every survivor gets this error until all have called Ack_failed; or use Shrink."
    report = "\n".join([f"Agree on {state.label}: {'; '.join(causes)}", advice])
    return RankFailedError(report, [peer.card.rank for peer in peers])


def start_agreement(state: Communicator, flag: int) -> Agreement:
    """Start to agree with the living ranks on a flag, and on who has failed."""
    engine = state.engine
    if engine.progress.broken is not None:
        raise engine.progress.broken()
    with engine.lock:
        return Agreement(engine.agreements, state, flag)


def shrunk(state: AnyComm, agreement: Agreement) -> AnyComm | None:
    """Return a communicator of the ranks that took part in an agreement, if there can be one."""
    absent = agreement.decision.absent
    living = [at for at in range(len(state.members)) if at not in absent]
    split = sum(at < state.split for at in living)
    if state.index in absent or (state.split and split in (0, len(living))):
        return None  # an intercommunicator needs two groups
    context_id = derive_id(state.id, "shrunk", agreement.number)
    return state.child(context_id, tuple(state.members[at] for at in living), split)
