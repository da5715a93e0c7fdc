"""The NUVEC_MPI_* variables that tune a rank, read and checked in one place."""

from __future__ import annotations

import os
from collections.abc import Mapping

from .errors import SettingError

PREFIX = "NUVEC_MPI_"
#: Seconds for a collective when the user sets no timeout.
COLLECTIVE_TIMEOUT = 1800.0
#: Set in the environment of ranks that `Spawn` starts.
PARENT_VARIABLE = "NUVEC_MPI_PARENT"
#: The file for the trace of a job on a real MPI. `nuvec-mpirun --trace` sets it.
TRACE_VARIABLE = "NUVEC_MPI_TRACE_FILE"
_CONNECT_TIMEOUT = 120.0
_HOST_TIMEOUT = 15.0
_SWITCHES = {"1": True, "true": True, "yes": True, "on": True}
_SWITCHES |= {"0": False, "false": False, "no": False, "off": False}


class Settings:
    """One rank's settings. An empty variable counts as unset."""

    def __init__(self, environ: Mapping[str, str] = os.environ) -> None:
        self._environ = environ
        self.transport = self._choice("TRANSPORT", ("star", "mpi", "auto"))
        #: None unless the user set it: point-to-point waits are then off the clock.
        self.timeout = self._seconds("TIMEOUT")
        self.connect_timeout = self._seconds("CONNECT_TIMEOUT") or min(
            _CONNECT_TIMEOUT, self.timeout or _CONNECT_TIMEOUT
        )
        #: None unless the user set it: a stall then only gets a notice.
        self.stall_timeout = self._seconds("STALL_TIMEOUT")
        self.host_timeout = self._seconds("HOST_TIMEOUT") or _HOST_TIMEOUT
        self.lanes = self._lanes()
        self.interface = self._text("INTERFACE") or None
        self.ports = self._ports()
        self.type_check = self._switch("TYPE_CHECK", default=True)
        self.diagnosis = self._switch("DIAGNOSIS", default=True)
        #: Whether the user has said that every rank of a delegated job takes part in it.
        self.diagnosis_on_all = self._switch("DIAGNOSIS", default=False)
        self.alias = self._switch("ALIAS", default=False)
        self.check = self._switch("CHECK", default=False)

    def _text(self, name: str) -> str:
        return self._environ.get(PREFIX + name, "").strip()

    def _refuse(self, name: str, expected: str) -> SettingError:
        return SettingError(f"{PREFIX}{name} is {self._text(name)!r}; expected {expected}")

    def _choice(self, name: str, choices: tuple[str, ...]) -> str:
        text = self._text(name).lower() or choices[0]
        if text not in choices:
            raise self._refuse(name, "one of " + ", ".join(choices))
        return text

    def _switch(self, name: str, default: bool) -> bool:
        text = self._text(name).lower()
        if text and text not in _SWITCHES:
            raise self._refuse(name, "0 or 1")
        return _SWITCHES.get(text, default)

    def _seconds(self, name: str) -> float | None:
        text = self._text(name)
        if not text:
            return None
        try:
            seconds = float(text)
        except ValueError:
            seconds = 0.0
        if not seconds > 0:
            raise self._refuse(name, "a number of seconds above 0, or inf for no limit")
        return seconds

    def _lanes(self) -> frozenset[str]:
        text = self._text("LANES").lower() or "shm,direct"
        lanes = frozenset(word.strip() for word in text.split(","))
        if lanes == {"none"}:
            return frozenset()
        if lanes not in ({"shm", "direct"}, {"direct"}):
            raise self._refuse("LANES", "'shm,direct', 'direct' or 'none'")
        return lanes

    def _ports(self) -> range | None:
        text = self._text("PORTS")
        if not text:
            return None
        bounds = [part.strip() for part in text.replace(":", "-").split("-")]
        if len(bounds) <= 2 and all(part.isdecimal() for part in bounds):
            low, high = int(bounds[0]), int(bounds[-1])
            if 0 < low <= high < 65536:
                return range(low, high + 1)
        raise self._refuse("PORTS", "a port or a range of them, such as 50000-50099")
