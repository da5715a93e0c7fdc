"""`Allgather`'s time against its size, as an SVG file with one panel for each rank count."""

from math import ceil, floor, log10

from . import svg

WIDTH, HEIGHT, LEFT, TOP, GAP = 340, 280, 60, 30, 80
#: Label, colour and dashes. Shared memory is solid, and TCP is dashed.
LINES = {
    "default": ("nuvec-mpi, default", "#d55e00", "none"),
    "mpich": ("MPICH, shared memory", "#009e73", "none"),
    "ompi": ("Open MPI, shared memory", "#0072b2", "none"),
    "direct": ("nuvec-mpi, LANES=direct", "#d55e00", "6 3"),
    "gloo": ("gloo", "#777777", "6 3"),
    "ompi-tcp": ("Open MPI, TCP", "#0072b2", "6 3"),
}
SIZES = {8: "8 B", 1 << 10: "1 KiB", 1 << 16: "64 KiB", 1 << 20: "1 MiB", 1 << 24: "16 MiB"}


def _panel(left, ranks, curves, low, high):
    def x(nbytes):
        return left + WIDTH * log10(nbytes / min(SIZES)) / log10(max(SIZES) / min(SIZES))

    def y(seconds):
        return TOP + HEIGHT * (high - log10(seconds)) / (high - low)

    yield svg.text(
        left + WIDTH / 2, TOP - 12, f"Allgather, {ranks} ranks: time by size for one rank"
    )
    for power in range(low, high + 1):
        level = y(10.0**power)
        unit = {-3: "ns", -2: "µs", -1: "ms", 0: "s"}[power // 3]
        yield svg.line([(left, level), (left + WIDTH, level)])
        yield svg.text(left - 6, level + 4, f"{10 ** (power % 3)} {unit}", "end")
    for nbytes, label in SIZES.items():
        yield svg.line([(x(nbytes), TOP), (x(nbytes), TOP + HEIGHT)])
        yield svg.text(x(nbytes), TOP + HEIGHT + 18, label)
    for name, curve in curves.items():
        yield svg.line([(x(nbytes), y(seconds)) for nbytes, seconds in curve], *LINES[name][1:], 2)


def write(path, results, cases):
    """Plot {ranks: {contender: {case: seconds}}}."""
    panels = {
        ranks: {
            name: [(case.nbytes, times[name][case]) for case in cases]
            for name in LINES
            if name in times
        }
        for ranks, times in results.items()
    }
    curves = [curve for panel in panels.values() for curve in panel.values()]
    powers = [log10(seconds) for curve in curves for _, seconds in curve]
    if not powers:
        print("No plot: none of its contenders ran.")
        return
    low, high = floor(min(powers)), ceil(max(powers))
    shapes = []
    for column, (ranks, panel) in enumerate(panels.items()):
        shapes += _panel(LEFT + column * (WIDTH + GAP), ranks, panel, low, high)
    drawn = [name for name in LINES if any(name in panel for panel in panels.values())]
    for index, name in enumerate(drawn):
        left, level = LEFT + 240 * (index % 3), TOP + HEIGHT + 45 + 20 * (index // 3)
        shapes.append(svg.line([(left, level), (left + 30, level)], *LINES[name][1:], 2))
        shapes.append(svg.text(left + 38, level + 4, LINES[name][0], "start"))
    svg.save(path, max(len(panels), 2) * (WIDTH + GAP) + 20, TOP + HEIGHT + 85, shapes)
