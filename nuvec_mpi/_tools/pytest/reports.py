"""From each rank's report of a test to the one report that pytest shows."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pytest

from ..._base.startup import NamedTuple
from ..._base.wording import name_ranks, table
from ..sync.blame import Blame
from ..sync.sync_points import Trouble

Report = pytest.TestReport | pytest.CollectReport


class RankReport(NamedTuple):
    """What one rank says of one phase."""

    report: Any
    blame: int
    #: It counts as failed only because it passed under `xfail(strict=True)`.
    passed_unexpectedly: bool


def trouble_in(report: Report) -> Trouble:
    """Return how a rank left a phase early, if it did."""
    if report.passed:
        return Trouble.NONE
    return Trouble.FAILED if report.failed or hasattr(report, "wasxfail") else Trouble.SKIPPED


def _is_xfail(report: Report) -> bool:
    return report.skipped and hasattr(report, "wasxfail")


def _summary(report: Report) -> str:
    """Return the line that pytest's short summary would show."""
    crash = getattr(report.longrepr, "reprcrash", None)
    lines = report.longreprtext.strip().splitlines() or [""]
    return str(crash.message).partition("\n")[0] if crash else lines[-1]


def merge(by_rank: Mapping[int, RankReport], dead: Mapping[int, str], size: int) -> Any:
    """Return the report for all ranks. `by_rank` is in the order of arrival."""
    reports = {rank: each.report for rank, each in by_rank.items()}
    xfailed = {rank: report for rank, report in reports.items() if _is_xfail(report)}
    failed = [
        rank
        for rank, report in reports.items()
        if report.failed and not (xfailed and by_rank[rank].passed_unexpectedly)
    ]
    failed.sort(key=lambda rank: by_rank[rank].blame)
    skipped = [rank for rank, report in reports.items() if report.skipped and rank not in xfailed]
    passed = sorted(rank for rank, report in reports.items() if report.passed)
    has_cause = bool(failed) and by_rank[failed[0]].blame != Blame.BYSTANDER
    if dead and not (failed and by_rank[failed[0]].blame == Blame.OWN):
        merged = _death(reports[min(reports)], dead)
    elif has_cause or (failed and not (xfailed or skipped)):
        merged = _failure(by_rank, failed, dead)
    elif xfailed:
        merged = xfailed[min(xfailed, key=lambda rank: by_rank[rank].blame)]
    elif passed and not failed:
        merged = reports[passed[0]]
    else:
        merged = reports[skipped[0]]
        if len(skipped) < size and isinstance(merged.longrepr, tuple):
            path, line, reason = merged.longrepr
            merged.longrepr = path, line, f"{reason} (on {name_ranks(skipped)})"
    merged.sections = [
        (f"{title} (rank {rank})", text)
        for rank in sorted(reports)
        for title, text in reports[rank].sections
    ]
    if isinstance(merged, pytest.TestReport):
        merged.duration = max(report.duration for report in reports.values())
    return merged


def _death(report: Report, dead: Mapping[int, str]) -> Report:
    report.outcome = "failed"
    report.longrepr = "\n".join(f"rank {rank} {exit_text}" for rank, exit_text in dead.items())
    vars(report).pop("wasxfail", None)
    return report


def _failure(
    by_rank: Mapping[int, RankReport], failed: list[int], dead: Mapping[int, str]
) -> Report:
    """Return the first cause's report, with a line on each rank that failed in its own right."""
    first, blame, _ = by_rank[failed[0]]
    causes = [rank for rank in failed if by_rank[rank].blame == blame]
    if blame == Blame.OWN:
        first = by_rank[min(causes)].report  # they are independent, so the order is chance
    by_summary: dict[str, list[int]] = {}
    by_place: dict[str, list[int]] = {}
    for rank in sorted(causes):
        report = by_rank[rank].report
        crash = getattr(report.longrepr, "reprcrash", None)
        by_summary.setdefault(_summary(report if blame == Blame.OWN else first), []).append(rank)
        by_place.setdefault(f"{crash.path}:{crash.lineno}" if crash else "", []).append(rank)
    rows = [(name_ranks(ranks), summary) for summary, ranks in by_summary.items()]
    rows += [(f"rank {rank}", exit_text) for rank, exit_text in dead.items()]
    sections = [(f"failed on {name_ranks(causes)}", table(rows))]
    for ranks in list(by_place.values())[1:] if blame == Blame.OWN else ():
        sections.append((f"rank {ranks[0]}", by_rank[ranks[0]].report.longreprtext))
    if hasattr(first.longrepr, "addsection"):
        for title, text in sections:
            first.longrepr.addsection(title, text)
        if crash := getattr(first.longrepr, "reprcrash", None):
            crash.message = f"[{name_ranks(causes)}] {crash.message}"
    else:
        others = [f"{title}:\n{text}" for title, text in sections[1:]]
        first.longrepr = "\n".join([f"[{name_ranks(causes)}] {first.longreprtext}", *others])
    return first  # type: ignore[no-any-return]


def order_for(collected: Mapping[int, list[str]], rank: int) -> list[int] | None:
    """Return in which order a rank runs the tests it collected; None if the ranks disagree.

    Parameters may differ from rank to rank, if the tests otherwise line up.
    """
    model, own = collected[min(collected)], collected[rank]
    if all(sorted(names) == sorted(model) for names in collected.values()):
        places: dict[str, list[int]] = {}
        for place, name in enumerate(own):
            places.setdefault(name, []).append(place)
        return [places[name].pop(0) for name in model]
    bare = {tuple(name.partition("[")[0] for name in names) for names in collected.values()}
    return list(range(len(own))) if len(bare) == 1 else None


def differences(collected: Mapping[int, list[str]], limit: int = 10) -> str:
    """Return the report on ranks that collected different tests."""
    having: dict[str, set[int]] = {}
    for rank, names in collected.items():
        for name in names:
            having.setdefault(name, set()).add(rank)
    rows = [
        (name, f"only on {name_ranks(ranks)}")
        for name, ranks in sorted(having.items())
        if len(ranks) < len(collected)
    ]
    more = f"\n  and {len(rows) - limit} more" if len(rows) > limit else ""
    return (
        f"the ranks collected different tests\n{table(rows[:limit])}{more}\n"
        "Every rank must collect the same ones. To leave a rank out of a test, skip it there."
    )
