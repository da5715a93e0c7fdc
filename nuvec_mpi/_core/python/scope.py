"""The state of a context, and when it may be closed."""

from __future__ import annotations

from typing import Any

from .. import codes
from .endpoint import Endpoint
from .protocol import Numbering


class Scope:
    """The part of a context that its requests use."""

    def __init__(self, endpoint: Endpoint, owner: Any, numbering: Numbering, rank: int) -> None:
        self.endpoint = endpoint
        self.owner = owner
        self.numbering = numbering
        self.rank = rank
        self.troubled = True
        self.stopped = self.freeing = False
        self.open_requests: dict[Any, None] = {}
        #: How many persistent requests may yet be started.
        self.unreleased = 0

    def close_if_idle(self) -> bool:
        """Close the context unless a request needs it. Return whether it is closed."""
        if self.open_requests or self.unreleased:
            return False
        self.endpoint.protocol.close_context(self.numbering)
        return True

    def retire_if_idle(self) -> None:
        """Close a context that has been freed, when its last request has ended."""
        if self.freeing and not self.endpoint.protocol.closed and self.close_if_idle():
            self.freeing = False
            self.endpoint.events.add(codes.ON_RETIRED, self.numbering.id)

    def note_release(self) -> None:
        """Take note that a persistent request will not be started again."""
        self.unreleased -= 1
        self.retire_if_idle()
