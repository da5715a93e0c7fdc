"""What Linux says of a process in /proc."""

from __future__ import annotations


def fields_of(pid: int, entry: str = "stat") -> list[str]:
    """Return the fields, if any. Those of `stat` begin with the state and the parent."""
    try:
        with open(f"/proc/{pid}/{entry}", "rb") as file:
            return file.read().rpartition(b")")[2].decode().split()
    except OSError:
        return []
