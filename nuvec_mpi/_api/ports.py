"""Ports, at which jobs that were started apart meet, and the names that lead to them."""

from __future__ import annotations

from .handle import as_text
from .info import INFO_NULL, Info, hints_of

__all__ = ["Close_port", "Lookup_name", "Open_port", "Publish_name", "Unpublish_name"]


def Open_port(info: Info = INFO_NULL) -> str:
    """Start to listen for `Connect`, and return the port's name, which holds no secret."""
    from .._dynamic import ports  # here, to keep start-up short

    hints_of(info)
    return ports.open_port()


def Close_port(port_name: str) -> None:
    """Stop listening at a port. Communicators that were made through it go on."""
    from .._dynamic import ports  # here, to keep start-up short

    ports.close_port(as_text(port_name))


def Publish_name(service_name: str, port_name: str, info: Info = INFO_NULL) -> None:
    """Let this user's other jobs look up a port, for as long as this process lives."""
    from .._dynamic import names  # here, to keep start-up short

    hints_of(info)
    names.publish(as_text(service_name), as_text(port_name))


def Unpublish_name(service_name: str, port_name: str, info: Info = INFO_NULL) -> None:
    """Undo a `Publish_name`."""
    from .._dynamic import names  # here, to keep start-up short

    hints_of(info)
    names.unpublish(as_text(service_name), as_text(port_name))


def Lookup_name(service_name: str, info: Info = INFO_NULL) -> str:
    """Return the port that is published under a name."""
    from .._dynamic import names  # here, to keep start-up short

    hints_of(info)
    return names.lookup(as_text(service_name))
