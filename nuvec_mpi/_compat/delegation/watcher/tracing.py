"""`--trace`, on the leader: it fetches all ranks' records, and gives them to the collector."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from ...._trace.collector import Collector
from ...._trace.records import RECORD, SITE
from .local_rank import LocalRank
from .questions import SilenceError, Watcher

#: How many records all ranks together may send at once, and each one at least.
_BATCH, _LEAST = 40_000, 16
#: Seconds between two fetches, unless a rank has more.
_PAUSE = 0.05


class Tracing:
    """Raises OSError if it can't begin the file. `say` gets the summary."""

    def __init__(self, watcher: Watcher, say: Callable[[str], None]) -> None:
        self._watcher, self._say = watcher, say
        plan = watcher.plan
        hosts = {rank: host.name for host in plan.hosts for rank in host.ranks}
        where = " on {}" * (len(plan.hosts) > 1)
        names = [f"rank {rank}{where.format(hosts[rank])}" for rank in range(plan.size)]
        self._collector = Collector(plan.trace, names)
        self._is_open = True
        self._lock = threading.Lock()
        self._most = max(_BATCH // plan.size, _LEAST)
        #: Ranks give the time of day, which is all that hosts share.
        self._offset = time.monotonic_ns() - time.time_ns()
        #: Each rank's number in the world, by a context and its rank there.
        self._world: dict[tuple[int, int], int] = {}
        for rank in hosts:
            self._collector.open((rank, 0))

    def run(self) -> None:
        """Fetch records for as long as the watcher lives."""
        while True:
            with self._lock:
                has_more = self._is_open and self._fetch()
            if not has_more:
                time.sleep(_PAUSE)

    def close(self, is_complete: bool) -> None:
        """Finish the file. Unless the ranks have made their last calls, one fetch must do."""
        with self._lock:
            if self._is_open:
                while self._fetch() and is_complete:
                    pass
                self._is_open = False
                self._say(f"nuvec-mpi: {self._collector.close()[0]}")

    def _fetch(self) -> bool:
        """Return whether some rank may have more."""
        with suppress(SilenceError):
            taken = self._watcher.ask_ranks(LocalRank.take_trace, self._most)
            self._world |= {place: rank for rank, (_, places) in taken.items() for place in places}
            for rank, (data, _) in taken.items():
                self._collector.read((rank, 0), self._translated(data))
            return any(len(data) >= self._most * RECORD.size for data, _ in taken.values())
        return False

    def _translated(self, data: bytes) -> bytes:
        records = bytearray(data)
        for place, each in enumerate(RECORD.iter_unpack(data)):
            kind, thread, site, peer, now, size, context, *rest = each
            if kind != SITE:
                awaited, at = self._world.get((context, peer), -1), place * RECORD.size
                fields = kind, thread, site, awaited, now + self._offset, size, context, *rest
                RECORD.pack_into(records, at, *fields)
        return bytes(records)
