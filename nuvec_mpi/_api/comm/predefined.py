"""The predefined communicators, and the class that suits any other."""

from __future__ import annotations

from ..._base.constants import CART, DIST_GRAPH, GRAPH
from ..group import Group
from ..handle import predefine
from .base import CommState
from .comm import Comm
from .intercomm import Intercomm
from .intracomm import Intracomm
from .topology import Cartcomm, Distgraphcomm, Graphcomm

__all__ = ["COMM_NULL", "COMM_SELF", "COMM_WORLD", "Intercomm", "Intracomm"]

COMM_NULL = predefine(Comm(), "COMM_NULL")
# These get their states when MPI is initialized.
COMM_SELF = predefine(Intracomm(), "COMM_SELF")
COMM_WORLD = predefine(Intracomm(), "COMM_WORLD")
PARENT = Intercomm()

for _class in (Comm, Intracomm, Intercomm):
    _class._plain = (_class,)
Group._world = COMM_WORLD.Get_group


def class_for(state: CommState | None) -> type[Comm]:
    """Return the most specific class for a communicator."""
    if state is None:
        return Comm
    if state.topology is not None:
        return {CART: Cartcomm, GRAPH: Graphcomm, DIST_GRAPH: Distgraphcomm}[state.topology.kind]
    return Intercomm if state.split else Intracomm
