"""The table of a report: ranks that do the same share a row, and the whole fits a screen."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from typing import Any, TypeVar

from .stacks import Frame, Stack
from .startup import NamedTuple
from .wording import name_ranks, table

Key = TypeVar("Key", bound=Hashable)

#: The most lines of a table, and of the hints below one.
_LINES, _HINTS = 18, 6
#: How many callers a row shows: if there is room, and if there is little.
_DEEP, _SHALLOW = 6, 2
#: How many threads of a rank are shown, and how many notes of a group whose notes differ.
_THREADS, _NOTES = 3, 2
#: How many groups keep their own callers when ranks are in too many places.
_SPARED = 3


class Row(NamedTuple):
    """What a rank does."""

    #: "waiting in allreduce at stats.py:12", and the frames that led to that line.
    text: str
    callers: Stack = ()
    #: What may differ among ranks in one place: ", for rank 1", or " (node7, pid 4312)".
    note: str = ""
    #: What its other threads do.
    also: tuple[Row, ...] = ()

    @staticmethod
    def at(doing: str, stack: Stack) -> Row:
        """Return the row for a call: `doing` is "waiting in recv", or the like."""
        return Row(f"{doing} at {stack[0].place}", stack[1:]) if stack else Row(doing)

    @staticmethod
    def running(stack: Stack, doing: str = "running") -> Row:
        """Return the row for a thread that is in no call, which names its function."""
        return Row(f"{doing} at {stack[0]}", stack[1:]) if stack else Row(doing)

    @staticmethod
    def from_plain(plain: Any) -> Row:
        """Undo `plain`."""
        text, callers, note, also = plain
        frames = tuple(Frame(*each) for each in callers)
        return Row(text, frames, note, tuple(map(Row.from_plain, also)))

    def plain(self) -> list[Any]:
        """Return it in the types that `marshal` and `json` take."""
        also = [row.plain() for row in self.also]
        return [self.text, list(map(list, self.callers)), self.note, also]

    def __str__(self) -> str:
        return ", and ".join(row.text for row in (self, *self.also)) + self.note


def tabulate(
    rows: Mapping[Key, Row | str],
    name: Callable[[list[Any]], str] = name_ranks,
    first: Collection[Key] = (),
) -> str:
    """Return a table with a row for each group, in the order of `rows`. `name` labels a group.

    What doesn't fit is merged, and then left out; last of all, the ranks that come `first`.
    """
    full = {key: Row(row) if isinstance(row, str) else row for key, row in rows.items()}
    first = set(first) if len(first) < len(full) else ()

    def render(groups: list[list[Key]], depth: int) -> list[tuple[str, str]]:
        shown = [_shared([full[key] for key in group]) for group in groups]
        spread = Counter(frame for row in shown for frame in row.callers)
        return [
            (name(group), "\n".join([*_lines(row, depth, spread), *_notes(group, full, name)]))
            for group, row in zip(groups, shown, strict=True)
        ]

    def fits(entries: list[tuple[str, str]]) -> bool:
        return sum(text.count("\n") + 1 for _, text in entries) <= _LINES

    def by_interest(groups: list[list[Key]]) -> list[list[Key]]:
        """Put first those to blame, then the largest group, and then the exceptions."""
        largest = max(groups, key=len)
        return sorted(groups, key=lambda g: (g[0] not in first, g is not largest, len(g)))

    alike = _group(full, lambda key: full[key])
    together = _group(full, lambda key: (full[key]._replace(note=""), key in first))
    for groups, depth in ((alike, _DEEP), (together, _DEEP), (together, _SHALLOW)):
        if len(groups) <= _LINES and fits(entries := render(groups, depth)):
            return table(entries)
    spared = {key: group[0] for group in by_interest(together)[:_SPARED] for key in group}
    groups = _group(full, lambda key: (full[key].text, spared.get(key), key in first))
    ranked, count = by_interest(groups), _LINES
    while True:
        entries = render([group for group in groups if group in ranked[:count]], _SHALLOW)
        if rest := [key for group in ranked[count:] for key in group]:
            entries.append((name(rest), f"in {len(ranked) - count} more places"))
        if count == 1 or fits(entries):
            return table(entries)
        count -= 1


def few(hints: Iterable[str]) -> list[str]:
    """Return the first of the different lines that go below a table, and a count of the rest."""
    lines = list(dict.fromkeys(hints))
    if len(lines) > _HINTS:
        lines[_HINTS - 2 :] = [f"and {len(lines) - _HINTS + 2} more like these"]
    return lines


def _group(keys: Iterable[Key], by: Callable[[Key], Hashable]) -> list[list[Key]]:
    groups: dict[Hashable, list[Key]] = {}
    for key in keys:
        groups.setdefault(by(key), []).append(key)
    return list(groups.values())


def _shared(rows: list[Row]) -> Row:
    """Return what rows with one text have in common."""
    one, different = rows[0], set(rows)
    common = set(one.callers).intersection(*(row.callers for row in different))
    return Row(
        one.text,
        tuple(frame for frame in one.callers if frame in common),
        one.note if all(row.note == one.note for row in different) else "",
        one.also if all(row.also == one.also for row in different) else (),
    )


def _notes(group: list[Key], rows: Mapping[Key, Row], name: Callable[[Any], str]) -> list[str]:
    """Return a line with the first notes of a group, if its ranks have different ones."""
    parts = _group(group, lambda key: rows[key].note)
    if len(parts) == 1:
        return []
    noted = [name(part) + note for part in parts if (note := rows[part[0]].note)]
    return ["  " + "; ".join(noted[:_NOTES]) + "; and so on" * (len(noted) > _NOTES)]


def _lines(row: Row, depth: int, spread: Mapping[Frame, int]) -> list[str]:
    threads, lines = (row, *row.also)[:_THREADS], list[str]()
    for at, thread in enumerate(threads):
        text = f"and {thread.text}" if at else thread.text
        if at == len(threads) - 1:
            hidden = len(row.also) - at
            text += f", and at {hidden} more" * bool(hidden) + row.note
        lines += [text, *_callers(thread.callers, _SHALLOW if row.also else depth, spread)]
    return lines


def _callers(stack: Stack, depth: int, spread: Mapping[Frame, int]) -> list[str]:
    """Return at most `depth` lines. `spread` says in how many groups each frame is."""
    chosen = places = list(range(len(stack)))
    if len(stack) > depth:
        own = [at for at in places if stack[at].is_own] or places
        parting = min(places, key=lambda at: (spread.get(stack[at], 0), at not in own, -at))
        chosen = sorted(list(dict.fromkeys([parting, own[0], own[-1], *own]))[:depth])
    lines = []
    for inner, at in zip([-1, *chosen], chosen, strict=False):
        between = at - inner - 1
        through = f", through {between} more call{'s' * (between > 1)}" if between else ""
        lines.append(f"  called from {stack[at]}{through}")
    return lines
