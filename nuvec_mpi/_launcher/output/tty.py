"""Questions to a terminal."""

import os


def in_background(fd: int) -> bool:
    """Return whether reading the terminal, or changing its modes, would stop the launcher."""
    try:
        return os.tcgetpgrp(fd) != os.getpgrp()
    except OSError:
        return False


def terminal_size(fd: int) -> tuple[int, int]:
    """Return the rows and columns, which are 0 if the terminal doesn't tell."""
    try:
        columns, rows = os.get_terminal_size(fd)
    except OSError:
        return 0, 0
    return rows, columns
