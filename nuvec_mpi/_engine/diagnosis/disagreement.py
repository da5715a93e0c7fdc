"""Saying how ranks disagree on a collective, once each has told what it called."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from ..._base.errors import MismatchError
from ..._base.rows import Key, Row
from ..context_state import ContextState
from ..peers import Peer
from ..signature import Signature, kind_of
from ..sites import warn
from .report import Report
from .tables import tabulate

#: The sender and receiver of data that does not fit, and a sentence that says how.
Misfit = tuple[list[Peer], str]

TYPE_ADVICE = "If that is intended, send the data as MPI.BYTE, or set NUVEC_MPI_TYPE_CHECK=0."
_ELEMENT_TYPE = "the element type"


def warn_of_order() -> None:
    """Warn that an array was moved between C and Fortran order."""
    warn(
        "an array in C order was paired with one in Fortran order. MPI moves elements in memory "
        "order, so a[i, j] is not the same element in both; use np.ascontiguousarray"
    )


def odd_ones(called: Mapping[Key, Signature], type_check: bool) -> tuple[str, list[Key]]:
    """Return what the ranks disagree on, and those not in the majority: all, in a tie."""
    aspects = {
        "which collective to call": {peer: kind_of(made.call) for peer, made in called.items()},
        "the op": {peer: made.call & 0xFFFF for peer, made in called.items()},
        "the root": {peer: made.call for peer, made in called.items()},
        "the count": {peer: made.total for peer, made in called.items()},
        _ELEMENT_TYPE: {
            peer: made.element for peer, made in called.items() if made.element and type_check
        },
    }
    for subject, values in aspects.items():
        votes = Counter(values.values()).most_common(2)
        if len(votes) > 1:
            majority = votes[0][0] if votes[0][1] > votes[1][1] else None
            return subject, [peer for peer, value in values.items() if value != majority]
    return "", []


def advice_on(subject: str) -> str:
    """Return the last line of a report, given what ranks disagree on."""
    if subject is _ELEMENT_TYPE:
        return TYPE_ADVICE
    return "Every rank must make the same collectives in the same order, with matching arguments."


def explain(
    context: ContextState,
    reports: Mapping[Peer, Report],
    called: Mapping[Peer, Signature],
    subject: str,
    odd: list[Peer],
    misfit: Misfit | None = None,
) -> MismatchError:
    """Return the error that shows each side and its line."""
    peers = context.table.peers
    rows = {}
    for peer, report in reports.items():
        if peer in called:
            rows[peer] = Row.at(str(called[peer]), report.site)
        elif report.arrived:
            rows[peer] = report.where
        else:
            rows[peer] = report.where._replace(text=f"not in this call: {report.where.text}")
    name = called[peers.me].name if peers.me in called else "a collective"
    if subject:
        cause = f"ranks disagree on {subject}"
    elif misfit is not None:
        odd, cause = misfit
    else:
        odd, cause = list(called), "ranks disagree on who sends to whom"
    return MismatchError(
        f"{name} on {context.label}: {cause}\n{tabulate(peers, rows, odd)}\n{advice_on(subject)}",
        [peer.card.rank for peer in odd],
    )
