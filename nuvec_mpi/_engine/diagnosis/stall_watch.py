"""Looking for stalls on the star, giving their notices, and ending them if they are to end."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import suppress
from math import inf
from time import monotonic
from weakref import WeakValueDictionary

from ..._base.errors import Fault, RankTimeoutError
from ..._base.stacks import stack_of, thread_frames
from ..._base.startup import NamedTuple
from .. import threads
from ..operations import Operation
from ..peers import Peer, PeerId
from ..rank import Rank
from . import stalls, waitgraph
from .activity import Activity
from .hints import HINTS, hints_for
from .inquiries import Inquiries
from .launcher import Launcher
from .leader import Leader
from .report import open_leaves, report_of
from .stalls import Account
from .surveys import Question, Surveys
from .tables import sentences
from .waitgraph import Counts, Ways

#: A rank looks at itself so many times before a notice is due; but not more often than every so
#: many seconds, and so many for each rank that shares its core.
_LOOKS, _SHORTEST_PERIOD, _PERIOD_SHARE = 10, 0.05, 0.02


class _Outline(NamedTuple):
    """What a rank waits for. Ranks that wait alike have the same, so that their answers merge."""

    #: None unless it has waited for long enough to get a notice.
    ways: Ways | None
    #: It has waited for as long as a stall may last; it is in a stall that has had its notice.
    overdue: bool
    told: bool
    #: A thread of it has died, which no notice has shown.
    crashed: bool


class _Stalled(Question[_Outline]):
    """Have you only waited for a while, and for whom?"""

    def answer(self, rank: Rank) -> _Outline:
        return _watches[rank.me].outline()


class _Accounting(Question[tuple[Account, Counts | None]]):
    """What is to be said of you, and what has passed between you and the others?"""

    def answer(self, rank: Rank) -> tuple[Account, Counts | None]:
        return _watches[rank.me].account()


#: How a question finds the watch of the rank that it is put to. A process may be several ranks.
_watches: WeakValueDictionary[Peer, StallWatch] = WeakValueDictionary()


class StallWatch(Inquiries):
    """One rank's part in the search for stalls. Methods that are not steps need the lock."""

    def __init__(
        self, surveys: Surveys, leader: Leader, launcher: Launcher, rewatch: Callable[[], None]
    ) -> None:
        super().__init__(surveys)
        rank = self._rank
        self._leader = leader
        self._launcher = launcher
        self._limit = rank.settings.stall_timeout or inf
        self._patience = min(stalls.NOTICE_AFTER, self._limit)
        crowded = _PERIOD_SHARE * rank.control.crowding
        self._period = max(self._patience / _LOOKS, _SHORTEST_PERIOD, crowded)
        self.activity = Activity(rank, self._period, self._patience, rewatch)
        #: Called at each look, under the lock.
        self.on_look: Callable[[], None] = lambda: None
        #: When this rank last turned to the leader, and what was so then.
        self._referred_at, self._referred_for = -inf, (False, 0)
        #: The threads that polled at the last account. A look may forget them before its verdict.
        self._pollers: tuple[int, ...] = ()
        self._crashes_shown = 0
        self._places_shown: set[object] = set()
        _watches[rank.me] = self
        leader.handlers["stall"] = lambda subject, peers: self._take_up(peers)
        rank.control.handlers["stalled"] = self._on_stalled
        rank.control.handlers["stall notice"] = self._on_notice
        rank.control.handlers["stall timeout"] = self._on_timeout
        rank.control.handlers["crash shown"] = self._on_crash_shown

    # Every rank

    def begin(self) -> None:
        """Look at this rank again and again, until it leaves."""
        self._rank.progress.after(self._period, self._look)

    def _look(self) -> None:
        rank = self._rank
        if rank.exits.own is not None or sys.is_finalizing():
            return
        self.begin()
        self.on_look()
        self.activity.look(self._launcher.paused)
        waited, now = self.activity.waited, monotonic()
        if waited < self._patience:
            self._referred_at, rank.blocked.stall = -inf, None
            return
        reasons = waited >= self._limit, rank.exits.changes
        if reasons != self._referred_for or now - self._referred_at >= _LOOKS * self._period:
            self._referred_at, self._referred_for = now, reasons
            self._leader.refer(("stall",))

    def outline(self) -> _Outline:
        """Return what most inquiries need to know of this rank."""
        waited, crashed = self.activity.waited, len(threads.crashes) > self._crashes_shown
        ways = self.activity.ways() if waited >= self._patience else None
        if ways is not None:
            self._referred_at = monotonic()
        return _Outline(ways, waited >= self._limit, self._rank.blocked.stall is not None, crashed)

    def account(self) -> tuple[Account, Counts | None]:
        """Return what a notice says of this rank; and its counts of frames, if those hold still."""
        rank, row, crashes = self._rank, report_of(self._rank).where, tuple(threads.crashes)
        ways, others = self.activity.ways(), self.activity.bystanders()
        if ways is None or others is None:
            return Account(row, crashes=crashes), None
        self._pollers = tuple(rank.polls.waiting)
        pollers, leaves = list(rank.polls.waiting.values()), open_leaves(rank)
        choices = [[peer.id for peer in choice] for leaf in leaves for choice in leaf.needs()]
        choices += [list(choice) for each in pollers for way in each.ways for choice in way]
        awaited = {rank.peers.by_id[id_] for choice in choices for id_ in choice}
        if choices:
            either = all(len(choice) > 1 for choice in choices)
            row = row._replace(
                note=f", for {'any rank' if either else rank.peers.name_all(awaited)}"
            )
        hints = [hint for leaf in leaves[:HINTS] for hint in hints_for(rank, leaf)]
        hints += [hint for poller in pollers for hint in poller.hints]
        ended = {peer: news.text for peer, news in rank.exits.known.items() if peer in awaited}
        hints += sentences(rank.peers, ended)[:HINTS]
        doubts = ["a loop that polls, and may stop"] * bool(pollers) + _name_threads(others)
        if rank.blocked.threads().keys() - rank.blocked.by_thread.keys():
            doubts.append("an event loop, whose other tasks may yet act")
        account = Account(row, self.activity.waited, ways, tuple(doubts), tuple(hints), crashes)
        traffic = {peer.id: rank.progress.traffic(peer) for peer in rank.peers.by_id.values()}
        counts = tuple(
            (id_, *each[:2]) for id_, each in traffic.items() if any(each[:2]) and id_ != rank.me.id
        )
        return account, None if self.activity.serves_polls else counts

    def _on_stalled(self, sender: Peer, text: str | None) -> None:
        self._rank.blocked.stall = text

    def _on_crash_shown(self, sender: Peer, count: int) -> None:
        self._crashes_shown = count

    def _on_notice(self, sender: Peer, text: str, places: set[object]) -> None:
        """Print a notice, unless this rank has printed one about the same places."""
        if places <= self._places_shown:
            return
        self._places_shown |= places
        if (supervisor := self._launcher.supervisor) is not None:
            supervisor.send({"event": "notice", "key": text, "text": text})
        else:
            # Not through sys.stderr, which may be the program's own code.
            with suppress(OSError):
                os.write(2, f"nuvec-mpi: {text}\n".encode(errors="backslashreplace"))

    def _on_timeout(self, sender: Peer, error: Fault) -> None:
        error._ends_job = True
        self.activity.fail(error, self._pollers)

    # The leader

    def _inquire(self, starts: set[Peer]) -> Generator[Operation, None, bool]:
        rank = self._rank
        outlines, stalled = yield from self._search(starts, _Stalled(), lambda each: each.ways)
        groups: dict[Ways, list[Peer]] = {}
        with rank.lock:
            for id_, outline in outlines.items():
                groups.setdefault(outline.ways or (), []).append(rank.peers.by_id[id_])
                if outline.told and id_ not in stalled:
                    self._tell([id_], "stalled", None)
            awaited = {ways: waitgraph.awaited_by(ways) for ways in groups}
            for ways, group in groups.items():
                self._tell_of_exits(group, awaited[ways])
        crashed = {id_ for id_, each in outlines.items() if each.crashed}
        crashed &= set().union(*awaited.values())
        overdue = {id_: each.ways for id_, each in outlines.items() if each.ways and each.overdue}
        untold = [id_ for id_ in stalled if not outlines[id_].told]
        if crashed or untold or waitgraph.unreleased(overdue):
            everybody = {*outlines, *(each.id for each in rank.peers.world)}
            heard = yield from self._ask(everybody, _Accounting())
            counts = {id_: each for id_, (_, each) in heard.items() if each is not None}
            accounts = {id_: account for id_, (account, _) in heard.items()}
            for id_ in waitgraph.unbalanced(counts):  # a slow network has yet to deliver a message
                accounts[id_] = accounts[id_]._replace(seconds=0.0)
            with rank.lock:
                crashed &= accounts.keys()
                shown = self._report_stalls(accounts, crashed)
                shown |= self._report_crashes(accounts, crashed - shown)
                for id_ in crashed & shown:
                    self._tell([id_], "crash shown", len(accounts[id_].crashes))
        return False

    def _report_stalls(
        self, accounts: Mapping[PeerId, Account], crashed: set[PeerId]
    ) -> set[PeerId]:
        """End each stall or give its notice. Return the ranks that are in one."""
        limit, patience, shown = self._limit, self._patience, set[PeerId]()
        for stall in stalls.find_stalls(accounts, limit):
            text = stalls.describe_stall(stall, accounts, self._name, limit, limit)
            error = RankTimeoutError(text, [number for _, number in stall.causes])
            self._tell(stall.ranks, "stall timeout", error)
            shown |= stall.ranks
        for stall in stalls.find_stalls(accounts, patience):
            if shown.isdisjoint(stall.ranks):
                text = stalls.describe_stall(stall, accounts, self._name, patience, limit)
                causes = [accounts[id_] for id_ in stall.causes | (stall.ranks & crashed)]
                places = {(each.row._replace(note=""), each.crashes) for each in causes}
                self._tell([min(stall.ranks)], "stall notice", text, places)
                self._tell(stall.ranks, "stalled", text.partition("\n")[0])
                shown |= stall.ranks
        return shown

    def _report_crashes(
        self, accounts: Mapping[PeerId, Account], crashed: set[PeerId]
    ) -> set[PeerId]:
        """Give a notice for the ranks with a dead thread that others wait for. Return them."""
        waiters = {id_: stalls.waiting_for(accounts, id_, self._patience) for id_ in crashed}
        if awaited := {id_ for id_, found in waiters.items() if found}:
            waiting = set().union(*waiters.values())
            text = stalls.describe_crash(awaited, waiting, accounts, self._name, self._patience)
            places = {(id_, accounts[id_].crashes) for id_ in awaited}
            self._tell([min(waiting)], "stall notice", text, places)
        return awaited

    def _name(self, ids: Iterable[PeerId]) -> str:
        return self._rank.peers.name_all(map(self._rank.peers.by_id.__getitem__, ids))

    def _tell(self, ids: Iterable[PeerId], *message: object) -> None:
        for id_ in ids:
            self._rank.control.urge(self._rank.peers.by_id[id_], *message)


def _name_threads(idents: list[int]) -> list[str]:
    """Return "the thread Thread-1, at logs.py:8 in listen" for each."""
    frames, known = thread_frames(), threads.known_threads()
    names = {ident: f"the thread {known[ident].name}" for ident in idents if ident in known}
    return [
        f"{names.get(ident, 'a thread')}, at {stack_of(frames[ident])[0]}"
        for ident in idents
        if ident in frames
    ]
