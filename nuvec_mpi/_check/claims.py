"""The memory that pending operations own: nobody may change it, or share it with a writer."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any
from zlib import crc32

from .._base.rows import Row
from .._base.stacks import stack_at
from .._core.plan import Trail
from .._data.region import Region
from .._engine.context import Context
from . import findings
from .findings import Site
from .footprints import Index, of_region
from .watching import watch

_ALIASED = "A call's send and receive buffers share memory, which a real MPI refuses or garbles."

#: The claims that are held, for reading and for writing.
_HELD: tuple[Index[Claim], Index[Claim]] = Index(), Index()
_held: set[Claim] = set()


def any_held() -> bool:
    """Return whether any operation owns memory now."""
    return bool(_held)


class Claim:
    """One operation's use of one region, which is not empty."""

    def __init__(self, region: Region, writes: bool) -> None:
        self.region, self.writes = region, writes
        self.footprint = of_region(region)
        #: False if the operation's own writes may change it behind our back.
        self.is_sealed = True
        #: The checksum while it is held, in a new list whenever the operation has stored data.
        self._seal: list[int] = []
        #: The line that has changed it, or () if that is not known.
        self.changed: Trail | None = None

    def hold(self, site: Site, context: Context) -> None:
        """Begin to own the memory."""
        self.site, self._context, self._context_id, self.changed = site, context, context.id, None
        if self not in _held:
            _held.add(self)
            _HELD[self.writes].add(self.footprint, self)
        self._seal = [crc32(self.region.pack())] if self.is_sealed else []

    def release(self) -> None:
        """Stop owning it."""
        self._seal = []
        _held.discard(self)
        _HELD[self.writes].remove(self.footprint, self)

    def has_lapsed(self) -> bool:
        """Return whether a reset or a revocation has ended its operation."""
        return self._context.id != self._context_id or self._context.revoked is not None

    def look(self, line: Trail = ()) -> bool:
        """Note whether the program has changed the memory. Return whether it still might."""
        if (seal := self._seal) and crc32(self.region.pack()) != seal[0] and seal is self._seal:
            self.changed, self._seal = line, []
        return self in _held and self.changed is None

    def store(self, data: memoryview | bytes) -> None:
        """Write what the operation has received. Any thread may do that."""
        self.look()
        was_sealed, self._seal = bool(self._seal), []
        self.region.unpack(data)
        if was_sealed:
            seal = [crc32(self.region.pack())]
            self._seal = seal if self in _held else []


class Landing(Region):
    """Stands for the region of a claim, so that data arrives in a copy and then goes to `store`.

    That is how a change by the program is told from the operation's own.
    """

    __slots__ = ("_claim",)

    def __init__(self, claim: Claim) -> None:
        region = claim.region
        super().__init__(memoryview(b""), region.count, region.datatype, region.order)
        self.view, self._claim = None, claim

    def pack(self) -> memoryview:
        return self._claim.region.pack()

    def unpack(self, data: memoryview | bytes) -> None:
        self._claim.store(data)

    def holder(self) -> Any:
        return self._claim.region.holder()


def claims_on(regions: Iterable[Region | None], writes: bool) -> list[Claim]:
    """Return a claim for each region that has any bytes."""
    return [Claim(region, writes) for region in regions if region is not None and region.nbytes]


def check_apart(
    site: Site, sent: Sequence[Claim], received: Sequence[Claim], in_place: bool = False
) -> None:
    """Raise if the blocks of a receive buffer overlap. Warn if the send buffer overlaps them."""
    blocks: Index[Claim] = Index()
    for claim in received:
        if claim.footprint.repeats or any(blocks.overlapping(claim.footprint)):
            raise findings.error(
                f"{site.name}: blocks overlap in the receive buffer, so one overwrites another",
                findings.labelled({"the call": site.row}),
                "Check the counts, the displacements and the datatype.",
            )
        if sent or claim is not received[-1]:
            blocks.add(claim.footprint, claim)
    aliased = [
        claim for claim in sent if any(each.writes for each in blocks.overlapping(claim.footprint))
    ]
    for claim in aliased:
        claim.is_sealed = False
    if aliased and not in_place:
        findings.warn(_ALIASED, site)


def check_free(site: Site, claims: Iterable[Claim]) -> None:
    """Raise if a pending operation owns some of this memory, and one of the two writes it."""
    for claim in claims if _held else ():
        for index in _HELD if claim.writes else _HELD[1:]:
            for other in index.overlapping(claim.footprint):
                if not other.has_lapsed():
                    ours, theirs = ("writes" if each.writes else "reads" for each in (claim, other))
                    raise findings.error(
                        f"{site.name} {ours} memory that a pending {other.site.name} {theirs}",
                        findings.labelled({"this call": site.row, "pending": other.site.row}),
                        "Complete the earlier operation first, or give each a buffer of its own.",
                    )


def hold(site: Site, context: Context, claims: Sequence[Claim]) -> None:
    """Have an operation that is about to start own its memory, if that is free."""
    check_free(site, claims)
    for claim in claims:
        claim.hold(site, context)
    if claims:
        watch(site, lambda line: any([claim.look(line) for claim in claims]))


def release(claims: Iterable[Claim]) -> None:
    """Give memory back, whatever has happened to it."""
    for claim in claims:
        claim.release()


def settle(claims: Iterable[Claim]) -> None:
    """Give back the memory of an operation that is complete. Raise if it has been changed."""
    claims = [claim for claim in claims if claim in _held]
    for claim in claims:
        claim.look()
        claim.release()
    changed = [claim for claim in claims if claim.changed is not None and not claim.has_lapsed()]
    if changed:
        claim = max(changed, key=lambda each: bool(each.changed))
        rows = {
            "started": claim.site.row,
            "changed": Row.running(stack_at(claim.changed), "by the line")
            if claim.changed
            else "between these two calls",
            "completed": findings.site_here("by the call").row,
        }
        raise findings.error(
            f"the buffer of {claim.site.name} was changed before the operation was complete",
            findings.labelled(rows),
            "Complete the operation before you change its buffer, or give it a copy.",
        )
