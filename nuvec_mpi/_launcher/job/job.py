"""Start the programs of a plan, and supervise them to the end."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable, Iterable
from time import monotonic
from typing import TYPE_CHECKING, Protocol

from ..._base.deadline import Deadline
from ..._base.rows import Row
from ..._base.wording import name_ranks
from ..._bootstrap.supervisor import LauncherMessage
from .. import processes
from ..loop import Loop
from ..output.console import Console
from ..output.routing import Output
from ..plan import JobPlan, LaunchError
from .address_chooser import AddressChooser
from .host import Host
from .rank import Rank
from .rank_status import RankStatus
from .start_order import start_ranks
from .sync_relay import SyncRelay
from .verdict import Verdict

if TYPE_CHECKING:
    from ..._check.summary import Summary

#: Seconds for the ranks to end, unless --grace gives them.
_GRACE = 3.0
#: Seconds after SIGTERM at which we say whom we wait for.
_WAITING_NOTICE = 1.0
#: Seconds that a report waits for the rank that may have caused it.
_CAUSE_TIMEOUT = 0.5
#: So many times as long if that rank is exiting: taking a large interpreter apart is slow.
_SLOW_EXIT = 5
#: Seconds for an agent to do as it is told, once the job is over.
_FINISH_TIMEOUT = 3.0
#: Seconds without an agent's heartbeat. ssh itself takes hours to notice a host that has vanished.
_SILENCE, _SILENCE_AFTER_FAILURE = 60.0, 5.0
#: A signal that comes twice within this time was sent once: to us, and to our process group.
_DUPLICATE_WINDOW = 0.25
#: Open MPI's exit code for a job that ran out of time.
_TIMED_OUT = 110
_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_PASSED_ON = (signal.SIGUSR1, signal.SIGUSR2)
_SIGNALS = (*_ENDING, *_PASSED_ON, signal.SIGQUIT, signal.SIGTSTP, signal.SIGWINCH)


class Service(Protocol):
    """Serves the connections that ranks open for one purpose."""

    def hear(self, rank: Rank, connection: int, message: LauncherMessage) -> None: ...

    def lose(self, rank: Rank) -> None: ...


class Job:
    """One run of a plan. `stdin`, `stdout` and `stderr` are descriptors, which stay open.

    With `own_process`, the job is all that this process does: it takes over the signals
    and may fork. Without, it leaves both alone and can run in any thread.
    `on_failure` gets the reports of failures, which otherwise go to `stderr`.
    """

    def __init__(
        self,
        plan: JobPlan,
        stdin: int | None = None,
        stdout: int = 1,
        stderr: int = 2,
        own_process: bool = False,
        on_failure: Callable[[str], object] | None = None,
    ) -> None:
        self.plan = plan
        self.loop = Loop()
        #: What to do with each event that a rank sends. Callers may add their own.
        self.listeners: dict[str, Callable[[Rank, LauncherMessage], object]] = {
            "attached": self._on_attached,
            "joined": self._on_joined,
            "bye": self._on_bye,
            "detached": self._on_detached,
            "exiting": self._on_exiting,
            "lost peer": lambda rank, m: self._verdict.lost_peers(rank.number, m["ranks"]),
            "raised": self._on_raised,
            "abort": lambda rank, m: self._verdict.aborted(rank.number, m["code"], m["text"]),
            "notice": self._on_notice,
            "warnings": self._on_warnings,
            "inspect": self._on_inspect,
            "here": lambda rank, m: self._status.answered(rank, m),
        }
        #: Takes each rank's bytes with their stream, in place of `output`, and owes the credit.
        self.on_output: Callable[[Rank, int, bytes], object] | None = None
        self.ranks: list[Rank] = []
        self._hosts: dict[str, Host] = {}
        for number, (name, program) in enumerate(plan.place()):
            if name not in self._hosts:
                self._hosts[name] = Host(self.loop, name, self._hear, self._on_host_closed)
            self._hosts[name].ranks.append(number)
            self.ranks.append(Rank(number, self._hosts[name], program))
        agents = [rank.host for rank in self.ranks]
        self.output = Output(
            self.loop, plan, agents, (stdin, stdout, stderr), self._on_output_error
        )
        self._stdin = stdin
        self._own_process = own_process
        self._live: list[Host] = []
        self._running = set(range(len(self.ranks)))
        self._notices: set[object] = set()
        self._signalled: dict[int, float] = {}
        self._suspended: set[int] = set()
        self._grace: Deadline | None = None
        self._grace_seconds = _GRACE if plan.grace is None else plan.grace
        #: Whether the ranks have had SIGTERM, and those that handle it may take their time.
        self._terminated = False
        self._cause_timer: Deadline | None = None
        self._started = self._ending = self._timed_out = self._output_abandoned = False
        self._verdict = Verdict(on_failure or self.output.say, lambda n: self.ranks[n].name())
        #: By purpose. Callers may add their own.
        self.services: dict[str, Service] = {
            "sync": SyncRelay(self.loop, plan, self.ranks, self._verdict)
        }
        self._warnings: Summary | None = None
        self._trace = None
        if plan.trace is not None:
            from ..._trace.collector import Collector  # here, to keep start-up short

            try:
                names = [rank.name() for rank in self.ranks]
                self.services["trace"] = self._trace = Collector(plan.trace, names)
            except OSError as error:
                text = f"can't write the trace to {plan.trace}: {error.strerror}"
                raise LaunchError(text) from None
            plan.exported["NUVEC_MPI_TRACE"] = "1"
        self._status = RankStatus(self.loop, self.ranks, self.output.say)
        self._console = Console(self.loop, stdin, self.output.out, self._on_pause)
        self._address_chooser = AddressChooser(
            self.loop, plan.environ | plan.exported, self._start_ranks, self._fail
        )

    def run(self) -> int:
        """Run the job until none of its processes is left, and return its exit code."""
        try:
            self._start_agents()
            self.loop.run_until(lambda: not self._live)
        finally:
            self._ending = True
            self._console.close()
            for host in list(self._live):
                host.channel.close()  # at which its agent kills the ranks
            for host in self._hosts.values():
                host.reap()
        self.output.finish()
        code = self._verdict.close()
        if self._warnings is not None:
            self.output.say(str(self._warnings))
        if self._trace is not None:
            report, whole = self._trace.close()
            self.output.say(report)
            code = code or int(not whole)
        self.loop.run_until(lambda: self.output.written() or self._output_abandoned)
        self.loop.run_due()
        unwritten = 0 if self.output.written() else 128 + (self._verdict.interrupted_by or 0)
        return code or self._verdict.code or unwritten

    @property
    def cause(self) -> int | None:
        """The rank whose failure was the first cause, if it was a rank's."""
        return self._verdict.cause

    def interrupt(self, number: int) -> None:
        """Pass a signal to every rank, and end the job. A second time, kill the ranks."""
        if self._verdict.interrupted_by is not None or not self._started or self._ending:
            self._verdict.interrupted_by = self._verdict.interrupted_by or number
            self._kill(f"still running at a further {processes.signal_name(number)}")
            self._abandon_output_after(0.5)
            return
        self._pass_on(number)
        if self._terminated:
            self.loop.later(_WAITING_NOTICE, self._say_who_is_awaited)
            if not self._must_end():  # a batch system's signal may have reached a rank before us
                self.loop.cancel(self._grace)
                self._grace = None
        if not self._terminated or self.plan.grace is not None:
            self._start_grace()
            if not self.plan.keep_going:
                self._abandon_output_after(self._grace_seconds + 1)

    def _pass_on(self, number: int) -> None:
        self._verdict.report(patient=False)
        self._verdict.interrupted_by, self._terminated = number, number == signal.SIGTERM
        self._signal(self._running, number)
        self._signal(self._running, signal.SIGCONT)  # a stopped rank could not act on it

    def _say_who_is_awaited(self) -> None:
        if not self._ending:
            self.output.say(
                f"waiting for {name_ranks(self._running)} to end after SIGTERM; "
                "a second signal kills the job"
            )

    def _on_time_limit(self) -> None:
        if self._ending:
            return
        text = f"the job has reached its time limit of {self.plan.time_limit:g} s"
        if not self._started:
            self._fail(text, _TIMED_OUT)
            return
        self._verdict.job_failed(text, _TIMED_OUT)
        if self._verdict.interrupted_by is None:
            self._pass_on(signal.SIGTERM)
        why = f"still running {self._grace_seconds:g} s after the time limit (see --grace)"
        self.loop.later(self._grace_seconds, lambda: self._kill(why))
        self._timed_out = True

    def _abandon_output_after(self, seconds: float) -> None:
        """After `seconds`, stop waiting for a reader of our output that doesn't read."""
        self.loop.later(seconds, lambda: setattr(self, "_output_abandoned", True))

    # Starting

    def _start_agents(self) -> None:
        if self._own_process:  # held back until there are handlers, here and in a forked agent
            signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            if here := self._hosts.get(""):
                here.fork()
                self._live.append(here)
            nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
            wanted = [number for number in _SIGNALS if not (nohup and number == signal.SIGHUP)]
            self.loop.on_signals(wanted, self._on_signal)
        try:
            count = len(self._hosts)
            processes.reserve_descriptors(3 * count + 16, f"a job on {count} hosts")
            self.output.open_files(
                lambda files: processes.reserve_descriptors(
                    3 * count + 16 + files, f"a job with {files} output files"
                )
            )
            for host in self._hosts.values():
                if not host.forked:
                    host.spawn(self.plan)
                    self._live.append(host)
        except LaunchError as error:
            self._fail(str(error), error.code)
            return
        for host in self._live:
            host.watch(self._silence_limit)
        self._address_chooser.begin(list(self._hosts.values()))
        if (limit := self.plan.time_limit) is not None:
            self.loop.later(limit, self._on_time_limit)

    def _start_ranks(self, coordinators: dict[Host, str]) -> None:
        if self._ending:
            return
        self._started = True
        start_ranks(self.plan, self.ranks, coordinators, self._stdin, self.output.streams())
        if len(self._hosts) > 1:
            from .status_relay import StatusRelay  # here, to keep start-up short

            self._status_relay = StatusRelay(self.loop, self.ranks)
            for host in self._hosts.values():
                host.send("status", step="open")

    # What agents say

    def _hear(self, host: Host, message: LauncherMessage) -> None:
        event = message["event"]
        if event == "output" and self.on_output is not None:
            self.on_output(self.ranks[message["rank"]], message["stream"], message["data"])
        elif event == "output":
            self.output.feed(message["rank"], message["stream"], message["data"])
        elif event == "said" and message["purpose"] == "prompt":
            self._console.hear(host, message["connection"], message["message"])
        elif event == "said" and message["purpose"] in self.services:
            service = self.services[message["purpose"]]
            service.hear(self.ranks[message["rank"]], message["connection"], message["message"])
        elif event == "said" and message["rank"] in host.ranks:
            rank, said = self.ranks[message["rank"]], message["message"]
            if said["event"] == "attached":
                rank.connection = message["connection"]
            if rank.connection == message["connection"] and said["event"] in self.listeners:
                self.listeners[said["event"]](rank, said)
                self._review()
        elif event == "started":
            self.ranks[message["rank"]].pid = message["pid"]
        elif event == "exited":
            self._on_exit(self.ranks[message["rank"]], message["code"])
        elif event == "notice":
            self.output.say(message["text"])
        elif event == "input_wanted":
            self._console.feed(host)
        elif event == "inspected":
            self._status.inspected(message["id"], host, message["ranks"])
        elif event == "status":
            self._status_relay.hear(host, message["ranks"])
        elif event == "signalled":
            self._on_agent_signalled(host, signal.Signals[message["name"]])
        elif event == "refused" and not self._ending:
            self._fail(
                (f"on host {host}: " if host.name else "") + message["text"], message["code"]
            )
        else:
            self._address_chooser.hear(host, message)

    def _on_exit(self, rank: Rank, code: int) -> None:
        if code == -signal.SIGTERM and rank.connection is not None and self._terminated:
            rank.script_code = code  # the program that a script has started may have a handler
            return
        self._verdict.exited(rank.number, code)
        self._lose(rank, processes.describe_exit(code), quietly=rank.finalized and code == 0)
        self._review()

    def _lose(self, rank: Rank, exit_text: str, quietly: bool = False) -> None:
        rank.exit_text = exit_text
        self._running.discard(rank.number)
        for service in self.services.values():
            service.lose(rank)
        if not quietly:
            # A rank's goodbye reaches only those that it has a link to.
            text = self._verdict.own_failure(rank.number) or exit_text
            self._broadcast({"event": "exited", "rank": rank.number, "text": text})

    def _on_host_closed(self, host: Host) -> None:
        self._live.remove(host)
        lost = [self.ranks[number] for number in host.ranks if number in self._running]
        for rank in lost:
            if rank.pid and not host.name:  # its agent was killed, and could not clean up
                processes.signal_group(rank.pid, signal.SIGKILL)
            self._lose(rank, f"was lost with its host, {host}")
        if lost and not self._ending:
            self._verdict.job_failed(host.explain_loss(), 1)
            if not self._started:
                self._finish()
            self._review()

    # What ranks say

    def _on_attached(self, rank: Rank, message: LauncherMessage) -> None:
        rank.assembling, rank.finalized = True, False
        self._verdict.returned(rank.number)
        if self._console.paused:
            rank.tell({"event": "pause", "on": True})
            self._suspend_for_pause()

    def _on_joined(self, rank: Rank, message: LauncherMessage) -> None:
        rank.assembling = False
        rank.worlds += 1
        self._suspend_for_pause()

    def _on_bye(self, rank: Rank, message: LauncherMessage) -> None:
        rank.finalized = True
        self._verdict.set_by_choice(rank.number, not message.get("aborts"))
        if message.get("at_exit"):
            self._verdict.leaving(rank.number)

    def _on_exiting(self, rank: Rank, message: LauncherMessage) -> None:
        self._verdict.set_by_choice(rank.number, rank.finalized or not message.get("aborts"))
        self._verdict.leaving(rank.number, message["text"], message["code"])

    def _on_detached(self, rank: Rank, message: LauncherMessage) -> None:
        rank.connection, rank.assembling = None, False
        if not rank.finalized:
            self._verdict.leaving(rank.number)
        if rank.script_code is not None and not rank.ended:
            self._on_exit(rank, rank.script_code)

    def _on_raised(self, rank: Rank, message: LauncherMessage) -> None:
        rank.assembling = False
        self._verdict.raised(rank.number, message["kind"], message["text"], message["ranks"])

    def _on_notice(self, rank: Rank, message: LauncherMessage) -> None:
        if message["key"] not in self._notices:
            self._notices.add(message["key"])
            self.output.say(message["text"])

    def _on_warnings(self, rank: Rank, message: LauncherMessage) -> None:
        from ..._check.summary import Summary  # here, to keep start-up short

        self._warnings = self._warnings or Summary()
        self._warnings.add(rank.number, message["found"])

    def _on_inspect(self, rank: Rank, message: LauncherMessage) -> None:
        def answer(found: dict[int, Row]) -> None:
            # A rank of an earlier release reads the texts.
            texts = {number: str(row) for number, row in found.items()}
            rows = {number: row.plain() for number, row in found.items()}
            rank.tell({"event": "inspected", "id": message["id"], "ranks": texts, "rows": rows})

        self._status.inspect(message["ranks"], answer)

    def _on_pause(self, on: bool) -> None:
        self._broadcast({"event": "pause", "on": on})
        self._suspend_for_pause()
        if self._grace is not None and self._verdict.interrupted_by is None:
            self.loop.cancel(self._grace)
            self._grace = None
        self._review()

    def _suspend_for_pause(self) -> None:
        """Suspend the ranks that can't hear of a pause yet. That, too, stops their deadlines."""
        if self._console.paused or self._suspended:
            wanted = {r.number for r in self.ranks if r.assembling and self._console.paused}
            self._signal(wanted - self._suspended, signal.SIGSTOP)
            self._signal(self._suspended - wanted, signal.SIGCONT)
            self._suspended = wanted

    # Ending

    def _review(self) -> None:
        """Draw the consequences of whatever has just happened."""
        self._verdict.hold_to_promises()
        if not self._verdict.report(patient=True):
            self.loop.cancel(self._cause_timer)  # the next report gets its full time
            self._cause_timer = None
        elif self._cause_timer is None:
            self._cause_timer = self.loop.later(_CAUSE_TIMEOUT, self._report_now)
        if not self._running:
            self._finish()
        elif not self._ending:
            self._release_stranded()
            if self._grace is None and not self._console.paused and self._must_end():
                self._start_grace()

    def _must_end(self) -> bool:
        return self._verdict.must_end(self._terminated)

    def _report_now(self, rounds: int = 1) -> None:
        if rounds < _SLOW_EXIT and self._verdict.awaits_code():
            self._cause_timer = self.loop.later(
                _CAUSE_TIMEOUT, lambda: self._report_now(rounds + 1)
            )
            return
        self._cause_timer = None
        self._verdict.report(patient=False)

    def _release_stranded(self) -> None:
        """End the ranks that wait to assemble a world with a rank that is gone."""
        if len(self._running) == len(self.ranks):
            return
        ended = (rank for rank in self.ranks if rank.ended and not rank.stranded)
        gone = min(ended, key=lambda rank: rank.worlds)
        stranded = [
            r for r in self.ranks if r.assembling and not r.ended and r.worlds >= gone.worlds
        ]
        if not stranded:
            return
        if not self._verdict.failed and self._verdict.interrupted_by is None:
            text = f"{gone.name()} {gone.exit_text} before it joined the job"
            self._verdict.job_failed(f"{text}, and the others wait for it", 1)
        for rank in stranded:
            rank.assembling, rank.stranded = False, True
        why = f"waiting for rank {gone.number} to start MPI"
        self._verdict.killing((rank.number for rank in stranded), why)
        self._signal((rank.number for rank in stranded), signal.SIGKILL)

    def _start_grace(self) -> None:
        if self._grace is None and not (self.plan.keep_going or self._timed_out):
            failed = self._verdict.interrupted_by is None or (self._terminated and self._must_end())
            cause = "failure" if failed else "signal"
            why = f"still running {self._grace_seconds:g} s after the {cause} (see --grace)"
            self._grace = self.loop.later(self._grace_seconds, lambda: self._kill(why))

    def _fail(self, text: str, code: int) -> None:
        self._verdict.job_failed(text, code)
        self._kill()

    def _kill(self, why: str = "") -> None:
        self._verdict.report(patient=False)
        self._verdict.killing(self._running, why)
        self._finish()

    def _finish(self) -> None:
        """Have the agents kill what is left, send the last output, and exit."""
        if self._ending:
            return
        self._ending = True
        if self._terminated and not self.plan.keep_going:
            self._abandon_output_after(self._grace_seconds + 1)
        for host in list(self._live):
            if host.heard or host.forked:
                host.send("finish")
            else:
                host.channel.close()

    def _silence_limit(self, host: Host) -> float:
        """Return for how many seconds an agent may be silent before its host is given up."""
        if self._ending:
            return _FINISH_TIMEOUT
        if not (host.name and host.heard):
            return float("inf")
        return _SILENCE_AFTER_FAILURE if self._must_end() else _SILENCE

    def _on_output_error(self, error: OSError) -> None:
        if isinstance(error, BrokenPipeError):  # as in `nuvec-mpirun ... | head`
            self._fail("", 128 + signal.SIGPIPE)
        else:
            self._fail(f"can't write the job's output: {error.strerror}", 1)

    # Signals

    def _on_signal(self, number: int) -> None:
        if number in _PASSED_ON:
            self._signal(self._running, number)
        elif number == signal.SIGWINCH:
            self._resize()
        elif number == signal.SIGQUIT:
            self._status.print_all()
        elif number == signal.SIGTSTP:
            self._signal(self._running, signal.SIGSTOP)
            os.kill(os.getpid(), signal.SIGSTOP)
            self._signal(self._running - self._suspended, signal.SIGCONT)
            self._resize()
        elif number in _ENDING and not (number == signal.SIGINT and self._console.interrupt()):
            previous, self._signalled[number] = self._signalled.get(number), monotonic()
            if previous is None or monotonic() - previous > _DUPLICATE_WINDOW:
                self.interrupt(number)

    def _on_agent_signalled(self, host: Host, number: int) -> None:
        if number not in _PASSED_ON:
            self._on_signal(number)
            return
        # `sbatch --signal` reaches every process of the job's steps, but not the script's own.
        in_steps = [each for each in self._live if self.plan.slurm_node(each.name)]
        if host in in_steps[:1]:
            self._signal((n for n in self._running if self.ranks[n].host not in in_steps), number)

    def _resize(self) -> None:
        if self._started and any(streams := self.output.streams()):
            for host in self._live:
                host.send("resize", streams=streams)
            self._signal(self._running, signal.SIGWINCH)

    def _signal(self, ranks: Iterable[int], number: int) -> None:
        if ranks := list(ranks):
            for host in self._live:
                host.send("signal", ranks=ranks, name=signal.Signals(number).name)

    def _broadcast(self, message: LauncherMessage) -> None:
        for host in self._live:
            host.tell(message)
