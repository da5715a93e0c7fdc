"""Our time over the faster peer's, as an SVG file with a row of dots for each case."""

from math import ceil, floor, log2

from . import svg
from .calls import ratios

LABELS, WIDTH, ROW, TOP = 250, 260, 15, 62
COLOURS = ("#d55e00", "#0072b2", "#009e73", "#777777")
#: Each file's columns, as a heading and its groups.
FILES = {
    "programs.svg": [("On one host", ["programs"])],
    "calls.svg": [
        (
            "On one host",
            ["messages", "collectives", "large", "array", "features", "communicators", "files"],
        ),
        ("Over TCP", ["tcp-small", "tcp-large"]),
    ],
}


def _rows(groups, results):
    """Return (label, a ratio for each rank count). A group's title has no ratios."""
    rows = []
    for group in groups:
        found = [ratios(group, times, group.comparison.ours) for times in results.values()]
        if all(found):
            rows.append((group.title, []))
            rows += [(case.title, [each[case] for each in found]) for case in group.cases]
    return rows


def _column(left, heading, rows):
    powers = [log2(ratio) for _, found in rows for ratio in found]
    low, high = min(floor(min(powers)), -1), max(ceil(max(powers)), 1)

    def x(ratio):
        return left + WIDTH * (log2(ratio) - low) / (high - low)

    yield svg.text(left + WIDTH / 2, TOP - 22, heading, weight="bold")
    for ratio in (2.0**power for power in range(low, high + 1)):
        colour = "#000000" if ratio == 1 else "#dddddd"
        yield svg.line([(x(ratio), TOP), (x(ratio), TOP + ROW * len(rows))], colour)
        yield svg.text(x(ratio), TOP - 5, f"{ratio:g}" if ratio >= 1 else f"1/{1 / ratio:g}")
    for index, (label, found) in enumerate(rows):
        level, weight = TOP + ROW * (index + 0.5), "normal" if found else "bold"
        yield svg.text(left - 10, level + 4, label.replace("`", ""), "end", weight)
        if found:
            yield svg.line([(left, level), (left + WIDTH, level)], "#f0f0f0")
        for ratio, colour in zip(found, COLOURS, strict=False):
            yield svg.dot(x(ratio), level, colour)


def write(folder, results, groups):
    """Plot {ranks: {contender: {case: seconds}}}. A file is left out if none of its groups ran."""
    for name, wanted in FILES.items():
        columns = [
            (heading, rows)
            for heading, names in wanted
            if (rows := _rows([group for group in groups if group.name in names], results))
        ]
        if not columns:
            continue
        shapes = [svg.text(10, 16, "Our time over the faster peer's; left of 1 is faster", "start")]
        for index, (ranks, colour) in enumerate(zip(results, COLOURS, strict=False)):
            shapes.append(svg.dot(370 + 80 * index, 12, colour))
            shapes.append(svg.text(380 + 80 * index, 16, f"{ranks} ranks", "start"))
        for index, (heading, rows) in enumerate(columns):
            shapes += _column(LABELS + index * (LABELS + WIDTH), heading, rows)
        height = TOP + ROW * max(len(rows) for _, rows in columns) + 10
        svg.save(folder / name, len(columns) * (LABELS + WIDTH) + 20, height, shapes)
