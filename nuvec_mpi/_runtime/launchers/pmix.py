"""PMIx: Open MPI's mpirun, and `srun --mpi=pmix`."""

from __future__ import annotations

import hashlib
import os
import time
from contextlib import suppress

from ..._base.deadline import Deadline
from ..._base.errors import SettingError
from ..._base.settings import Settings
from ..._bootstrap.side_channel.channel import SideChannel
from .. import keys
from . import slurm
from .base import Placement, number, place, text
from .meeting import host_by_card, join_by_card, never_came


class Pmix(Placement):
    """A rank that gets rank 0's card from the job's own folder, or across hosts from libpmix."""

    launcher = "pmix"

    def __init__(self, rank: int, size: int, reason: str, local: bool, step: bool) -> None:
        super().__init__(rank, size, reason)
        self._local = local
        self._step = step
        folder = text("PMIX_SERVER_TMPDIR")
        # One server's folder can serve several jobs.
        job = hashlib.sha256(os.fsencode(text("PMIX_NAMESPACE"))).hexdigest()[:16]
        usable = local and folder and os.access(folder, os.W_OK | os.X_OK)
        self._card_file = os.path.join(folder, f"nuvec-mpi-{job}") if usable else None

    def describe(self, settings: Settings) -> list[tuple[str, str]]:
        way = self._card_file or "libpmix"
        return [
            ("coordinator", f"a free port of rank 0, announced through {way}"),
            ("key", "made by rank 0, passed the same way"),
        ]

    def spans_hosts(self) -> bool | None:
        return not self._local

    def _meet(self, settings: Settings, deadline: Deadline) -> SideChannel:
        if self._card_file:
            return self._meet_by_file(self._card_file, settings, deadline)
        from . import pmix_client  # here, to keep start-up short

        if not text("PMIX_NAMESPACE"):
            raise self._stranded("PMIX_NAMESPACE is not set")
        library = pmix_client.load()
        if library is None:
            if self._step:
                return slurm.Step()._meet(settings, deadline)
            raise self._stranded("no libpmix was found. Put its folder in LD_LIBRARY_PATH")
        client = pmix_client.Client(library, deadline)
        try:
            if self.rank == 0:
                return host_by_card(self.size, self._local, settings, deadline, client.publish)
            return join_by_card(self.rank, self.size, client.fetch(), deadline)
        except ConnectionError as error:
            raise self._stranded(str(error)) from None
        except TimeoutError:
            others = (rank for rank in range(self.size) if rank != self.rank)
            what = f"at least one of the {self.size} ranks did not reach the PMIx fence"
            raise never_came(what, deadline, others) from None

    def _meet_by_file(self, path: str, settings: Settings, deadline: Deadline) -> SideChannel:
        def publish(card: str) -> None:
            keys.write_private(path, card.encode(), replace=True)

        def withdraw() -> None:
            with suppress(FileNotFoundError):
                os.unlink(path)

        if self.rank == 0:
            try:
                # Withdrawn before any rank goes on, so a script's next program never reads it.
                return host_by_card(self.size, True, settings, deadline, publish, withdraw)
            finally:
                withdraw()
        while not deadline.expired():
            try:
                card = keys.read_private(path).decode()
            except FileNotFoundError:
                time.sleep(min(deadline.nap(), self.size * 0.0005 * (1 + deadline.elapsed)))
            else:
                return join_by_card(self.rank, self.size, card, deadline)
        raise never_came("rank 0 did not announce itself", deadline, [0])


def detect() -> Placement | None:
    """Return this process's place under a launcher that speaks PMIx."""
    # An srun inside a job of Open MPI inherits that job's variables, but names its own space.
    by_slurm = text("PMIX_NAMESPACE").startswith("slurm.")
    if text("OMPI_COMM_WORLD_RANK") and not by_slurm:
        rank, size, reason = place("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")
        local = text("OMPI_COMM_WORLD_LOCAL_SIZE") == str(size)
        return Pmix(rank, size, reason, local, step=False)
    if not (text("PMIX_RANK") and text("PMIX_NAMESPACE")):
        return None
    if slurm.in_step():
        return Pmix(*place("PMIX_RANK", "SLURM_STEP_NUM_TASKS"), slurm.on_one_node(), step=True)
    if number("PMIX_RANK") > 0:
        raise SettingError(
            f"PMIX_RANK is {text('PMIX_RANK')}, so this process is one of several, but neither "
            "OMPI_COMM_WORLD_SIZE nor a Slurm step says of how many. "
            "Set NUVEC_MPI_RANK, NUVEC_MPI_SIZE and NUVEC_MPI_COORDINATOR"
        )
    return None
