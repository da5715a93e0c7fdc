"""Counts the handles that each line makes and that are never freed."""

from __future__ import annotations

from collections import Counter
from typing import Any

from .._api.handle import Handle
from .findings import Site, site_here, warnings

#: A line that leaves this many handles unfreed gets a warning.
_BULK = 100
_LEAKED = "Handles were made in bulk and never freed. A real MPI runs out of them, or of memory."

#: The starts of the names of the methods that make a handle, and the methods that free one.
MAKERS = (
    *("Accept", "Allocate", "Clone", "Connect", "Create", "Difference", "Dup", "Excl", "Get_group"),
    *("Get_info", "Get_remote_group", "Idup", "Incl", "Intersection", "Merge", "Open", "Range_"),
    *("Shrink", "Spawn", "Split", "Sub", "Union"),
)
FREERS = ("Free", "Close", "Disconnect")

#: By the id of its state. An id that is used again stands for a handle that is gone, unfreed.
_sites: dict[int, Site] = {}
_unfreed: Counter[Site] = Counter()


def note_made(result: object, name: str) -> None:
    """Count what a call has returned, if that is a new handle."""
    made: Any = result[0] if type(result) is tuple and result else result
    is_own = isinstance(made, Handle) and made._state is not None and not made._is_predefined()
    if is_own and not name.startswith("Create_f90"):  # such a type must not be freed
        site = _sites[id(made._state)] = site_here(name)
        _unfreed[site] += 1


def note_freed(state_id: int) -> None:
    """Count a handle as freed."""
    if (site := _sites.pop(state_id, None)) is not None:
        _unfreed[site] -= 1
        if not _unfreed[site]:
            del _unfreed[site]


def warn_of_leaks() -> None:
    """At exit, add the lines that have leaked many handles to the summary."""
    by_line: Counter[str] = Counter()
    for site, count in _unfreed.items():
        by_line[site.row.text] += count
    for site, count in _unfreed.items():
        if by_line[site.row.text] >= _BULK:
            warnings[_LEAKED, site] += count
    _unfreed.clear()
