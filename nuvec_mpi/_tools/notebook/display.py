"""Showing the ranks' text, plots and values under the running cell."""

from __future__ import annotations

import pickle
from collections.abc import Iterable, Mapping
from textwrap import indent
from typing import Any
from uuid import uuid4

from ..._base.wording import name_ranks
from ..kept.console import Console, Line
from .rank_shell import Bundle

#: A widget would have to live in the kernel. Without this form, its text is shown.
_WIDGET = "application/vnd.jupyter.widget-view+json"


def _label(ranks: Iterable[int]) -> str:
    return f"[{name_ranks(ranks)}] "


class CellConsole(Console):
    """Labels everything with its rank."""

    def __init__(self, shell: Any) -> None:
        super().__init__()
        self._shell = shell
        #: The display in which each bar is drawn.
        self._bars: dict[Line, str] = {}

    def label(self, rank: int) -> str:
        return _label([rank])

    def show(self, rank: int, item: bytes) -> None:
        shown = pickle.loads(item)
        self.flush()
        self.end_open_line()
        self._write_out()
        if isinstance(shown, bool):
            self._shell.display_pub.clear_output(wait=shown)
            self._bars.clear()
        else:
            bundle, display_id, update = shown
            self._display([rank], bundle, display_id and f"{display_id}-{rank}", update)

    def show_values(self, values: Mapping[int, Bundle | None]) -> None:
        """Show the value of a cell on each rank; once for ranks on which it looks the same."""
        groups: dict[str, tuple[Bundle, list[int]]] = {}
        for rank, bundle in values.items():
            if bundle is not None and bundle[0]:
                groups.setdefault(repr(bundle), (bundle, []))[1].append(rank)
        for bundle, ranks in groups.values():
            self._display(ranks, bundle)

    def draw_bar(self, line: Line, rows: list[str], ends: bool) -> None:
        if not hasattr(self._shell, "kernel"):  # a terminal can't update a display
            super().draw_bar(line, rows, ends)
            return
        update = line in self._bars
        if not (rows or update):
            return
        display_id = self._bars.setdefault(line, uuid4().hex)
        if not update:
            self.end_open_line()
            self._write_out()
        self._publish(({"text/plain": line.labelled(rows)}, {}), display_id, update)
        if ends:
            del self._bars[line]

    def _display(
        self, ranks: list[int], bundle: Bundle, display_id: str | None = None, update: bool = False
    ) -> None:
        (data, metadata), label = bundle, _label(ranks)
        data.pop(_WIDGET, None)
        if data.keys() == {"text/plain"}:
            text = indent(data["text/plain"], " " * len(label))
            data = {"text/plain": label + text.removeprefix(" " * len(label))}
        elif not update:
            self._publish(({"text/plain": label.rstrip()}, {}))
        self._publish((data, metadata), display_id, update)

    def _publish(self, bundle: Bundle, display_id: str | None = None, update: bool = False) -> None:
        transient = {"display_id": display_id} if display_id else None
        self._shell.display_pub.publish(*bundle, transient=transient, update=update)
