"""Results as Markdown tables that also read well in a terminal."""


def duration(seconds):
    if seconds is None:
        return "-"
    scale, unit = (1e6, "µs") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    value = seconds * scale
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f} {unit}"


def verdict(value, target):
    if target is None:
        return f"{value:.2f}"
    return f"{value:.2f} ({target:g}){'' if value <= target else ' MISS'}"


def print_table(title, headings, rows):
    rows = [list(headings), *map(list, rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    print(f"\n{title}\n")
    for row in rows:
        print("|", " | ".join(map(str.ljust, row, widths)), "|", flush=True)
