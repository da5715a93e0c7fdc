"""`--trace`, on a rank's host: its records, made into those that the star's collector reads."""

from __future__ import annotations

import os
from contextlib import suppress

from ...._base.stacks import Frame
from ...._trace.records import RECORD, site_records, site_text
from ..functions import FUNCTIONS
from ..record import SITES, Record
from . import sites

_UNKNOWN = (Frame("compiled code", 0, ""),)


class TracePipe:
    """A rank's site is one of its record's, plus SITES times one more than a function's number.

    The rank whom a call has waited for is given by its place in the call's context.
    """

    def __init__(self, calls: Record, descriptor: int) -> None:
        self._record, self._descriptor = calls, descriptor
        os.set_blocking(descriptor, False)
        self._described: set[int] = set()
        self._contexts: set[int] = set()

    def take(self, most: int) -> tuple[bytes, tuple[tuple[int, int], ...]]:
        """Return up to so many records, and the rank's place in each context that is new."""
        data = b""
        with suppress(BlockingIOError):
            data = os.read(self._descriptor, most * RECORD.size)
        new = {each[2] for each in RECORD.iter_unpack(data)} - self._described
        self._described |= new
        slots = [(id_, at) for at, id_ in enumerate(self._record.ids[:]) if id_]
        places = [(id_, self._record.contexts[at].rank) for id_, at in slots]
        before, self._contexts = self._contexts, {id_ for id_, _ in places}
        texts = b"".join(piece for site in new for piece in self._describe(site))
        return texts + data, tuple(each for each in places if each[0] not in before)

    def _describe(self, site: int) -> list[bytes]:
        method, stack = sites.recorded(self._record, site % SITES)
        name = f"MPI_{FUNCTIONS[site // SITES - 1].plain_name}" if site >= SITES else method
        return site_records(site, site_text(name or "a_call", stack or _UNKNOWN))
