"""The warnings of a job, as one text. The launcher merges those of its ranks."""

from __future__ import annotations

from typing import Any

from .._base.rows import Row, tabulate
from .._base.wording import name_ranks


class Summary:
    """Under each warning, the ranks and the lines that it is about."""

    def __init__(self) -> None:
        self._rows: dict[str, set[tuple[int, Row]]] = {}

    def add(self, rank: int, warnings: list[Any]) -> None:
        """Take a rank's warnings, each with a `Row.plain`."""
        for text, row in warnings:
            self._rows.setdefault(text, set()).add((rank, Row.from_plain(row)))

    def __str__(self) -> str:
        count = len(self._rows)
        lines = [f"the checker has {count} warning{'s' * (count > 1)}:"]
        for text, entries in sorted(self._rows.items()):
            rows = {entry: entry[1] for entry in sorted(entries)}
            lines += [text, tabulate(rows, lambda group: name_ranks(rank for rank, _ in group))]
        return "\n".join(lines)
