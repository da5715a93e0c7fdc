"""Where a traced job's time went, and who kept whom waiting. No I/O; times are nanoseconds."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter, OrderedDict
from collections.abc import Iterable, Sequence

from .._base.wording import name_ranks

#: How many calls of collectives are remembered, while their other ranks' records are awaited.
_REMEMBERED = 100_000
_RANKS_SHOWN, _DELAYS_SHOWN = 16, 8

#: A call: its rank, its site ("Allreduce at train.py:41"), its start and its end.
Visit = tuple[int, str, int, int]


class _Collective:
    __slots__ = ("arrivals", "size", "waits")

    def __init__(self, size: int) -> None:
        self.size = size
        #: When each rank began it, and the rank.
        self.arrivals: list[tuple[int, int]] = []
        self.waits: list[Visit] = []


class Summary:
    """Adds up a job's calls as they come, in bounded memory."""

    def __init__(self, size: int) -> None:
        #: For each rank: how long it lived with MPI, how much of that in calls, and how many.
        self.lived, self.waited, self.calls = [0] * size, [0] * size, [0] * size
        #: By the rank that was waited for, and the site where the others waited.
        self.delays: Counter[tuple[int, str]] = Counter()
        self._delayed: dict[tuple[int, str], set[int]] = {}
        self._collectives: OrderedDict[tuple[int, int], _Collective] = OrderedDict()
        self._remembered = 0

    def blame(self, culprit: int, rank: int, site: str, duration: int) -> None:
        """Count a wait of `rank` for `culprit`."""
        if culprit != rank and duration > 0:
            self.delays[culprit, site] += duration
            self._delayed.setdefault((culprit, site), set()).add(rank)

    def collective(self, key: tuple[int, int], size: int, visit: Visit, begins: bool) -> None:
        """Count a call that waited in a collective; a nonblocking one's Wait doesn't begin it."""
        collective = self._collectives.get(key)
        if collective is None:
            collective = self._collectives[key] = _Collective(size)
            self._remembered += size
        collective.waits.append(visit)
        if begins:
            collective.arrivals.append((visit[2], visit[0]))
        if len(collective.arrivals) == size:
            self._settle(collective)
        while self._remembered > _REMEMBERED:
            oldest = self._collectives.popitem(last=False)[1]
            self._remembered -= oldest.size
            self._settle(oldest)

    def _settle(self, collective: _Collective) -> None:
        """Blame each wait on the last rank that arrived during it, up to that arrival."""
        arrivals = collective.arrivals
        arrivals.sort()
        for rank, site, start, end in collective.waits:
            if later := bisect_right(arrivals, (end, collective.size)):
                arrived, culprit = arrivals[later - 1]
                self.blame(culprit, rank, site, arrived - start)
        collective.waits.clear()

    def tables(self) -> str:
        """Return the text to print, once the job is over."""
        for collective in self._collectives.values():
            self._settle(collective)
        ranks = sorted(range(len(self.lived)), key=lambda rank: self.waited[rank])
        half = _RANKS_SHOWN // 2
        shown = ranks if len(ranks) <= _RANKS_SHOWN else ranks[:half] + ranks[-half:]
        rows = [("rank", "computing", "waiting", "calls")]
        for rank in sorted(shown):
            waited = self.waited[rank]
            computed = max(self.lived[rank] - waited, 0)
            rows.append((str(rank), _seconds(computed), _seconds(waited), f"{self.calls[rank]:,}"))
        lines = list(_columns(rows))
        if len(shown) < len(ranks):
            lines.append(f"  (of {len(ranks)} ranks, those that waited least and most)")
        delays = self.delays.most_common(_DELAYS_SHOWN)
        # What is a hundredth of the longest delay, or rounds to nothing, is noise.
        delays = [each for each in delays if each[1] >= max(delays[0][1] / 100, 500_000)]
        if delays:
            lines.append("Who kept others waiting:")
        for (culprit, site), duration in delays:
            victims = name_ranks(self._delayed[culprit, site])
            lines.append(f"  {_seconds(duration):>11}   rank {culprit} kept {victims} in {site}")
        return "\n".join(lines)


def _seconds(nanoseconds: int) -> str:
    return f"{nanoseconds / 1e9:.3f} s"


def _columns(rows: Sequence[Sequence[str]]) -> Iterable[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ("  " + "   ".join(map(str.rjust, row, widths)) for row in rows)
