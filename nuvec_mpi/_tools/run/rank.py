"""The program of a rank that `nuvec_mpi.run` has started."""

from __future__ import annotations

import os
import pickle
import sys
from importlib import import_module
from typing import IO, Any

from ..._runtime.world import without_our_frames
from . import serialize
from .result_file import ResultFile

#: True while the function is being loaded, which imports the caller's modules.
loading = False


def main() -> None:
    """Fetch the call, make it, and leave word of how it went."""
    path, ranks, rank = sys.argv[1], int(sys.argv[2]), int(os.environ["NUVEC_MPI_RANK"])
    with open(path, "r+b") as file:
        _serve(ResultFile(file, path, ranks), rank)


def _serve(results: ResultFile, rank: int) -> None:
    import_module("nuvec_mpi.MPI")
    pid = os.getpid()
    classes: serialize.Classes = {}
    try:
        fn, args, classes = load(results.at_call())
        answer = packed(fn(*args), classes)
    except BaseException as error:
        if os.getpid() == pid and not isinstance(error, SystemExit):
            assert error.__traceback__ is not None
            error.__traceback__ = error.__traceback__.tb_next  # leave this frame out
            report = serialize.pack_error(without_our_frames(error), classes)
            results.add(rank, pickle.dumps(report), failed=True)
        raise
    if os.getpid() == pid:
        results.add(rank, answer, failed=False)


def load(file: IO[bytes]) -> tuple[Any, ...]:
    """Return the function, its arguments and the caller's classes."""
    global loading
    loading = True
    try:
        return serialize.unpack_call(file)
    finally:
        loading = False


def packed(
    result: object, classes: serialize.Classes, what: str = "the function's result"
) -> bytes:
    """Return a result as bytes for the caller, or say why it can't be sent."""
    try:
        return serialize.pack_answer(result, classes)
    except Exception as error:
        text = f"{what}, a {type(result).__name__}, can't be pickled: {error}"
        raise TypeError(text) from None
