"""The files that a command line names, however their editor has saved them."""

from __future__ import annotations

import codecs
import re

from ..plan import LaunchError


def read(path: str, what: str) -> bytes:
    """Return the bytes of the file at `path`. `what` is its name in a report."""
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        raise LaunchError(f"can't read the {what} {path}: {error.strerror}") from None


def numbered_lines(data: bytes) -> list[tuple[int, str]]:
    """Return each line with its number."""
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if wide else "utf-8", errors="replace")
    # Marks can be anywhere in files that were joined. Ctrl-Z ends some DOS files.
    text = text.replace("\ufeff", "").rstrip("\x1a")
    return list(enumerate(re.split(r"\r*\n|\r", text), 1))
