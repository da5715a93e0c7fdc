"""The collectives that a rank has made, read from its record while it may be making more."""

from __future__ import annotations

import zlib
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from ...._base.stacks import Stack
from ...._base.startup import NamedTuple
from ...._engine.signature import Signature, kind_of
from .. import record
from ..functions import COMMUNICATOR, FILE, KINDS, OBJECT_REDUCTIONS, REQUEST
from ..record import CHECKPOINTS, LEVELS, LOG
from . import sites
from .states import Progress, Sums

#: Where each part of a log's entry begins.
_SITE, _ELEMENT, _SEQ, _HASH = 9, 21, 37, 41
_SEQ_MASK = 15
#: Where the root is in a call; on an intercommunicator, 1 or 2 for its group.
_ROOT = 16
#: Into how many parts a range of calls is cut, in each round of a search.
PARTS = 128


class Made(NamedTuple):
    """A collective that a rank has made. `method` is mpi4py's, unless compiled code made it."""

    seq: int
    signature: Signature
    method: str
    stack: Stack
    #: On an intercommunicator: in which group it takes the root to be.
    side: str = ""

    @property
    def name(self) -> str:
        """What the program called."""
        return self.method or KINDS[kind_of(self.signature.call)]

    def __str__(self) -> str:
        if self.side:
            return f"{self.name}(root in {self.side} group)"
        call, total, element = self.signature
        if self.name.islower():  # the sizes are those of mpi4py's own steps
            total = element = 0
        return self.name + str(Signature(call - kind_of(call), total, element))


def points_below(seq: int) -> set[int]:
    """Return the checkpoints that a rank has if it is at `seq`, or not far ahead."""
    return {seq - seq % CHECKPOINTS**level for level in range(LEVELS)} - {0}


def cuts(start: int, stop: int) -> range:
    """Return where each part of a range begins."""
    return range(start, stop, -((start - stop) // PARTS))


class History:
    """Only communicators are compared. Libraries let ranks differ in what they do to a file."""

    def __init__(self, calls: record.Record) -> None:
        self._record = calls
        #: The log of one context, and the seq of its first entry.
        self._entries: Any = ()
        self._first = 0
        self._context = 0

    def slots(self, wanted: Collection[int] | None = None) -> list[tuple[int, int]]:
        """Return the id and the slot of each context, or of those that are wanted."""
        used = [(id_, slot) for slot, id_ in enumerate(self._record.ids[:]) if id_]
        return used if wanted is None else [each for each in used if each[0] in wanted]

    def label(self, id_: int) -> str:
        """Return what reports call a context."""
        for _, slot in self.slots([id_]):
            context = self._record.contexts[slot]
            if name := context.name.decode(errors="replace"):
                return str(name).removeprefix("MPI_")
            if context.kind == REQUEST:
                return self.label(context.parent)
            if context.kind != COMMUNICATOR:
                return "a file" if context.kind == FILE else "a window"
            method, _ = sites.recorded(self._record, context.site)
            if context.parent and (method in OBJECT_REDUCTIONS or method.islower()):
                return self.label(context.parent)  # it is mpi4py's private duplicate
            if context.remote_size:
                return f"an intercommunicator of {context.size} ranks"
            return f"a communicator of {context.size} ranks"
        return "a communicator"

    def progress(self) -> Iterator[tuple[int, Progress]]:
        """Yield how far it has got on each communicator."""
        calls = self._record
        is_finalized = calls.ending == record.FINALIZED
        for id_, slot in self.slots():
            context = calls.contexts[slot]
            closed = is_finalized or bool(context.freed)  # before the seq, which then stands
            seq, size, failed = context.seq, context.size, context.failed
            if size > 1 and context.kind == COMMUNICATOR and calls.ids[slot] == id_:
                seq = self._trusted(context, seq)
                yield id_, Progress(size, 1, seq, seq, closed and not failed)

    def _trusted(self, context: record.ContextRecord, seq: int) -> int:
        """A program may catch an error and call again. Only if it doesn't does that call count."""
        if failed := context.failed:
            return min(seq, int(failed - (self._record.ending != record.FAILING)))
        return seq

    def sums(self, points: Mapping[int, Collection[int]]) -> Iterator[Sums]:
        """Yield the sums that it has of some contexts, at some counts of their collectives."""
        for id_, slot in self.slots(points):
            context = self._record.contexts[slot]
            reached = self._trusted(context, context.seq)
            for point in points[id_]:
                level = max(n for n in range(LEVELS) if point % CHECKPOINTS**n == 0)
                step = CHECKPOINTS**level
                calls, elements, balance = context.checkpoints[level][point // step % CHECKPOINTS]
                is_kept = context.seq + 1 < point + step * CHECKPOINTS
                if point <= reached and is_kept and self._record.ids[slot] == id_:
                    yield Sums(id_, point, calls, elements, balance, 1)

    def capture(self, id_: int) -> tuple[int, int] | None:
        """Copy a context's log before it is overwritten. Return the range of seqs that it has."""
        calls, self._context, self._entries = self._record, id_, ()
        for _, slot in self.slots([id_]):
            context = calls.contexts[slot]
            while True:
                logged, seq = calls.logged, context.seq
                if calls.logged - logged < _SEQ_MASK // 4:
                    break
            ring = bytes(memoryview(calls.log).cast("B")[: 8 * min(logged, LOG)])
            oldest = min(max(calls.logged + 1 - LOG, context.first_logged), logged)
            import numpy as np  # here, to keep start-up short

            entries = np.frombuffer(ring, np.uint64)[np.arange(oldest, logged) % LOG]
            self._entries = entries = entries[entries % np.uint64(1 << _SITE) == slot]
            if len(entries):  # the last one's own bits correct a count that was a little off
                seq += ((int(entries[-1]) >> _SEQ) + 1 - seq + 8) % (_SEQ_MASK + 1) - 8
            self._first = seq - len(entries)
            return self._first, self._trusted(context, seq)
        return None

    def digests(self, start: int, stop: int, with_elements: bool) -> tuple[int, ...] | None:
        """Return a hash for each part of a range of the captured calls, if it has them all."""
        if not self._first <= start < stop <= self._first + len(self._entries):
            return None
        shift = self._entries.dtype.type(_ELEMENT if with_elements else _HASH)
        calls, parts = self._entries[start - self._first : stop - self._first], cuts(start, stop)
        return tuple(zlib.crc32(calls[at - start :][: parts.step] >> shift) for at in parts)

    def made_at(self, seq: int) -> Made | None:
        """Return one of the captured calls, if it is known."""
        if 0 <= seq - self._first < len(self._entries):
            entry = int(self._entries[seq - self._first]) & ~(_SEQ_MASK << _SEQ)
            for at in (self._signatures()["entry"] == entry).nonzero()[0]:
                return self._made(self._record.signatures[int(at)])._replace(seq=seq)
        return None

    def _signatures(self) -> Any:
        import numpy as np  # here, to keep start-up short

        return np.frombuffer(self._record.signatures, np.dtype(record.SignatureRecord))

    def first_seqs(self, id_: int, start: int, stop: int, most: int) -> tuple[int, ...]:
        """Return where, within a range, it has first used some signature at some site."""
        known = self._signatures()
        seqs = known["seq"][known["context"] == id_]
        return tuple(sorted(seqs[(start <= seqs) & (seqs < stop)].tolist())[:most])

    def first_uses(self, stop: int, most: int) -> tuple[Made, ...] | None:
        """Return the first call with each signature at each site, which outlasts the log."""
        if not self.slots([self._context]):
            return None
        known = [k for k in self._record.signatures if k.context == self._context and k.seq < stop]
        return tuple(map(self._made, sorted(known, key=lambda each: each.seq)[:most]))

    def _made(self, known: record.SignatureRecord) -> Made:
        element, site = known.entry >> _ELEMENT & 0xFFFF, (known.entry >> _SITE) % record.SITES
        signature = Signature(known.call, known.total, element)
        context, side = self._record.contexts[known.entry % record.CONTEXTS], ""
        if context.remote_size and (group := known.call >> _ROOT):
            side = "its own" if group == 1 + (context.remote_first == 0) else "the other"
        return Made(known.seq, signature, *sites.recorded(self._record, site), side)
