"""NUVEC_MPI_TRANSPORT=auto: delegate only if every rank can.

Hosts may differ in what they have installed, and a job that is half on the star and half on
a real library would never start.
"""

from __future__ import annotations

import sys

from ..._base.errors import RankFailedError
from ..._base.settings import Settings
from ..._runtime.launchers.child import call_in_child
from ..._runtime.placement import Placement, discover
from .. import real_mpi4py
from . import library


def all_can_delegate() -> bool:
    """Return the decision, which is the same on every rank."""
    placement = discover()
    imported = sys.modules.get("mpi4py.MPI")
    able = library.objection(placement) is None
    if able and library.load().Is_initialized():
        return True  # the program has started the library itself, on every rank
    if placement.launcher in library.LAUNCHERS and placement.size > 1:
        able = _poll_in_child(placement, able)
    if not able and imported is None:
        real_mpi4py.forget()
    return able


def _poll_in_child(placement: Placement, able: bool) -> bool:
    """Return whether all ranks are able, asking over a star that lasts for one all-gather.

    A child process assembles it, because MPI_Init fails in a process that has used PMIx.
    """

    def poll() -> bool:
        with placement.assemble(Settings()) as channel:
            return all(channel.all_gather(bytes([able])))

    try:
        return call_in_child(poll)
    except ChildProcessError:
        report = f"the process that chose rank {placement.rank}'s transport died"
        raise RankFailedError(report, [placement.rank]) from None
