"""The command itself."""

from __future__ import annotations

import json
from contextlib import suppress

from . import jobs
from .showing import as_data, as_text


def print_status(name: str | None, as_json: bool) -> None:
    """Print what the jobs that go by a name are doing, or all of them."""
    found = jobs.find(name)
    jobs.ask(found)
    if as_json:
        text = json.dumps({"jobs": list(map(as_data, found))})
    else:
        text = "\n\n".join(map(as_text, found)) or "no job of this user has a rank on this host"
    with suppress(BrokenPipeError), open(1, "wb", closefd=False) as output:
        output.write(f"{text}\n".encode(errors="backslashreplace"))
