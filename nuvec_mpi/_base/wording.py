"""Phrases that several layers put in their reports."""

from __future__ import annotations

from collections.abc import Iterable

#: Of more runs of ranks than this, only the first few and the last are named.
_RUNS, _FIRST_RUNS = 12, 4


def name_ranks(ranks: Iterable[int]) -> str:
    """Return "rank 2" or "ranks 0-1, 3", or "ranks 0, 2, 4, 6, ..., 98 (50 in all)"."""
    runs: list[list[int]] = []
    for rank in sorted(set(ranks)):
        if runs and runs[-1][1] == rank - 1:
            runs[-1][1] = rank
        else:
            runs.append([rank, rank])
    single = len(runs) == 1 and runs[0][0] == runs[0][1]
    names = [str(low) if low == high else f"{low}-{high}" for low, high in runs]
    if len(runs) > _RUNS:
        total = sum(high - low + 1 for low, high in runs)
        names[_FIRST_RUNS:] = "...", f"{names[-1]} ({total} in all)"
    listed = ", ".join(names)
    return f"rank {listed}" if single else f"ranks {listed}"


def table(rows: Iterable[tuple[str, str]]) -> str:
    """Return indented lines of a label and a text, with the texts lined up."""
    rows = list(rows)
    width = max((len(label) for label, _ in rows), default=0)
    margin = "\n" + " " * (width + 5)
    return "\n".join(f"  {label:<{width}}   " + text.replace("\n", margin) for label, text in rows)
