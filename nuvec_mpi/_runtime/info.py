"""What this process would do as a rank, and why, without joining any job."""

from __future__ import annotations

import socket

from .._base.errors import SettingError
from .._base.settings import Settings
from .._bootstrap import addresses, shm
from .placement import discover

_LANES = {"shm": "shared memory within a host", "direct": "TCP links between ranks"}


def describe() -> list[tuple[str, str]]:
    """Return the rows of `--info` about the launcher, the rank, addresses and lanes."""
    try:
        settings = Settings()
        placement = discover()
    except SettingError as error:
        return [("launcher", f"unknown, and the job would not start: {error}")]
    placement.finalize()  # Hydra's -pmi-port had to be asked for the rank.
    rows = [
        ("launcher", f"{placement.launcher} ({placement.reason})"),
        ("rank", f"{placement.rank} of {placement.size}"),
        ("host", socket.gethostname()),
    ]
    if placement.size > 1:
        rows += placement.describe(settings)
    spans = placement.size > 1 and placement.spans_hosts()
    if spans is False:
        listening = f"loopback only, as the job has one host; across hosts, {_outside(settings)}"
    else:
        listening = _outside(settings) + ("" if spans else "; loopback if the job has one host")
    usable = {*settings.lanes} - (set() if shm.AVAILABLE else {"shm"})
    lanes = [f"{lane} ({use})" for lane, use in _LANES.items() if lane in usable]
    return [
        *rows,
        ("addresses", listening),
        ("lanes", ", ".join(lanes) or "none (collectives go through their first rank)"),
    ]


def _outside(settings: Settings) -> str:
    """Say where this rank would listen for peers on other hosts."""
    from .._bootstrap.interfaces import chosen, interfaces  # here, to keep start-up short

    try:
        names = {address: name for name, address in interfaces()}
        if settings.interface:
            hosts = chosen(settings.interface)[:1]
        else:
            hosts = [address for address in names if not addresses.is_loopback(address)]
    except (OSError, SettingError) as error:
        return f"none: {error}"
    listed = ", ".join(f"{address} ({names[address]})" for address in hosts) or "none"
    ports = f"ports {settings.ports[0]}-{settings.ports[-1]}" if settings.ports else "any free port"
    return f"{listed}, {ports}"
