"""The program of a rank that `nuvec_mpi.run` has started."""

from __future__ import annotations

import io
import os
import pickle
import select
import sys
from importlib import import_module
from typing import Any

from .._runtime.world import without_our_frames
from .._transport.supervisor import VARIABLE, Supervisor
from . import parcels

#: True while the function is being loaded, which imports the caller's modules.
loading = False


def main() -> None:
    """Fetch the call, make it, and send back how it went."""
    line = Supervisor(os.environ[VARIABLE], int(os.environ["NUVEC_MPI_RANK"]), "run")
    import_module("nuvec_mpi.MPI")
    pid = os.getpid()
    classes: list[type] = []
    try:
        fn, args, classes = _load(line)
        answer = _packed(fn(*args), classes)
    except BaseException as error:
        if os.getpid() == pid and not isinstance(error, SystemExit):
            assert error.__traceback__ is not None
            error.__traceback__ = error.__traceback__.tb_next  # leave this frame out
            report = parcels.pack_error(without_our_frames(error), classes)
            _send(line, "error", pickle.dumps(report))
        raise
    if os.getpid() == pid:
        _send(line, "result", answer)


def _load(line: Supervisor) -> tuple[Any, ...]:
    global loading
    file = io.BytesIO()
    poller = select.poll()
    poller.register(line, select.POLLIN)
    while True:  # the launcher answers every request, and its agent ends us if it dies
        line.send({"event": "fetch", "start": file.tell()})
        while not (pieces := line.receive()):
            if pieces is None:
                sys.exit("the caller of nuvec_mpi.run is gone")
            poller.poll()
        if file.write(pieces[0]["data"]) < parcels.PIECE:
            break
    file.seek(0)
    loading = True
    try:
        return parcels.unpack_call(file)
    finally:
        loading = False


def _packed(result: object, classes: list[type]) -> bytes:
    try:
        return parcels.pack_answer(result, classes)
    except Exception as error:
        text = f"the function's result, a {type(result).__name__}, can't be pickled: {error}"
        raise TypeError(text) from None


def _send(line: Supervisor, kind: str, data: bytes) -> None:
    for start in range(0, len(data), parcels.PIECE):
        line.send({"event": "piece", "data": data[start : start + parcels.PIECE]})
    line.send({"event": "end", "kind": kind})
