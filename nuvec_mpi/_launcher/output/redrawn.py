"""The lines that one rank redraws, as they would look on a terminal of its own."""

from __future__ import annotations

import codecs
import re

#: What begins a redrawing: a carriage return that ends no line, a move back, or a hidden cursor.
REDRAW = re.compile(rb"\r(?!\r*\n)|\x08|\x1b\[(?:\d*[ADF]|[01]?G|\?25l)")
#: What takes the whole screen: a move to a fixed row, scrolling, clearing it, or a second screen.
WHOLE_SCREEN = re.compile(rb"\x1b(?:\[(?:[\d;]*[HfdrLMSTsu]|[123]J|\?(?:1049|47)[hl])|[78Mc])")
_TOKEN = re.compile(
    r"(?P<text>[^\x1b\r\n\b]+)"
    r"|\x1b\[(?P<arguments>[0-?]*)[ -/]*(?P<command>[@-~])"
    r"|(?P<unfinished>\x1b(?:\[[0-?]{0,99}|\][^\x07\x1b\n]{0,4096}\x1b?|[ -/])?\Z)"
    r"|(?P<link>\x1b\]8;[^\x07\x1b]*(?:\x07|\x1b\\))"
    r"|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)|\x1b[ -/]*[0-~]|.",
    re.DOTALL,
)
_PLAIN, _END_LINK = "\x1b[0m", "\x1b]8;;\x1b\\"
#: No move goes further, and no more is kept of the codes that make up a style.
_FAR = 512

#: A character, after the escape codes that give its style.
_Cell = tuple[str, str]
_BLANK = ("", " ")


class RedrawnLines:
    """Follows text, colours and relative moves of the cursor."""

    def __init__(self) -> None:
        self.rows: list[list[_Cell]] = [[]]
        self.cursor_hidden = False
        #: Whether the cursor is on a new last row, which has not been drawn over.
        self.on_new_row = False
        #: How many rows above the last one have been returned to, and may be again.
        self.reach = 0
        self._row = self._column = 0
        #: The row at which the latest redrawing began, and whether the next text begins one.
        self._top, self._moved_back = 0, False
        self._rows_added = 0
        #: Whether the cursor's last move was a newline. What it has landed on is then left over
        #: from an earlier drawing, as when tqdm closes a bar that has a `position`.
        self._after_newline = False
        self._colours = self._link = self._unfinished = ""
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")

    def feed(self, data: bytes) -> None:
        """Take the next bytes."""
        text, self._unfinished = self._unfinished + self._decoder.decode(data), ""
        for token in _TOKEN.finditer(text):
            if token["text"]:
                self._put(token["text"])
            elif token["command"]:
                self._obey(token["command"], token["arguments"])
            elif token["unfinished"]:
                self._unfinished = token[0]
            elif token["link"]:
                self._link = token[0] if token[0].split(";", 2)[-1].strip("\x07\x1b\\") else ""
            elif token[0] == "\n":
                self._next_row()
            elif token[0] == "\r":
                self._return_to(self._row, 0)
            elif token[0] == "\b":
                self._column = max(self._column - 1, 0)

    def take_finished(self, most_kept: int) -> bytes:
        """Remove and return the lines that won't be drawn again, and any beyond `most_kept`."""
        count = self._top if self.cursor_hidden else min(self._row, len(self.rows) - 1 - self.reach)
        count = max(count, len(self.rows) - most_kept, 0)
        lines = [_render(row) + b"\n" for row in self.rows[:count]]
        del self.rows[:count]
        self._row, self._top = max(self._row - count, 0), max(self._top - count, 0)
        return b"".join(lines)

    def take_all(self) -> bytes:
        """Return everything, as plain output that the rank's further bytes can follow."""
        rest = (self._colours + self._link + self._unfinished).encode(errors="surrogateescape")
        rows = self.rows
        if self._after_newline:
            rows[self._row :] = [[]]
        while len(rows) > self._row + 1 and not _has_text(rows[-1]):
            rows.pop()
        while self.reach and len(rows) > 1 and not _has_text(rows[0]):
            del rows[0]
        return b"\n".join(map(_render, rows)) + rest + self._decoder.getstate()[0]

    def visible(self) -> list[bytes]:
        """Return the rows to show. Ranks leave blank ones above their bars, for each other's."""
        first = next((at for at, row in enumerate(self.rows) if _has_text(row)), len(self.rows))
        rows = self.rows[first:]
        return [_render(row) for row in (rows if rows and _has_text(rows[-1]) else rows[:-1])]

    def _put(self, text: str) -> None:
        if self._moved_back:
            self._top, self._moved_back = self._row, False
        if self._after_newline:
            self.rows[self._row], self._after_newline = [], False
        row, style = self.rows[self._row], self._colours + self._link
        row += [_BLANK] * (self._column - len(row))
        row[self._column : self._column + len(text)] = [(style, each) for each in text]
        self._column += len(text)

    def _next_row(self) -> None:
        self._row, self._column, self._after_newline = self._row + 1, 0, True
        if self._row == len(self.rows):
            self.rows.append([])
            self._rows_added += 1
            if self._rows_added > self.reach:  # the rank has gone on to other output
                self.reach, self.on_new_row = 0, True
        elif self._row == len(self.rows) - 1 and not _has_text(self.rows[-1]):
            self.rows[-1], self.on_new_row = [], True

    def _return_to(self, row: int, column: int) -> None:
        if row < self._row:
            self.rows[:0] = [[] for _ in range(-row)]  # those have been shown for good
            self._row, self._rows_added = max(row, 0), 0
            self.reach = max(self.reach, len(self.rows) - 1 - self._row)
        self._column, self._moved_back, self.on_new_row = column, True, False
        self._after_newline = False

    def _obey(self, command: str, arguments: str) -> None:
        number = min(int(arguments[:9]), _FAR) if arguments.isdecimal() else 0
        count, row, column = number or 1, self.rows[self._row], self._column
        self._after_newline &= command not in "BCDE"
        if command == "m":
            before = "" if arguments.partition(";")[0] in ("0", "00") else self._colours[-_FAR:]
            before = before[max(before.find("\x1b"), 0) :]
            self._colours = f"{before}\x1b[{arguments}m" if arguments.strip("0") else ""
        elif command in "AF":
            self._return_to(self._row - count, column if command == "A" else 0)
        elif command in "BE":
            self._row = min(self._row + count, len(self.rows) - 1)
            self._column = column if command == "B" else 0
        elif command in "CD":
            self._column = column + count if command == "C" else max(column - count, 0)
        elif command == "G":
            self._return_to(self._row, count - 1)
        elif command == "K" and number == 1:
            row[: column + 1] = [_BLANK] * len(row[: column + 1])
        elif command in "KJ":
            del row[0 if number else column :]
            if command == "J":
                del self.rows[self._row + 1 :]
                self._top = min(self._top, self._row)
        elif command in "hl" and arguments == "?25":
            self.cursor_hidden, self.reach, self._top = command == "l", 0, self._row


def _has_text(row: list[_Cell]) -> bool:
    return any(cell != _BLANK for cell in row)


def _render(row: list[_Cell]) -> bytes:
    parts, current = [], ""
    for style, character in [*row, ("", "")]:
        if style != current:
            parts += [_PLAIN * bool(current), _END_LINK * ("\x1b]" in current), style]
            current = style
        parts.append(character)
    return "".join(parts).encode(errors="surrogateescape")
