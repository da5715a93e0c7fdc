"""NUVEC_MPI_RANK, NUVEC_MPI_SIZE and NUVEC_MPI_COORDINATOR, from a user or from nuvec-mpirun."""

from __future__ import annotations

from ..._base.deadline import Deadline
from ..._base.errors import SettingError
from ..._base.settings import Settings
from ..._bootstrap import addresses
from ..._bootstrap.side_channel.channel import SideChannel
from ..._bootstrap.side_channel.world import meet_at
from .. import keys
from .base import Placement, optional_number, place, text

_RANK, _SIZE, _COORDINATOR = _NAMES = ("NUVEC_MPI_RANK", "NUVEC_MPI_SIZE", "NUVEC_MPI_COORDINATOR")
#: nuvec-mpirun removes these, so its rank has one only from a launcher that the rank has started.
_INNER = ("PMI_FD", "PMI_PORT", "PMIX_RANK", "TORCHELASTIC_RUN_ID")


class Variables(Placement):
    """A rank that was told where rank 0 listens."""

    def __init__(self) -> None:
        super().__init__(*place(_RANK, _SIZE))
        self._job = text("NUVEC_MPI_JOB")
        self.launcher = "nuvec-mpirun" if self._job else "variables"
        self._coordinator = text(_COORDINATOR)
        self._host = (
            addresses.parse(self._coordinator, _COORDINATOR)[0] if self._coordinator else ""
        )

    def appnum(self) -> int | None:
        return optional_number("NUVEC_MPI_APPNUM") or 0

    def describe(self, settings: Settings) -> list[tuple[str, str]]:
        return [("coordinator", self._coordinator), ("key", f"from {keys.source()}")]

    def spans_hosts(self) -> bool | None:
        return False if self._host == "localhost" or addresses.is_loopback(self._host) else None

    def _meet(self, settings: Settings, deadline: Deadline) -> SideChannel:
        return meet_at(self._coordinator, self.rank, self.size, keys.secret(self._job), deadline)


def detect() -> Placement | None:
    """Return this process's place if the variables give one."""
    given = [name for name in _NAMES if text(name)]
    if not given or (text("NUVEC_MPI_JOB") and any(map(text, _INNER))):
        return None
    missing = [name for name in _NAMES if name not in given]
    if missing and not (missing == [_COORDINATOR] and place(_RANK, _SIZE)[1] == 1):
        raise SettingError(
            f"{' and '.join(given)} {'is' if len(given) == 1 else 'are'} set, but not "
            f"{' or '.join(missing)}. A rank needs all three; a world of one needs none"
        )
    return Variables()
