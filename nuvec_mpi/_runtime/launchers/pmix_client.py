"""Just enough of libpmix, through ctypes, to pass one string from rank 0 to the others."""

from __future__ import annotations

import ctypes
import glob
import os
from collections.abc import Iterator
from contextlib import suppress

from ..._base.deadline import Deadline
from ..._bootstrap.sockets import within
from . import lineage
from .base import text

_KEY = b"nuvec.card"
_STRING = 3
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

    def publish(self, card: str) -> None:
        """As rank 0, hand `card` to every rank."""
        within(self._deadline, lambda: self._session(card))

    def fetch(self) -> str:
        """As any other rank, return rank 0's card."""
        return within(self._deadline, lambda: self._session(None))

    def _call(self, name: str, *arguments: object) -> None:
        if status := getattr(self._library, self._prefix + name)(*arguments):
            raise ConnectionError(f"PMIx_{name} of {self._library._name} failed with {status}")

    def _session(self, card: str | None) -> str:
        no_options = (None, ctypes.c_size_t(0))
        me = _Proc()
        self._call("Init", ctypes.byref(me), *no_options)
        try:
            everyone = (ctypes.byref(_Proc(me.namespace, _EVERY_RANK)), ctypes.c_size_t(1))
            if card is not None:
                value = _Value(_STRING, card.encode())
                self._call("Put", ctypes.c_uint8(_GLOBAL), _KEY, ctypes.byref(value))
            self._call("Commit")
            self._call("Fence", *everyone, *no_options)
            if card is None:
                found = ctypes.POINTER(_Value)()
                root = ctypes.byref(_Proc(me.namespace, 0))
                self._call("Get", root, _KEY, *no_options, ctypes.byref(found))
                card = found.contents.string.decode() if found.contents.type == _STRING else ""
            # The card is fetched on demand, so rank 0 stays until all have it.
            self._call("Fence", *everyone, *no_options)
            return card
        finally:
            with suppress(ConnectionError):
                self._call("Finalize", *no_options)
