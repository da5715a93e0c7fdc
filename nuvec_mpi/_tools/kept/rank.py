"""The program of a rank that is kept: it makes one call after another."""

from __future__ import annotations

import faulthandler
import os
import pickle
import select
import signal
import sys
import threading
from collections.abc import Iterator
from importlib import import_module
from typing import Any

from ..._bootstrap.supervisor import VARIABLE, LauncherMessage, Supervisor
from ..._core.guard import SignalsHeld
from ..._engine import sites
from ..._runtime.exits import flush_output
from ..run import rank as run_rank
from ..run import serialize
from ..run.result_file import ResultFile
from ..sync.sync_points import SyncPoints, Trouble
from . import failures, variables

#: The purposes of a rank's connections.
ORDERS, DISPLAYS = "orders", "displays"

_server: _Server | None = None


def main() -> None:
    """Join the job, and serve the caller until it has had enough."""
    global _server
    signal.signal(signal.SIGINT, _ignore)
    faulthandler.enable(all_threads=False)  # so that a crash shows its line
    vars(import_module("nuvec_mpi.MPI"))["Finalize"] = _decline_to_finalize
    _server = _Server(int(os.environ["NUVEC_MPI_RANK"]), int(os.environ["NUVEC_MPI_SIZE"]))
    _server._serve()


def show(item: object) -> None:
    """Have the caller's console show something, after all that has been printed so far."""
    if _server is not None and _server.pid == os.getpid():
        flush_output()
        _server.show(pickle.dumps(item))


def _ignore(*_: object) -> None:
    """Unlike SIG_IGN, this is not inherited by subprocesses."""


def _decline_to_finalize() -> None:
    """Leave MPI running: later calls need it, and it can't be started again."""
    if _server is not None and _server.rank == 0:
        sites.warn("MPI.Finalize() does nothing here: these ranks keep MPI until they end")


def _messages(connection: Supervisor) -> Iterator[LauncherMessage]:
    """Yield what the caller says, for as long as it is there."""
    poller = select.poll()
    poller.register(connection, select.POLLIN)
    while (messages := connection.receive()) is not None:
        yield from messages
        poller.poll()


class _Server:
    """One rank's side of the calls."""

    def __init__(self, rank: int, size: int) -> None:
        self.rank, self.pid = rank, os.getpid()
        self._size = size
        self._classes: serialize.Classes = {}
        self._copies = variables.Copies()
        self._sync = SyncPoints(Supervisor(os.environ[VARIABLE], rank, "sync"), rank)
        self._sync.open()
        self._connection = Supervisor(os.environ[VARIABLE], rank, ORDERS)
        self._displays = Supervisor(os.environ[VARIABLE], rank, DISPLAYS)
        self._showing = threading.RLock()

    def _tell(self, event: str, **details: Any) -> None:
        """Send the caller a message, which no interrupt can cut in two."""
        with SignalsHeld():
            self._connection.send({"event": event, **details})

    def show(self, item: bytes) -> None:
        """Send something to show, and wait until it is there: later output could overtake it."""
        with SignalsHeld(), self._showing:
            self._displays.send({"event": "show", "item": item})
            next(_messages(self._displays), None)

    def _serve(self) -> None:
        for order in _messages(self._connection):
            if order["event"] == "quit":
                break
            self._sync.work = order["work"]
            self._sync.expect(order["name"])
            failure = self._call(order) if self.rank in order["ranks"] else None
            flush_output()
            self._tell("ended", failure=failure and tuple(failure))
            trouble = Trouble.FAILED if failure and order["uses_mpi"] else Trouble.NONE
            arrivals = self._sync.wait_at(order["name"], trouble).values()
            self._sync.expect()
            if any(each.trouble or each.needs_reset for each in arrivals):
                self._sync.reset()
            self._tell("ready", collectives=self._sync.collective_counts())
        self._sync.close()

    def _call(self, order: LauncherMessage) -> failures.Failure | None:
        """Make a call, and leave its result or its exception in the caller's file."""
        failure = None
        with open(order["path"], "r+b") as file:
            results = ResultFile(file, order["path"], self._size)
            try:
                try:
                    signal.signal(signal.SIGINT, signal.default_int_handler)
                    self._tell("begun")
                    answer = self._answer(order, results)
                finally:
                    signal.signal(signal.SIGINT, _ignore)
            except BaseException as error:
                signal.signal(signal.SIGINT, _ignore)  # an interrupt may have come in between
                if os.getpid() != self.pid:
                    raise
                failure = failures.describe(error)
                answer = pickle.dumps(serialize.pack_error(error, self._classes))
            if os.getpid() != self.pid:  # a forked child has come to the end of the call
                sys.exit()
            results.add(self.rank, answer, failed=failure is not None)
        return failure

    def _answer(self, order: LauncherMessage, results: ResultFile) -> bytes:
        with self._copies.loading(order["digests"]) as kept:
            fn, args, classes = run_rank.load(results.at_call())
        self._classes |= classes
        if kept:
            self._tell("kept", names=kept)
        return run_rank.packed(fn(*args), self._classes, order["result"])
