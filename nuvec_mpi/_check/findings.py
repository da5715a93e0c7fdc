"""What the checker has found on this rank, and the lines that it is about."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cached_property

from .._base.errors import CheckError
from .._base.rows import Row, tabulate
from .._base.stacks import stack_at, steps_of
from .._core.plan import Trail
from .._runtime.world import PROCESS

#: How many sites are remembered. A recursive program can have any number.
_SITES = 4096


class Site:
    """An MPI call and the stack that has led to it. `site_here` makes one for each."""

    def __init__(self, name: str, steps: Trail) -> None:
        self.name = name
        self.steps = steps
        #: How often the lines after it have been watched for a change to its buffers.
        self.watched = 0
        #: Whether a send from here has stopped waiting for its receive.
        self.buffers = False

    @cached_property
    def row(self) -> Row:
        """How a report shows it."""
        return Row.at(self.name, stack_at(self.steps))


_sites: dict[tuple[object, ...], Site] = {}
#: How often each warning has been given for each site.
warnings: Counter[tuple[str, Site]] = Counter()
#: The first error, which fails the job even if the program catches it.
errors: list[CheckError] = []


def site_here(name: str) -> Site:
    """Return the site of the call that this thread is in."""
    steps = steps_of(sys._getframe())
    key = name, *[(id(code), offset) for code, offset in steps]  # a code's hash is slow
    if (site := _sites.get(key)) is None:
        if len(_sites) >= _SITES:
            _sites.clear()
        site = _sites[key] = Site(name, steps)
    return site


def warn(text: str, site: Site) -> None:
    """Add to the summary at exit."""
    warnings[text, site] += 1


def labelled(rows: Mapping[str, Row | str]) -> str:
    """Return the table of a report, given each row's label."""
    return tabulate(rows, " and ".join)


def error(headline: str, table: str, advice: str, ranks: Iterable[int] = ()) -> CheckError:
    """Return an error to raise. Unless others are given, this rank is at fault."""
    own = PROCESS.placement.rank
    if PROCESS.supervisor is None:  # our launcher names the rank, and merges equal reports
        headline = f"on rank {own}, {headline}"
    found = CheckError(f"{headline}\n{table}\n{advice}", list(ranks) or [own])
    if not errors:
        errors.append(CheckError(str(found), found.ranks))  # with no traceback to keep alive
    return found
