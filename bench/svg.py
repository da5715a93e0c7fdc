"""The few shapes that the plots are made of."""

from html import escape


def text(x, y, words, anchor="middle", weight="normal"):
    style = f'text-anchor="{anchor}" font-weight="{weight}"'
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def line(points, colour="#dddddd", dashes="none", width=1):
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    style = f'fill="none" stroke="{colour}" stroke-dasharray="{dashes}" stroke-width="{width}"'
    return f'<polyline points="{path}" {style}/>'


def dot(x, y, colour):
    return f'<circle cx="{x:.1f}" cy="{y:.1f}" r="4" fill="{colour}" fill-opacity="0.8"/>'


def save(path, width, height, shapes):
    size = f'width="{width}" height="{height}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    page = [head, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"]
    path.write_text("\n".join(page), encoding="utf-8")
