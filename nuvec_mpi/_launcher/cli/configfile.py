"""Hydra's `-configfile` and Open MPI's `--app`: each line has a program's flags and command."""

from __future__ import annotations

import re
import shlex

from ..plan import LaunchError
from . import textfile

#: As in a shell, a comment begins only where a word could, and not between quotes.
_QUOTED_OR_COMMENT = re.compile(r"""("(?:\\.|[^"\\])*"|'[^']*'|\\.)|(?:^|\s)#.*""")


def read(path: str) -> list[tuple[int, list[str]]]:
    """Return the number and the words of each line that has any."""
    found = []
    first, text = 0, ""
    for number, line in [*textfile.numbered_lines(textfile.read(path, "config file")), (0, "")]:
        first, text = first or number, text + _QUOTED_OR_COMMENT.sub(r"\1", line).rstrip()
        if text.endswith("\\") and not text.endswith("\\\\"):
            text = text[:-1]
            continue
        try:
            if words := _split(text):
                found.append((first, words))
        except ValueError as error:
            raise LaunchError(f"config file {path}, line {first}: {error}") from None
        first, text = 0, ""
    return found


def _split(line: str) -> list[str]:
    try:
        words = shlex.split(line)
    except ValueError:
        raise ValueError("a quotation mark is not closed") from None
    if "\0" in line or "\ufffd" in line:
        raise ValueError("this is not UTF-8 text")
    if any("\xa0" in word and " " not in word for word in words):
        raise ValueError("it has a no-break space; type a plain one")
    # The end of a line separates programs, so a colon there adds nothing.
    return words[words[:1] == [":"] : len(words) - (words[-1:] == [":"])]
