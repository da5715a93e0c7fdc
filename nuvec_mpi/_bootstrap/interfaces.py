"""This host's network interfaces. Only jobs that span hosts need them."""

from __future__ import annotations

import ctypes
import fnmatch
import ipaddress
import os
import socket
import sys

from .._base.errors import SettingError

_UP, _RUNNING = 0x1, 0x40
#: Bridges for containers and virtual machines, which often have the same address on every host.
_HOST_ONLY = ("docker", "br-", "virbr", "cni", "podman", "lxc", "lxd", "vmnet", "vboxnet")


class _Entry(ctypes.Structure):
    """The start of `struct ifaddrs`, which Linux and macOS share."""

    _fields_ = (
        ("next", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("flags", ctypes.c_uint),
        ("address", ctypes.c_void_p),
    )


def _numeric(sockaddr: int) -> str | None:
    head = ctypes.string_at(sockaddr, 2)
    family = int.from_bytes(head, sys.byteorder) if sys.platform == "linux" else head[1]
    if family == socket.AF_INET:
        return socket.inet_ntop(family, ctypes.string_at(sockaddr + 4, 4))
    if family == socket.AF_INET6:
        text = socket.inet_ntop(family, ctypes.string_at(sockaddr + 8, 16))
        # A link-local address needs a scope, which means nothing on another host.
        return None if ipaddress.ip_address(text).is_link_local else text
    return None


def interfaces() -> list[tuple[str, str]]:
    """Return (name, address) for each address of each working interface, likeliest first."""
    libc = ctypes.CDLL(None, use_errno=True)
    first = ctypes.c_void_p()
    if libc.getifaddrs(ctypes.byref(first)) != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    found = []
    try:
        at = first.value
        while at:
            entry = _Entry.from_address(at)
            if entry.flags & _UP and entry.address and (address := _numeric(entry.address)):
                name = os.fsdecode(entry.name)
                doubts = (not entry.flags & _RUNNING, name.startswith(_HOST_ONLY), ":" in address)
                found.append((doubts, name, address))
            at = entry.next
    finally:
        libc.freeifaddrs(first)
    return [(name, address) for _, name, address in sorted(found, key=lambda item: item[0])]


def _selects(word: str, name: str, address: str) -> bool:
    try:
        return ipaddress.ip_address(address) in ipaddress.ip_network(word, strict=False)
    except ValueError:
        return fnmatch.fnmatchcase(name, word)


def chosen(choice: str) -> list[str]:
    """Return the addresses that NUVEC_MPI_INTERFACE selects: names, addresses or subnets."""
    known = interfaces()
    words = [word.strip() for word in choice.split(",")]
    picked = [address for word in words for name, address in known if _selects(word, name, address)]
    if not picked:
        listed = ", ".join(f"{name} ({address})" for name, address in known)
        raise SettingError(
            f"NUVEC_MPI_INTERFACE is {choice!r}, which matches no interface that is up on "
            f"{socket.gethostname()}. It has {listed or 'none'}"
        )
    return list(dict.fromkeys(picked))
