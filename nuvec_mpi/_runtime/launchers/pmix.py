"""PMIx: Open MPI's mpirun, `srun --mpi=pmix`, prterun and their like."""

from __future__ import annotations

import atexit
import hashlib
import os
import time
from contextlib import suppress
from functools import cache
from itertools import accumulate

from ..._base.deadline import Deadline
from ..._base.settings import Settings
from ..._bootstrap.side_channel.channel import SideChannel
from .. import keys
from . import slurm
from .base import Placement, number, optional_number, place, text
from .meeting import host_by_card, join_by_card, never_came


class Pmix(Placement):
    """A rank that gets rank 0's card from the job's own folder, or across hosts from libpmix."""

    launcher = "pmix"

    def __init__(self, rank: int, size: int, reason: str, local: bool) -> None:
        super().__init__(rank, size, reason)
        self._local = local
        self._appnum = 0
        self._universe_size: int | None = None
        folder = text("PMIX_SERVER_TMPDIR")
        # One server's folder can serve several jobs.
        job = hashlib.sha256(os.fsencode(text("PMIX_NAMESPACE"))).hexdigest()[:16]
        usable = local and folder and os.access(folder, os.W_OK | os.X_OK)
        self._card_file = os.path.join(folder, f"nuvec-mpi-{job}") if usable else None

    def appnum(self) -> int | None:
        return self._appnum

    def universe_size(self) -> int | None:
        return super().universe_size() or self._universe_size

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
            return self._meet_without_library(settings, deadline)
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

    def _meet_without_library(self, settings: Settings, deadline: Deadline) -> SideChannel:
        raise self._stranded("no libpmix was found. Put its folder in LD_LIBRARY_PATH")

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


class OpenMpi(Pmix):
    """A rank of Open MPI's mpirun, whose variables say all about the job."""

    def __init__(self) -> None:
        rank, size, reason = place("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")
        super().__init__(rank, size, reason, text("OMPI_COMM_WORLD_LOCAL_SIZE") == str(size))
        self._universe_size = optional_number("OMPI_UNIVERSE_SIZE")
        counts = (int(each) for each in text("OMPI_APP_CTX_NUM_PROCS").split() if each.isdecimal())
        self._appnum = sum(end <= rank for end in accumulate(counts))


class SlurmPmix(Pmix):
    """A task of `srun --mpi=pmix`."""

    def __init__(self) -> None:
        super().__init__(*place("PMIX_RANK", "SLURM_STEP_NUM_TASKS"), slurm.on_one_node())
        self._universe_size = self.size

    def _meet_without_library(self, settings: Settings, deadline: Deadline) -> SideChannel:
        return slurm.Step()._meet(settings, deadline)


class Asked(Pmix):
    """A rank of any other PMIx launcher, such as prterun. Only its server knows the size."""

    has_used_pmix = True

    def __init__(self) -> None:
        from . import pmix_client, unsupported  # here, to keep start-up short

        rank = number("PMIX_RANK")
        try:
            if (library := pmix_client.load()) is None:
                raise ConnectionError("no libpmix was found; put its folder in LD_LIBRARY_PATH")
            self._client = pmix_client.Client(library, Deadline(Settings().connect_timeout))
            atexit.register(self._client.disconnect)  # the launcher fails a rank that does not
            facts = self._client.connect()
            if facts.size is None or facts.size <= rank:
                raise ConnectionError(f"it says {facts.size}")
        except OSError as error:
            why = f"it did not say if this is one of several ranks ({str(error) or 'no answer'})"
            raise unsupported.refusal("a PMIx launcher", "PMIX_RANK", why=why) from None
        reason = f"PMIX_RANK={rank}, and the PMIx server counts {facts.size}"
        super().__init__(rank, facts.size, reason, facts.local_size == facts.size)
        self._universe_size, self._appnum = facts.universe_size, facts.appnum or 0

    def assemble(self, settings: Settings) -> SideChannel:
        try:
            return super().assemble(settings)
        finally:
            self._client.disconnect()


@cache
def _asked(namespace: str, rank: str) -> Asked:
    return Asked()


def detect() -> Placement | None:
    """Return this process's place under a launcher that speaks PMIx."""
    namespace, rank = text("PMIX_NAMESPACE"), text("PMIX_RANK")
    # An srun inside a job of Open MPI inherits that job's variables, but names its own space.
    by_slurm = namespace.startswith("slurm.")
    if text("OMPI_COMM_WORLD_RANK") and not by_slurm:
        return OpenMpi()
    if not (rank and namespace):
        return None
    if not by_slurm and Settings().transport == "mpi":
        # MPI_Init fails in a process that has used PMIx.
        return Placement(number("PMIX_RANK"), 1, f"PMIX_RANK={rank}; the library asks for the size")
    if not by_slurm:
        return _asked(namespace, rank)
    # A step without PMIx inherits the variables of the shell in which its srun was typed.
    job, _, step = namespace.removeprefix("slurm.pmix.").partition(".")
    inherited = job == text("SLURM_JOB_ID") and step != text("SLURM_STEP_ID")
    return SlurmPmix() if slurm.in_step() and not inherited else None
