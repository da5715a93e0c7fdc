"""How a rank can end, as data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from enum import Enum

from .._base.errors import Fault
from .._base.stacks import Stack
from .._base.startup import NamedTuple
from .peers import PeerId
from .signature import Signature, Topic


class Ending(Enum):
    """The ways in which a rank ends."""

    FINISHED = "it reached the end of its program, or called Finalize"
    LEFT = "it called sys.exit(0)"
    SEEMS_FINISHED = "it is gone without an error, but only a launcher knows its exit code"
    SEEMS_LEFT = "it raised SystemExit, whose code only a launcher knows"
    FAILED = "it raised, aborted, exited with an error or was killed"
    INTERRUPTED = "it raised KeyboardInterrupt"
    VANISHED = "its link ended without a word"


#: Without an error, as far as is known.
_CLEAN = {Ending.FINISHED, Ending.LEFT, Ending.SEEMS_FINISHED, Ending.SEEMS_LEFT}
#: Somebody else may know more, as the launcher does of an exit code.
_VAGUE = {Ending.SEEMS_FINISHED, Ending.SEEMS_LEFT, Ending.VANISHED}
#: By choice, but before the end of its program.
_EARLY = {Ending.LEFT, Ending.SEEMS_LEFT}


class PeerExit(NamedTuple):
    """How one rank ended."""

    #: The rest of a sentence that starts with the rank: "was killed by SIGKILL".
    text: str
    ending: Ending = Ending.FAILED
    #: The traceback, if an exception has ended it.
    traceback: str = ""
    #: It is the rank's own account, in its goodbye.
    own: bool = False
    #: If so: how many collectives it made on each context, and the latest ones.
    made: Mapping[int, int] = {}
    recent_collectives: Mapping[Topic, tuple[Signature, Stack]] = {}
    #: The latest collective that failed on each context: the context, the call and the error.
    failures: Sequence[tuple[int, int, Fault]] = ()
    #: The ranks that it has messages for, but no link to yet.
    owes: Sequence[PeerId] = ()
    #: If it only ended because these ranks had failed.
    blames: tuple[int, ...] = ()
    #: It has failed only by its exit code, which is no reason to stop the ranks that can go on.
    by_choice: bool = False
    #: It stays in `Finalize` until all ranks have ended, and will tell its links when they have.
    waits: bool = False

    @property
    def clean(self) -> bool:
        """Whether it ended by choice and without an error."""
        return self.ending in _CLEAN

    @property
    def vague(self) -> bool:
        """Whether a better account may yet come."""
        return self.ending in _VAGUE

    @property
    def early(self) -> bool:
        """Whether it left before the end of its program."""
        return self.ending in _EARLY

    @property
    def story(self) -> str:
        """The text, with the traceback."""
        return f"{self.text}:\n{self.traceback}" if self.traceback else self.text

    @property
    def may_follow_interrupt(self) -> bool:
        """Whether Ctrl-C may be the cause. A program that catches it then ends by choice."""
        return self.ending is Ending.INTERRUPTED or (self.own and not self.traceback)

    def outweighs(self, old: PeerExit) -> bool:
        """Return whether this account is to replace an earlier one."""
        # Its own account of a failure beats an exit code; anything beats a closed socket.
        richer = self.own and not old.own and (old.clean or not self.clean)
        return richer or (old.vague and not self.vague) or (old.clean and not self.clean)
