"""Speaking to a launcher from a child process, so that a real MPI library still can."""

from __future__ import annotations

import os
import pickle
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

Result = TypeVar("Result")


def call_in_child(function: Callable[[], Result]) -> Result:
    """Return or raise what `function` does in a forked child. It must keep a deadline.

    If the child dies, raise ChildProcessError.
    """
    reader, writer = os.pipe()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # it needs no other thread's locks
        child = os.fork()
    if child == 0:
        try:
            os.write(writer, pickle.dumps(_outcome(function)))
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, "rb") as pipe:
        answer = pipe.read()
    with suppress(ChildProcessError):  # the program may ignore SIGCHLD
        os.waitpid(child, 0)
    if not answer:
        raise ChildProcessError("the process that asked it died")
    outcome: Result | Exception = pickle.loads(answer)
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _outcome(function: Callable[[], Result]) -> Result | Exception:
    try:
        return function()
    except Exception as error:
        return error
