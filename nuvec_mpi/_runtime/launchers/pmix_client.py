"""Just enough of libpmix, through ctypes, to learn of the job and pass rank 0's card around."""

from __future__ import annotations

import ctypes
import glob
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from ..._base.deadline import Deadline
from ..._bootstrap.sockets import within
from . import lineage
from .base import text

_KEY = b"nuvec.card"
_STRING = 3
#: The types of the numbers that describe a job: int, int32, uint16 and uint32.
_NUMBERS = {6: ctypes.c_int, 9: ctypes.c_int32, 13: ctypes.c_uint16, 14: ctypes.c_uint32}
_NO_OPTIONS = (None, ctypes.c_size_t(0))
_GLOBAL = 3
_EVERY_RANK = 0xFFFFFFFE
#: Where launchers keep the library, under their `lib`. Open MPI 4 may have only the component.
_PLACES = ("libpmix.so.2", "openmpi/libpmix.so.2", "libpmix.2.dylib", "openmpi/mca_pmix_pmix3x.so")


class _Proc(ctypes.Structure):
    _fields_ = (("namespace", ctypes.c_char * 256), ("rank", ctypes.c_uint32))


class _Value(ctypes.Structure):
    _fields_ = (
        ("type", ctypes.c_uint16),
        ("string", ctypes.c_char_p),
        ("rest_of_union", ctypes.c_char * 64),
    )


class Facts(NamedTuple):
    """What a PMIx server says of a job. It may leave any of it out."""

    size: int | None
    local_size: int | None
    universe_size: int | None
    appnum: int | None


def _candidates() -> Iterator[str]:
    """Yield libraries to try: the launcher's own first, since it surely speaks its version."""
    folders = [text("OMPI_LIBDIR_LOC")]
    for pid in lineage.ancestors():
        with suppress(OSError), open(f"/proc/{pid}/maps", errors="replace") as maps:
            for path in dict.fromkeys(line.split(None, 5)[-1].rstrip("\n") for line in maps):
                if os.path.basename(path).startswith(("libpmix.", "libpmix-", "mca_pmix_pmix")):
                    yield path
        with suppress(OSError):
            folders.append(os.path.dirname(os.readlink(f"/proc/{pid}/exe")) + "/../lib")
    yield from (os.path.join(folder, place) for folder in folders if folder for place in _PLACES)
    yield from ("libpmix.so.2", "libpmix.2.dylib")
    yield from glob.glob("/usr/lib/*/pmix*/lib/libpmix.so.2")


def load() -> ctypes.CDLL | None:
    """Return a library that has the PMIx client, if there is one."""
    for path in _candidates():
        with suppress(OSError):
            # Its plug-ins look its symbols up globally.
            library = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
            if hasattr(library, "PMIx_Init") or hasattr(library, "OPAL_MCA_PMIX3X_PMIx_Init"):
                return library
    return None


class Client:
    """One short session with the launcher's PMIx server."""

    def __init__(self, library: ctypes.CDLL, deadline: Deadline) -> None:
        self._library = library
        self._prefix = "PMIx_" if hasattr(library, "PMIx_Init") else "OPAL_MCA_PMIX3X_PMIx_"
        self._deadline = deadline
        self._connected_pid: int | None = None

    def publish(self, card: str) -> None:
        """As rank 0, hand `card` to every rank."""
        within(self._deadline, lambda: self._session(card))

    def fetch(self) -> str:
        """As any other rank, return rank 0's card."""
        return within(self._deadline, lambda: self._session(None))

    def connect(self) -> Facts:
        """Return what the server says of this rank's job, and stay connected until `disconnect`.

        Sessions in the meantime share the connection. A rank that hung up and called again
        would make the other ranks' fence fail.
        """
        return within(self._deadline, self._read_facts)

    def disconnect(self) -> None:
        """Undo `connect`, if that has not been done."""
        if self._connected_pid == os.getpid():
            self._connected_pid = None
            with suppress(ConnectionError):
                self._call("Finalize", *_NO_OPTIONS)

    def _call(self, name: str, *arguments: object) -> None:
        if status := getattr(self._library, self._prefix + name)(*arguments):
            raise ConnectionError(f"PMIx_{name} of {self._library._name} failed with {status}")

    @contextmanager
    def _connected(self) -> Iterator[_Proc]:
        me = _Proc()
        self._call("Init", ctypes.byref(me), *_NO_OPTIONS)
        try:
            yield me
        finally:
            with suppress(ConnectionError):
                self._call("Finalize", *_NO_OPTIONS)

    def _get(self, owner: _Proc, key: bytes) -> _Value:
        found = ctypes.POINTER(_Value)()
        self._call("Get", ctypes.byref(owner), key, *_NO_OPTIONS, ctypes.byref(found))
        return found.contents

    def _number(self, owner: _Proc, key: bytes) -> int | None:
        with suppress(ConnectionError):
            value = self._get(owner, key)
            if value.type in _NUMBERS:
                return _NUMBERS[value.type].from_buffer(value, _Value.string.offset).value
        return None

    def _read_facts(self) -> Facts:
        me = _Proc()
        self._call("Init", ctypes.byref(me), *_NO_OPTIONS)
        self._connected_pid = os.getpid()
        job = _Proc(me.namespace, _EVERY_RANK)
        return Facts(
            self._number(job, b"pmix.job.size"),
            self._number(job, b"pmix.local.size"),
            self._number(job, b"pmix.univ.size"),
            self._number(me, b"pmix.appnum"),
        )

    def _session(self, card: str | None) -> str:
        with self._connected() as me:
            everyone = (ctypes.byref(_Proc(me.namespace, _EVERY_RANK)), ctypes.c_size_t(1))
            if card is not None:
                value = _Value(_STRING, card.encode())
                self._call("Put", ctypes.c_uint8(_GLOBAL), _KEY, ctypes.byref(value))
            self._call("Commit")
            self._call("Fence", *everyone, *_NO_OPTIONS)
            if card is None:
                found = self._get(_Proc(me.namespace, 0), _KEY)
                card = found.string.decode() if found.type == _STRING else ""
            # The card is fetched on demand, so rank 0 stays until all have it.
            self._call("Fence", *everyone, *_NO_OPTIONS)
            return card
