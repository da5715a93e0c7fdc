"""What the launcher knows of a rank."""

from __future__ import annotations

from ..._bootstrap.supervisor import LauncherMessage
from .host import Host


class Rank:
    """One rank, as the launcher sees it."""

    def __init__(self, number: int, host: Host, program: int) -> None:
        self.number = number
        self.host = host
        self.program = program
        self.pid = 0
        #: The number of its connection to the agent, while it has one.
        self.connection: int | None = None
        #: Whether it is waiting for the others to start MPI.
        self.assembling = False
        #: Whether we ended that wait, because another rank was gone. It is not to blame.
        self.stranded = False
        #: How many worlds it has joined: a script may run one program after another.
        self.worlds = 0
        self.finalized = False
        #: The exit code of a script that SIGTERM has ended, while the program in it still runs.
        self.script_code: int | None = None
        #: How it ended, once it has: "exited with code 3".
        self.exit_text = ""

    @property
    def ended(self) -> bool:
        """Whether its process has exited, or has been lost with its host."""
        return bool(self.exit_text)

    def name(self) -> str:
        """Return "rank 2", with its host if that is not the launcher's."""
        return f"rank {self.number}" + (f" on {self.host}" if self.host.name else "")

    def tell(self, message: LauncherMessage) -> None:
        """Send the rank a message, if it has a connection."""
        if self.connection is not None:
            self.host.tell(message, self.connection)
