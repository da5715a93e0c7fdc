"""The variables of MLX's launcher, for its jaccl and ring backends."""

from __future__ import annotations

from ..._base.errors import SettingError
from ..._bootstrap import addresses
from .base import Placement, number, text
from .meeting import Searching

_COORDINATOR, _DEVICES, _HOSTFILE = "MLX_JACCL_COORDINATOR", "MLX_IBV_DEVICES", "MLX_HOSTFILE"


class Mlx(Searching):
    """A rank of an MLX job. The ports that it was given stay free for MLX itself."""

    launcher = "mlx"

    def __init__(self, listing: str) -> None:
        rank, entries = number("MLX_RANK"), _read_list(listing)
        size = max(len(entries), 1)
        if rank >= size:
            raise SettingError(f"MLX_RANK is {rank}, out of range for the {size} in {listing}")
        super().__init__(rank, size, f"MLX_RANK={rank}, and {listing} lists {size}")
        if size == 1:
            return
        if listing == _DEVICES or text(_COORDINATOR):
            places = [addresses.parse(text(_COORDINATOR), _COORDINATOR)]
        else:
            first = entries[0] if isinstance(entries[0], list) and entries[0] else [entries[0]]
            places = [addresses.parse(str(each), f"rank 0 in {_HOSTFILE}") for each in first]
        self.job = f"mlx {addresses.show(places[0])}"
        self.avoided = [port + step for _, port in places for step in range(size)]
        self.hosts = [h for h, _ in places if h != "localhost" and not addresses.is_loopback(h)]


def _read_list(name: str) -> list[object]:
    import json  # here, to keep start-up short

    try:
        with open(text(name), "rb") as file:
            entries = json.loads(file.read().strip() or b"[]")
    except (OSError, ValueError) as error:
        raise SettingError(f"{name} is {text(name)!r}, which is no JSON file: {error}") from None
    if not isinstance(entries, list):
        raise SettingError(f"{name} is {text(name)!r}; expected a JSON list, one item a rank")
    return entries


def detect() -> Placement | None:
    """Return this process's place under MLX's launcher."""
    if not text("MLX_RANK"):
        return None
    for listing in (_DEVICES, _HOSTFILE) if text(_COORDINATOR) else (_HOSTFILE, _DEVICES):
        if text(listing):
            return Mlx(listing)
    if text(_COORDINATOR):
        raise SettingError(
            f"MLX_RANK and {_COORDINATOR} are set, but not {_DEVICES}, which gives the size"
        )
    return None
