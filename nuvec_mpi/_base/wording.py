"""Phrases that several layers put in their reports."""

from __future__ import annotations

from collections.abc import Iterable


def name_ranks(ranks: Iterable[int]) -> str:
    """Return "rank 2" or "ranks 0-1, 3"."""
    runs: list[list[int]] = []
    for rank in sorted(set(ranks)):
        if runs and runs[-1][1] == rank - 1:
            runs[-1][1] = rank
        else:
            runs.append([rank, rank])
    single = len(runs) == 1 and runs[0][0] == runs[0][1]
    listed = ", ".join(str(low) if low == high else f"{low}-{high}" for low, high in runs)
    return f"rank {listed}" if single else f"ranks {listed}"


def table(rows: Iterable[tuple[str, str]]) -> str:
    """Return indented lines of a label and a text, with the texts lined up."""
    rows = list(rows)
    width = max((len(label) for label, _ in rows), default=0)
    return "\n".join(f"  {label:<{width}}   {text}" for label, text in rows)
