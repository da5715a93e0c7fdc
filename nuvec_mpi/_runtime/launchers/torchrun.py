"""PyTorch's torchrun."""

from __future__ import annotations

from ..._base.errors import SettingError
from .base import Placement, number, place, text
from .meeting import Searching


class Torchrun(Searching):
    """A worker of torchrun. MASTER_PORT is torch's own, so it only helps to name the job."""

    launcher = "torchrun"

    def __init__(self) -> None:
        super().__init__(*place("RANK", "WORLD_SIZE"))
        # The run id is "none" for every job with a static rendezvous.
        self.job = f"torchrun {text('TORCHELASTIC_RUN_ID')} {text('MASTER_PORT')}"
        self.avoided = [number("MASTER_PORT")] if text("MASTER_PORT") else []
        local = self.size == 1 or text("LOCAL_WORLD_SIZE") == str(self.size)
        self.hosts = [] if local else [text("MASTER_ADDR").strip("[]")]
        if self.hosts == [""]:
            raise SettingError(
                f"torchrun started this process as rank {self.rank} of {self.size}, "
                "but MASTER_ADDR is not set, so it cannot find rank 0"
            )


def detect() -> Placement | None:
    """Return this process's place under torchrun. RANK and WORLD_SIZE alone prove nothing."""
    return (
        Torchrun() if text("TORCHELASTIC_RUN_ID") and (text("RANK") or text("WORLD_SIZE")) else None
    )
