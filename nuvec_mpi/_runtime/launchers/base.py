"""The interface that every launcher's module implements."""

from __future__ import annotations

import os

from ..._base.deadline import Deadline
from ..._base.errors import SettingError
from ..._base.settings import Settings
from ..._bootstrap import sockets
from ..._bootstrap.side_channel.channel import SideChannel
from . import lineage


class Placement:
    """This process's place in a job. The base class is a world of one."""

    launcher = "none"
    #: Whether only a try can tell which real MPI libraries work under this launcher.
    serves_any_library = False
    #: Whether finding this place took PMIx, after which no real library can start.
    has_used_pmix = False

    def __init__(self, rank: int = 0, size: int = 1, reason: str = "") -> None:
        self.rank = rank
        self.size = size
        #: Why this process is taken for that rank.
        self.reason = reason

    def assemble(self, settings: Settings) -> SideChannel:
        """Take the rank, find the others, and return the keyed, connected star."""
        lineage.claim()
        if self.size == 1:
            return SideChannel(0, 1, timeout=settings.connect_timeout)
        try:
            return self._meet(settings, Deadline(settings.connect_timeout))
        except OSError as error:
            if sockets.lacks_descriptors(error):
                raise sockets.out_of_descriptors(self.rank, self.size) from None
            raise

    def abort(self, code: int) -> None:
        """Ask the launcher to end the whole job, if it takes such requests."""

    def finalize(self) -> None:
        """Tell the launcher that this process is about to exit in good order."""

    def appnum(self) -> int | None:
        """Return the index of this rank's program on the launcher's command line, if it tells."""
        return 0

    def universe_size(self) -> int | None:
        """Return how many processes the job may grow to, if the launcher or the user has said."""
        return optional_number("MPIEXEC_UNIVERSE_SIZE")

    def describe(self, settings: Settings) -> list[tuple[str, str]]:
        """Return rows that say how `assemble` would find rank 0 and the key."""
        return []

    def spans_hosts(self) -> bool | None:
        """Return whether the job has several hosts, or None if only assembling it will tell."""
        return False

    def _meet(self, settings: Settings, deadline: Deadline) -> SideChannel:
        """Assemble the star of a world of several. Each launcher has its own way."""
        raise NotImplementedError

    def _stranded(self, why: str) -> SettingError:
        return SettingError(
            f"this process is rank {self.rank} of {self.size} ({self.reason}), "
            f"but cannot find the others: {why}"
        )


def text(name: str) -> str:
    """Return a variable's value, or "" if it is unset."""
    return os.environ.get(name, "").strip()


def number(name: str, least: int = 0) -> int:
    """Return a variable that must hold a whole number."""
    value = text(name)
    if not (value.isdecimal() and len(value) <= 10 and least <= int(value) < 2**32):
        found = repr(value) if value else "not set"
        raise SettingError(f"{name} is {found}; expected a whole number, {least} or more")
    return int(value)


def optional_number(name: str) -> int | None:
    """Return a variable's number, or None if it holds none."""
    return int(text(name)) if text(name).isdecimal() else None


def place(rank_name: str, size_name: str) -> tuple[int, int, str]:
    """Return the rank and the size that two variables give, and those as a reason."""
    rank, size = number(rank_name), number(size_name, least=1)
    if rank >= size:
        raise SettingError(
            f"{rank_name} is {rank}, out of range for {size_name}={size}: "
            f"ranks go from 0 to {size - 1}"
        )
    return rank, size, f"{rank_name}={rank}, {size_name}={size}"
