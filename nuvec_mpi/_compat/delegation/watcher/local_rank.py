"""A rank on the watcher's own host: its record, and how long it has been as it is."""

from __future__ import annotations

import os
import socket
import struct
import time
from collections.abc import Collection
from contextlib import suppress
from math import inf

from ...._base.deadline import Deadline
from ...._base.rows import Row
from ...._base.stacks import Stack, one_line
from ...._bootstrap.supervisor import STACK_SIGNAL
from ...._status.record import Record as StatusRecord
from ...._status.state import State
from .. import record
from ..functions import FUNCTIONS
from . import process, sites
from .history import History
from .shares import Shares
from .states import Description, Member, Phase, RankState, Traffic, Transfer, Wait
from .trace_pipe import TracePipe

#: Seconds after its last poll at which a thread has stopped polling.
_POLL_GAP = 2.0
#: A thread computes if it uses more than this share of a core, and so many seconds for each poll.
_BUSY_SHARE, _POLL_COST = 0.05, 2e-4
_SAMPLE_PERIOD = 1.0
#: Seconds after which a rank has stopped making calls; and for which its Python's answer holds.
_SETTLED, _FRESH = 0.15, 1.0
_ONE_OF = ("Waitany", "Waitsome")
_CHANNEL, _TRANSFER = struct.Struct("6q"), struct.Struct("5q")


class _Thread:
    """What has been seen of one of `Record.threads`."""

    def __init__(self) -> None:
        self.number = self.polls = 0
        self.deadline = Deadline(inf)
        self.polled_at = -inf


class LocalRank:
    """The methods that return plain data are what the leader can ask for."""

    def __init__(
        self, number: int, pid: int, sock: socket.socket, descriptors: list[int], is_traced: bool
    ) -> None:
        self.number, self.pid, self.sock = number, pid, sock
        memory, dumps, *rest = descriptors
        self._shared = record.map_shared(memory)
        os.close(memory)
        self.record: record.Record = self._shared.record
        self.history = History(self.record)
        self.shares = Shares(self.record)
        self._dumps, self._is_signalled = dumps, False
        self._trace = TracePipe(self.record, rest.pop(0)) if is_traced else None
        #: What `nuvec-mpirun --status` reads, and whether that has the latest call.
        self.status = StatusRecord(*rest) if rest else None
        self._is_noted = False
        self.is_gone = False
        self._death: str | None = None
        self._died_at = 0.0
        self._threads = [_Thread() for _ in range(record.THREADS)]
        #: By thread id.
        self._waits: dict[int, tuple[Wait, record.ThreadRecord]] = {}
        self._is_stopped = False
        self._activity: object = None
        self._steady = Deadline(inf)
        #: When, on the steady clock, it was last seen to compute; and the last sample for that.
        self._busy_at = 0.0
        self._sample: tuple[float, dict[int, float], int] | None = None
        self._mark: object = None
        self._censuses: list[tuple[int, int, int]] = []

    def tell(self, request: bytes) -> None:
        """Ask something of the rank's native thread."""
        with suppress(OSError):
            self.sock.send(request)

    def lose(self) -> None:
        """Take note that the process has ended."""
        self.is_gone, self._died_at = True, time.time()
        self.look()
        if self.record.ending < record.FINALIZING and not self._shared.farewell.length:
            self._death = process.how_it_ended(self.pid)
            if self._death is None:
                self.record.ending = record.ABORTING

    def look(self) -> None:
        """Read what the threads do. Call this several times a second."""
        calls, now, waits = self.record, time.monotonic(), {}
        for tid, thread, seen in zip(calls.tids[:], calls.threads, self._threads, strict=True):
            if tid and (wait := self._look_at(thread, seen, now)):
                waits[tid] = wait, thread
        self._waits = waits
        activity = calls.finished, calls.ending, self.is_gone, tuple(waits)
        if activity != self._activity:
            self._activity, self._steady = activity, Deadline(inf)
            self._busy_at, self._sample, self._is_stopped = 0.0, None, False
            self._is_noted = False
        elif waits and not self.is_gone:
            self._is_stopped = process.is_stopped(self.pid)
            self._sample_processor()
        self._advance(self._steady)
        if self.status is not None and not self._is_noted and self._steady.elapsed > _SETTLED:
            self._note_call(self.status)

    def _note_call(self, status: StatusRecord) -> None:
        """Leave the latest call for `--status`, which asks nothing about a rank that is stopped."""
        name, stack = self.last_call()
        if stack:
            status.note(name or "a call", stack)
        waiting = [state for state, wait in self._threads_in_mpi() if wait]
        status.note_wait(waiting[0] if waiting else None)
        self._is_noted = True

    def _advance(self, deadline: Deadline) -> bool:
        """Return whether a deadline has passed. A job that is suspended does not time out."""
        if self._is_stopped:
            deadline.hold()
        return deadline.expired()

    def _look_at(self, thread: record.ThreadRecord, seen: _Thread, now: float) -> Wait | None:
        number, call, polls = thread.number, thread.call, thread.polls
        if polls != seen.polls:
            seen.polls, seen.polled_at = polls, now if polls else -inf
        is_new, seen.number = number != seen.number, number
        if is_new:
            seen.deadline = Deadline(thread.limit or inf)
        if not call and now - seen.polled_at < _POLL_GAP and (is_new or not thread.method):
            polled = _transfers(thread.polled, thread.polled_count)
            if len(polled) == record.POLLED:  # it has more peers than there is room for
                polled = (*polled, polled[-1]._replace(kind=record.RECEIVING, peer=record.ANY))
            return Wait(FUNCTIONS[polls % record.STUBS].name, polled, False, polls=True)
        if not (call or thread.method):
            return None
        function = FUNCTIONS[call - 1].plain_name if 0 < call <= len(FUNCTIONS) else ""
        name = (
            function
            if is_new and function
            else sites.recorded(self.record, thread.site)[0] or function
        )
        transfers = _transfers(thread.awaited, thread.count) if call else ()
        expired = self._advance(seen.deadline) and thread.number == number
        return Wait(name, transfers, function not in _ONE_OF, False, expired and thread.limit)

    def _sample_processor(self) -> None:
        """See whether a thread computes. One that waits in a library spins, which is no work."""
        now, before = self._steady.elapsed, self._sample
        if now - (before[0] if before else 0) < (_SAMPLE_PERIOD if before else _SAMPLE_PERIOD / 4):
            return
        polls = sum(thread.polls // record.STUBS for _, thread in self._waits.values())
        blocked = {tid for tid, (wait, _) in self._waits.items() if not wait.polls}
        times = process.processor_times(self.pid)
        self._sample = now, times, polls
        if before is not None:
            tids = times.keys() - blocked - set(self.record.excused[:])
            used = sum(times[tid] - before[1].get(tid, 0) for tid in tids)
            if used > _BUSY_SHARE * (now - before[0]) + _POLL_COST * (polls - before[2]):
                self._busy_at = now

    @property
    def phase(self) -> Phase:
        """How far it has got."""
        ending = self.record.ending
        if ending >= record.FAILING:
            return Phase.ABORTING
        if self._death is not None:
            return Phase.DEAD
        if self.is_gone or ending != record.RUNNING:
            return Phase.FINISHED
        return Phase.STOPPED if self._is_stopped else Phase.RUNNING

    def state(self) -> RankState:
        """Return its state at the last look."""
        phase, seconds = self.phase, self._steady.elapsed
        waits = () if self.is_gone else tuple(wait for wait, _ in self._waits.values())
        if waits:
            return RankState(phase, waits, _coarse(seconds), _coarse(seconds - self._busy_at))
        if phase is Phase.DEAD:
            return RankState(phase, (), _coarse(seconds), 0, self._death or "", 1, self._died_at)
        if phase is Phase.FINISHED:
            farewell, code = self._shared.farewell.get() or ("called MPI_Finalize", 0)
            return RankState(phase, (), _coarse(seconds), 0, farewell, code)
        return RankState(phase)

    # What a proof needs

    def mark(self) -> RankState:
        """Return its state now, and remember that for `is_unchanged`."""
        self._mark, self._censuses = self._changes(), []
        self.look()
        return self.state()

    def _changes(self) -> object:
        return self.record.changes, self.record.finished, self.record.ending

    def is_unchanged(self) -> bool:
        """Return whether no call has begun or returned since the mark, except polls."""
        return isinstance(self._mark, tuple) and self._mark[1] == self.record.finished

    def count_threads(self) -> bool:
        """Have it look for threads that could act. Return whether it has done that twice."""
        calls = self.record
        if not self._censuses or calls.censuses > self._censuses[-1][0]:
            self._censuses.append((calls.censuses, calls.active_thread, calls.switches))
            self.tell(record.CENSUS)
        return len(self._censuses) > 2 or self.phase is not Phase.RUNNING or not self._waits

    def is_stuck(self) -> bool:
        """Return whether no thread could act by itself, at any time since the first count."""
        results = {each[1:] for each in self._censuses[1:]}
        is_idle = len(self._censuses) > 2 and len(results) == 1 and not results.pop()[0]
        return is_idle and self._mark == self._changes()

    def members(self, wanted: Collection[int]) -> tuple[Member, ...]:
        """Return its part in some contexts."""
        found = [(id_, self.record.contexts[slot]) for id_, slot in self.history.slots(wanted)]
        return tuple(
            Member(
                id_,
                c.rank - self.number,
                c.size,
                c.seq,
                bool(c.failed),
                self.history.label(id_),
                (c.remote_first, c.remote_first + c.remote_size),
            )
            for id_, c in sorted(found, key=lambda each: each[0])
        )

    def traffic(self, wanted: Collection[int], most: int) -> Traffic:
        """Return its messages on some contexts, unless there are more than `most` entries."""
        calls = self.record
        contexts = {id_: calls.contexts[slot] for id_, slot in self.history.slots(wanted)}
        ranks = {id_: context.rank for id_, context in contexts.items()}
        channels = sorted(
            (id_, peer - ranks[id_], tag, sent, received)
            for id_, _, peer, tag, sent, received in _CHANNEL.iter_unpack(bytes(calls.channels))
            if id_ in ranks
        )
        transfers = [*_transfers(calls.requests, record.REQUESTS)]
        transfers += [each for wait in self.state().waits for each in wait.transfers]
        open_ = [each for each in transfers if each.kind == record.RECEIVING]
        receives = dict.fromkeys(
            (id_, None if peer == record.ANY else peer - ranks[id_], tag)
            for _, id_, peer, tag, _ in open_
            if id_ in ranks
        )
        lost = calls.untracked_receives or any(not each.context for each in open_)
        if (
            lost
            or any(c.uncounted for c in contexts.values())
            or len(channels) + len(receives) > most
        ):
            return Traffic((), (), False)
        return Traffic(tuple(channels), tuple(receives), True)

    # What a report needs

    def prompt(self) -> None:
        """Have its Python write down its threads; or its output, if the job is to end."""
        self._shared.waiting.put(list(self._waits))
        self._shared.asked += 1

    def has_answered(self) -> bool:
        """Return whether there is no more to wait for, after `prompt`."""
        is_done = self._shared.asked == self._shared.answered
        return is_done or self.is_gone or self.record.ending != record.RUNNING

    def dump_stack(self) -> bool:
        """Signal it for its stack, if it holds the GIL. That may cut a sleep short."""
        if self.has_answered() or self.pid in self._waits or process.is_stopped(self.pid):
            return False
        with suppress(OSError):
            os.kill(self.pid, STACK_SIGNAL)
            self._is_signalled = True
        return True

    def has_dumped(self) -> bool:
        """Return whether there is no more to wait for, after `dump_stack`."""
        return not self._is_signalled or self.is_gone or bool(self.dumped_stack())

    def dumped_stack(self) -> Stack:
        """Return the main thread's stack after `dump_stack`, or else an empty one."""
        return sites.dumped(os.pread(self._dumps, 1 << 20, 0))

    def last_call(self) -> tuple[str, Stack]:
        """Return the name and the stack of the main thread's latest recorded call."""
        tids = self.record.tids[:]
        thread = self.record.threads[tids.index(self.pid) if self.pid in tids else 0]
        return sites.recorded(self.record, thread.site)

    def calls(self) -> list[tuple[int, Wait, Stack]]:
        """Return the id, the wait and the stack of each thread that waits, the main one first."""
        steps, found = {each[0]: each[2] for each in self.threads()[1]}, []
        for tid, (wait, thread) in self._waits.items():
            name, stack = sites.recorded(self.record, thread.site)
            if tid in steps:
                live_name, live = sites.program_part(name, steps[tid])
                if not (wait.polls and stack):
                    name, stack = live_name, live
                elif live and live[0]._replace(line=stack[0].line) == stack[0]:
                    stack = (stack[0], *live[1:])  # it may be between two polls
            found.append((tid, wait._replace(name=name or wait.name), stack))
        return sorted(found, key=lambda each: each[0] != self.pid)

    def threads(self) -> tuple[bool, list[tuple[int, str, list[sites.Step], bool]]]:
        """Return what `Recording` has said of its threads, if that is new."""
        shared = self._shared  # another watcher may have prompted it since
        is_new = shared.asked == shared.answered or time.monotonic() - shared.answered_at < _FRESH
        return (is_new and not self.is_gone and shared.threads.get()) or (False, [])

    def _threads_in_mpi(self) -> list[tuple[State, Wait | None]]:
        seconds = _coarse(self._steady.elapsed)
        return [
            (State("polling" if wait.polls else "waiting", wait.name, stack, seconds), wait)
            for _, wait, stack in self.calls()
        ]

    def doing(self) -> tuple[tuple[State, Wait | None], ...]:
        """Return what `--status` says of its threads. Call `prompt` a little before."""
        self.look()
        if (state := self.state()).has_ended:
            return ((State("ended", detail=state.farewell), None),)
        found, (name, stack) = self._threads_in_mpi(), self.last_call()
        last = State("called", name or "a call", stack, _coarse(self._steady.elapsed))
        if process.is_stopped(self.pid):
            return ((State("stopped", last=found[0][0] if found else last), None),)
        if self.pid not in self._waits:
            steps = [steps for tid, _, steps, _ in self.threads()[1] if tid == self.pid]
            main = State("holds_gil", last=last if stack else None)
            if steps:
                main = State("running", stack=sites.program_part("", steps[0])[1])
            found.insert(0, (main, None))
        return tuple(found)

    def take_trace(self, most: int) -> tuple[bytes, tuple[tuple[int, int], ...]]:
        """Return what `TracePipe.take` does."""
        return self._trace.take(most) if self._trace else (b"", ())

    def description(self) -> Description:
        """Return what a report says of it. Call `prompt` a little before."""
        self.look()
        state, raised = self.state(), self._shared.raised.get() or ""
        rows = [
            Row.at(f"{'polling' if wait.polls else 'waiting'} in {wait.name}", stack)
            for _, wait, stack in self.calls()
        ]
        name, stack = self.last_call()
        last = f", after {name or 'a call'} at {one_line(stack[:1])}" if stack else ""
        at_work, threads = self.threads()
        stacks = {tid: sites.program_part("", steps)[1] for tid, _, steps, _ in threads}
        if state.phase is Phase.DEAD:
            where = f", while {rows[0].text}" if rows else last
            return Description(Row(state.farewell + where), raised=raised)
        if state.has_ended:
            return Description(Row(state.farewell), raised=raised)
        if process.is_stopped(self.pid):
            where = f", while {rows[0].text}" if rows else last
            return Description(Row(f"is stopped{where}"), True, raised=raised)
        if self.pid not in self._waits:
            if self.pid in stacks:
                rows.insert(0, Row.running(stacks[self.pid]))
            else:
                rows.insert(0, Row(f"holding the GIL{last}"))
            at_work |= not threads
        doubts = ["a loop that polls, and may stop"] * any(wait.polls for wait in state.waits)
        doubts += [
            f"the thread {title}, at {stacks[tid][0]}"
            for tid, title, _, matters in threads
            if matters and stacks[tid]
        ]
        return Description(rows[0]._replace(also=tuple(rows[1:])), at_work, tuple(doubts), raised)

    def condemn(self, code: int) -> bool:
        """Prepare it for the end of the job. Return whether it could abort that."""
        self.record.exit_code = code
        self.prompt()
        return self.phase is Phase.RUNNING and not process.is_stopped(self.pid)

    def end(self, aborter: int | None) -> None:
        """Have one rank abort the job; or with None, have each exit."""
        if aborter in (None, self.number):
            self.tell(record.EXIT if aborter is None else record.ABORT)


def _transfers(array: object, count: int) -> tuple[Transfer, ...]:
    data = memoryview(array).cast("B")[: count * _TRANSFER.size]  # type: ignore[arg-type]
    return tuple(Transfer(*each) for each in _TRANSFER.iter_unpack(data) if each[0])


def _coarse(seconds: float) -> float:
    """Round down, so that ranks which began to wait together have equal states."""
    return seconds // 0.5 * 0.5
