"""NUVEC_MPI_TRANSPORT=auto: delegate only if every rank can.

Hosts may differ in what they have installed, and a job that is half on the star and half on
a real library would never start.
"""

from __future__ import annotations

import os
import pickle
import sys
import warnings

from ..._base.errors import RankFailedError
from ..._base.settings import Settings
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
    if (
        placement.launcher in library.LAUNCHERS
        and placement.size > 1
        and not placement.has_used_pmix
    ):
        able = _poll_in_child(placement, able)
    if not able and imported is None:
        real_mpi4py.forget()
    return able


def _poll_in_child(placement: Placement, able: bool) -> bool:
    """Return whether all ranks are able, asking over a star that lasts for one all-gather.

    A child process assembles it, because MPI_Init fails in a process that has used PMIx.
    """
    reader, writer = os.pipe()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # it needs no other thread's locks
        child = os.fork()
    if child == 0:
        try:
            os.write(writer, pickle.dumps(_poll(placement, able)))
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, "rb") as pipe:
        answer = pipe.read()  # the child's deadline bounds this wait
    os.waitpid(child, 0)
    if not answer:
        report = f"the process that chose rank {placement.rank}'s transport died"
        raise RankFailedError(report, [placement.rank])
    outcome: bool | Exception = pickle.loads(answer)
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _poll(placement: Placement, able: bool) -> bool | Exception:
    try:
        with placement.assemble(Settings()) as channel:
            return all(channel.all_gather(bytes([able])))
    except Exception as error:
        return error
