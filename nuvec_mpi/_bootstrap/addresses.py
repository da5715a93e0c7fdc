"""Where a rank listens, and under which addresses its peers can reach it."""

from __future__ import annotations

import errno
import os
import socket
from collections.abc import Iterable

from .._base.deadline import Deadline
from .._base.errors import SettingError
from .._base.settings import Settings
from .sockets import lacks_descriptors, within

#: A numeric host and a port.
Address = tuple[str, int]

NOBODY, THIS_HOST, ANY_HOST = range(3)

_LOOPBACK = ("127.0.0.1", "::1")
_EVERYWHERE = ("::", "0.0.0.0")
_BACKLOG = 4096


def host_id() -> str:
    """Return a text that is equal in two processes only if they share a loopback interface."""
    try:
        with open("/proc/sys/kernel/random/boot_id", "rb") as file:
            boot = file.read().decode().strip()
        return f"{boot}/{os.stat('/proc/self/ns/net').st_ino}"
    except OSError:
        return socket.gethostname()


def show(address: Address) -> str:
    """Return "host:port", with brackets around an IPv6 host."""
    host, port = address
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def parse(text: str, name: str = "the coordinator") -> tuple[str, int]:
    """Return the host and the port of "host:port" or "[v6]:port"."""
    if not isinstance(text, str):
        raise TypeError(f'{name} must be a string "host:port", not {type(text).__name__}')
    host, _, port = text.strip().rpartition(":")
    bracketed = host.startswith("[") and host.endswith("]")
    host = host[1:-1] if bracketed else host
    if not host or (":" in host and not bracketed) or any(c in host for c in "/[] \0"):
        raise SettingError(f"{name} is {text!r}; expected host:port, or [address]:port for IPv6")
    if not (port.isdecimal() and len(port) <= 5 and 0 < int(port) < 65536):
        raise SettingError(f"{name} is {text!r}; expected host:port with a port from 1 to 65535")
    return host, int(port)


def family_of(host: str) -> socket.AddressFamily:
    """Return the address family of a numeric host."""
    return socket.AF_INET6 if ":" in host else socket.AF_INET


def is_loopback(host: str) -> bool:
    """Return whether a numeric host can be reached from this host only."""
    return host == "::1" or _plain(host).startswith("127.")


def reach(places: Iterable[Address]) -> int:
    """Return who can dial one of `places`: NOBODY, THIS_HOST or ANY_HOST."""
    return max((THIS_HOST if is_loopback(host) else ANY_HOST for host, _ in places), default=NOBODY)


def _plain(host: str) -> str:
    """Undo the disguise in which a dual-stack socket shows an IPv4 address."""
    return host.removeprefix("::ffff:") if "." in host else host


def _is_numeric(host: str) -> bool:
    try:
        socket.inet_pton(family_of(host), host.partition("%")[0])
    except (OSError, ValueError):
        return False
    return True


def resolve(host: str, deadline: Deadline) -> list[str]:
    """Return every numeric address of `host`, or raise OSError."""
    if _is_numeric(host):
        return [host]
    if host.lower() == "localhost":
        return list(_LOOPBACK)
    try:
        found = within(deadline, lambda: socket.getaddrinfo(host, None, type=socket.SOCK_STREAM))
    except (OSError, UnicodeError) as error:
        if host == socket.gethostname():
            return list(_LOOPBACK)
        raise OSError(getattr(error, "strerror", None) or str(error)) from None
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


def endpoint(address: Address) -> tuple[object, ...]:
    """Return what `bind` and `connect` take for `address`, keeping an IPv6 scope."""
    host, _, scope = address[0].partition("%")
    if not scope:
        return address
    return host, address[1], 0, int(scope) if scope.isdecimal() else socket.if_nametoindex(scope)


def _bind(host: str, port: int) -> socket.socket:
    sock = socket.socket(family_of(host))
    try:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        if host == "::":
            sock.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        sock.bind(endpoint((host, port)))
        sock.listen(_BACKLOG)
    except OSError:
        sock.close()
        raise
    sock.setblocking(False)
    return sock


def _is_absent(error: OSError) -> bool:
    """Return whether binding failed because this host lacks the address or its whole family."""
    return error.errno in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT, errno.EPROTONOSUPPORT)


def _bind_any(hosts: Iterable[str], port: int) -> socket.socket:
    *preferred, last = hosts
    for host in preferred:
        try:
            return _bind(host, port)
        except OSError as error:
            if not _is_absent(error):
                raise
    return _bind(last, port)


def listen(
    local: bool, settings: Settings, ports: Iterable[int] | None = None, any_interface: bool = False
) -> socket.socket:
    """Return a non-blocking listener: on loopback if `local`, else where the settings say.

    It takes the first free port of `ports`, which default to NUVEC_MPI_PORTS across hosts.
    """
    hosts: Iterable[str] = _LOOPBACK if local else _EVERYWHERE
    if settings.interface and not (local or any_interface):
        from .interfaces import chosen  # here, to keep start-up short

        hosts = chosen(settings.interface)
    if ports is None:
        ports = [0] if local else settings.ports or [0]
    tried = []
    for port in ports:
        try:
            return _bind_any(hosts, port)
        except OSError as error:
            if lacks_descriptors(error):
                raise
            tried.append(port)
            why = error.strerror
    where = f"cannot listen on {socket.gethostname()}"
    if settings.ports and tried[0] in settings.ports:
        span = f"{settings.ports[0]}-{settings.ports[-1]}"
        raise SettingError(
            f"{where}: no port of NUVEC_MPI_PORTS ({span}) is free ({why}). "
            "Each rank on a host needs one"
        )
    raise SettingError(f"{where}, at port {', '.join(map(str, tried))}: {why}")


def listen_as_coordinator(host: str, numeric: list[str], port: int) -> list[socket.socket]:
    """Return listeners for a coordinator whose `host` resolves here to `numeric`.

    Other hosts may resolve a name differently (here it is often 127.0.1.1), so for any name
    but localhost this listens on every interface.
    """
    listeners: list[socket.socket] = []
    try:
        if not _is_numeric(host) and host.lower() != "localhost":
            return [_bind_any(_EVERYWHERE, port)]
        for each in numeric:
            try:
                listeners.append(_bind(each, port))
            except OSError as error:
                if not _is_absent(error) or (not listeners and each == numeric[-1]):
                    raise
    except OSError as error:
        for listener in listeners:
            listener.close()
        if lacks_descriptors(error):
            raise
        why = error.strerror
        if error.errno == errno.EADDRINUSE:
            why = f"port {port} is already in use. Choose another, or end the job that holds it"
        elif _is_absent(error):
            why = f"{host} is not an address of {socket.gethostname()}, where rank 0 runs"
        raise SettingError(f"rank 0 cannot listen on {show((host, port))}: {why}") from None
    return listeners


def narrowed(listener: socket.socket, peers: Iterable[socket.socket]) -> socket.socket | None:
    """Return `listener`, or one on loopback in its place if all of `peers` are on this host."""
    host, port = listener.getsockname()[:2]
    if is_loopback(host):
        return listener
    try:
        ends = [(_plain(sock.getsockname()[0]), sock.getpeername()[0]) for sock in peers]
    except OSError:
        return listener
    if not all(is_loopback(far) or _plain(far) == near for near, far in ends):
        return listener
    listener.close()
    try:
        return _bind_any([*(near for near, _ in ends if is_loopback(near)), *_LOOPBACK], port)
    except OSError:
        return None


def reachable_at(
    listener: socket.socket, settings: Settings, toward: socket.socket | None = None
) -> list[Address]:
    """Return the addresses of `listener` for peers to try, best first.

    `toward` is a connection to a peer, whose near end is therefore known to work.
    """
    host, port = listener.getsockname()[:2]
    if host not in _EVERYWHERE:
        return [(host, port)]
    from .interfaces import chosen, interfaces  # here, to keep start-up short

    if settings.interface:
        hosts = chosen(settings.interface)
    else:
        hosts = [_plain(toward.getsockname()[0])] if toward else []
        hosts += [address for _, address in interfaces()]
        hosts = [each for each in hosts if not is_loopback(each)] or list(_LOOPBACK)
    return [(each, port) for each in dict.fromkeys(hosts) if host == "::" or ":" not in each]
