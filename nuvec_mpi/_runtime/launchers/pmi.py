"""PMI-1, the text protocol of Hydra (MPICH, Intel MPI), `srun --mpi=pmi2` and Flux."""

from __future__ import annotations

import os
import socket
import stat
from _thread import allocate_lock
from contextlib import suppress
from functools import cache
from select import POLLIN

from ..._base.deadline import Deadline
from ..._base.errors import RankTimeoutError, SettingError
from ..._base.settings import Settings
from ..._bootstrap import addresses, sockets
from ..._bootstrap.side_channel.channel import SideChannel
from ..._bootstrap.side_channel.join import name_each
from . import lineage, slurm
from .base import Placement, number, place, text
from .meeting import host_by_card, join_by_card, never_came

_LONGEST_LINE = 4096
#: Seconds to wait for the launcher's answer on the way out.
_FAREWELL = 2.0


class _Line:
    """The connection to the launcher: a line of key=value words out, and one back."""

    def __init__(self, sock: socket.socket) -> None:
        self.sock = sock
        self._unread = b""
        #: The name of the job's key-value store, once the session is open.
        self.store = ""

    def open(self, deadline: Deadline) -> None:
        if not self.store:
            self.ask(deadline, "init", pmi_version=1, pmi_subversion=1)
            self.store = self.ask(deadline, "get_my_kvsname").get("kvsname", "")

    def send(self, command: str, **fields: object) -> None:
        words = [f"cmd={command}", *(f"{name}={value}" for name, value in fields.items())]
        self.sock.sendall(" ".join(words).encode() + b"\n")

    def receive(self, deadline: Deadline) -> dict[str, str]:
        while b"\n" not in self._unread:
            if deadline.expired():
                raise TimeoutError
            if sockets.ready([(self.sock, POLLIN)], deadline.nap()):
                chunk = self.sock.recv(_LONGEST_LINE)
                if not chunk or len(self._unread) > _LONGEST_LINE:
                    raise ConnectionError("it does not speak PMI" if chunk else "it hung up")
                self._unread += chunk
        line, _, self._unread = self._unread.partition(b"\n")
        return dict(word.partition("=")[::2] for word in line.decode(errors="replace").split())

    def ask(self, deadline: Deadline, command: str, **fields: object) -> dict[str, str]:
        self.send(command, **fields)
        reply = self.receive(deadline)
        if reply.get("rc", "0") != "0":  # Intel MPI leaves it out when all is well.
            raise ConnectionError(f"it refused {command}: {reply.get('msg', 'rc=' + reply['rc'])}")
        return reply

    def abort(self, code: int) -> None:
        with suppress(OSError), self.sock:
            self.send("abort", exitcode=code)
            # Exiting at once could make the launcher report that, and not this code.
            self.receive(Deadline(_FAREWELL))


class Pmi(Placement):
    """A rank that exchanges rank 0's card through the launcher's key-value store."""

    launcher = "pmi"

    def __init__(self, rank: int, size: int, reason: str, line: _Line | None = None) -> None:
        super().__init__(rank, size, reason)
        self._line = line
        self._pid = os.getpid()
        self._answers: dict[str, int | None] = {}
        self._asking = allocate_lock()

    def appnum(self) -> int | None:
        return self._ask_once("get_appnum", "appnum")

    def universe_size(self) -> int | None:
        return self._ask_once("get_universe_size", "size") or super().universe_size()

    def _ask_once(self, command: str, field: str) -> int | None:
        """Return a number that the launcher knows. Few programs want one, so it is asked late."""
        if os.getpid() == self._pid:
            with self._asking:
                if command not in self._answers:
                    self._answers[command] = self._ask(command, field)
        return self._answers.get(command)

    def _ask(self, command: str, field: str) -> int | None:
        deadline = Deadline(Settings().connect_timeout)
        try:
            line = self._line = self._line or _Line(self._inherited_socket())
            line.open(deadline)
            answer = line.ask(deadline, command).get(field, "")
        except (OSError, SettingError):  # a world of one starts even if it has no connection
            return None
        return int(answer) if answer.isdecimal() else None  # -1 is for "not known"

    def describe(self, settings: Settings) -> list[tuple[str, str]]:
        return [
            ("coordinator", "a free port of rank 0, announced through PMI"),
            ("key", "made by rank 0, passed through PMI"),
        ]

    def spans_hosts(self) -> bool | None:
        here = text("MPI_LOCALNRANKS")
        return here != str(self.size) if here else None

    def abort(self, code: int) -> None:
        if line := self._take_line():
            line.abort(code)

    def finalize(self) -> None:
        if line := self._take_line():
            with suppress(OSError), line.sock:
                line.ask(Deadline(_FAREWELL), "finalize")

    def _take_line(self) -> _Line | None:
        line, self._line = self._line, None
        return line if line and line.store and os.getpid() == self._pid else None

    def _meet(self, settings: Settings, deadline: Deadline) -> SideChannel:
        line = self._line = self._line or _Line(self._inherited_socket())

        def put(key: str, value: str) -> None:
            line.ask(deadline, "put", kvsname=line.store, key=f"nuvec-{key}", value=value)

        def get(key: str) -> str:
            reply = line.ask(deadline, "get", kvsname=line.store, key=f"nuvec-{key}")
            return reply.get("value", "")

        def publish(card: str) -> None:
            put("card", card)
            line.ask(deadline, "barrier_in")

        try:
            line.open(deadline)
            host = addresses.host_id().encode().hex()
            put(f"host-{self.rank}", host)
            line.ask(deadline, "barrier_in")
            if self.rank == 0:
                local = all(get(f"host-{rank}") == host for rank in range(1, self.size))
                return host_by_card(self.size, local, settings, deadline, publish)
            line.ask(deadline, "barrier_in")
            return join_by_card(self.rank, self.size, get("card"), deadline)
        except TimeoutError:
            raise self._lateness(line, deadline) from None
        except ConnectionError as error:
            raise self._stranded(f"the launcher's PMI connection failed: {error}") from None

    def _inherited_socket(self) -> socket.socket:
        if not text("PMI_FD"):
            raise self._stranded("neither PMI_FD nor PMI_PORT is set")
        fd = number("PMI_FD")
        if not lineage.pmi_connection():
            raise self._stranded(f"PMI_FD={fd} is not a socket that this process inherited")
        os.set_inheritable(fd, False)
        return socket.socket(fileno=os.dup(fd))

    def _stranded(self, why: str) -> SettingError:
        return super()._stranded(
            f"{why}. The launcher gives each rank one connection: a wrapper must pass it on, "
            "and only one program of a rank's script can use it"
        )

    def _lateness(self, line: _Line, deadline: Deadline) -> RankTimeoutError:
        # The barrier does not say who is missing, but Hydra shows a host's own keys before it.
        others = [rank for rank in range(self.size) if rank != self.rank]
        missing = others if len(others) == 1 else []
        if line.store and self.spans_hosts() is False:
            with suppress(OSError):
                brief = Deadline(_FAREWELL)
                missing = [rank for rank in others if not self._has_arrived(line, rank, brief)]
        who = name_each(missing) if missing else f"at least one of the {self.size} ranks"
        return never_came(f"{who} did not reach the PMI barrier", deadline, missing or others)

    def _has_arrived(self, line: _Line, rank: int, deadline: Deadline) -> bool:
        line.send("get", kvsname=line.store, key=f"nuvec-host-{rank}")
        while (reply := line.receive(deadline)).get("cmd") != "get_result":
            pass
        return reply.get("rc", "0") == "0"


@cache
def _by_port() -> Pmi:
    """Return the place of a rank under `-pmi-port`, which only the launcher can tell."""
    address, pmi_id = addresses.parse(text("PMI_PORT"), "PMI_PORT"), number("PMI_ID")
    deadline = Deadline(Settings().connect_timeout)
    try:
        hosts = addresses.resolve(address[0], deadline)
        for host in hosts:
            try:
                sock = socket.create_connection((host, address[1]), min(deadline.remaining(), 10))
                break
            except OSError:
                if host == hosts[-1]:
                    raise
        line = _Line(sock)
        line.send("initack", pmiid=pmi_id)
        told = {name: value for _ in range(4) for name, value in line.receive(deadline).items()}
        line.open(deadline)  # Having called, this process must also say goodbye.
        return Pmi(int(told["rank"]), int(told["size"]), f"PMI_PORT, PMI_ID={pmi_id}", line)
    except (OSError, KeyError, ValueError) as error:
        raise SettingError(
            f"PMI_PORT is {text('PMI_PORT')!r}, but no launcher there gave this process "
            f"its rank: {error!r}"
        ) from None


def abort_for_library(code: int) -> None:
    """Ask the launcher to end the job, over a real library's connection if it has one.

    Hydra can overlook a rank that only exits, when it is busy with the ranks' output.
    """
    if line := _line_of_library():
        line.abort(code)


def job_of_library() -> str:
    """Return Hydra's name for the world of a real library that has started, or else ""."""
    if text("MPI_LOCALNRANKS") and (line := _line_of_library()):
        with suppress(OSError, KeyError), line.sock:
            return line.ask(Deadline(Settings().connect_timeout), "get_my_kvsname")["kvsname"]
    return ""


def _line_of_library() -> _Line | None:
    with suppress(OSError, ValueError):
        if stat.S_ISSOCK(os.fstat(fd := int(text("PMI_FD"))).st_mode):
            sock = socket.socket(fileno=os.dup(fd))
            sock.settimeout(None)  # a default timeout would make the library's end nonblocking
            return _Line(sock)
    return None


def detect() -> Placement | None:
    """Return this process's place under a launcher that speaks PMI-1."""
    if text("PMI_PORT") and text("PMI_ID") and not text("PMI_FD"):
        return _by_port()
    if not (text("PMI_RANK") and text("PMI_SIZE")):
        return None
    # Some launchers set the two as hints, and offer another way to meet. And a launcher that is
    # typed in the shell of `srun --pty` passes on that shell's variables, but not its connection.
    unusable = not text("PMI_FD") or (text("PMI_SIZE") == "1" and not lineage.pmi_connection())
    if unusable and (text("PMIX_RANK") or slurm.in_step()):
        return None
    return Pmi(*place("PMI_RANK", "PMI_SIZE"))
