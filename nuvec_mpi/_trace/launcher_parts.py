"""What tracing needs of the launcher, which is a layer above it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

from .._bootstrap.supervisor import LauncherMessage


class EventLoop(Protocol):
    """An agent's event loop."""

    def on_readable(self, fd: int, callback: Callable[[], object] | None) -> None: ...

    def later(self, seconds: float, callback: Callable[[], object]) -> object: ...

    def close_fd(self, fd: int) -> None: ...


class LauncherChannel(Protocol):
    """An agent's channel to the launcher."""

    unsent: bytearray

    def send(self, message: LauncherMessage) -> None: ...


class TracedHost(Protocol):
    """The launcher's handle on an agent. `name` is empty for the launcher's own host."""

    name: str

    def send(self, event: str, **fields: object) -> None: ...

    def tell(self, message: LauncherMessage, connection: int) -> None: ...


class TracedRank(Protocol):
    """A rank, as the launcher sees it."""

    number: int

    @property
    def host(self) -> TracedHost: ...

    def name(self) -> str: ...
