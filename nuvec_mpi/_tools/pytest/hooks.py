"""The pytest hooks that make the ranks' test runs one.

Every rank logs the same merged reports, so all of them count, stop and exit alike. Only
the lowest living rank's report is seen.
"""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import pytest
from _pytest.junitxml import xml_key
from _pytest.runner import call_and_report
from _pytest.skipping import xfailed_key

from ..._bootstrap.supervisor import VARIABLE, Supervisor
from ..._compat.choice import transport
from ..._runtime.placement import discover
from ..._runtime.world import without_our_frames
from ..sync.blame import Blame, blame_for
from ..sync.sync_points import FINISH, Arrival, SyncPoints, Trouble
from . import reports
from .reports import RankReport, Report, trouble_in

#: The result of a hook that another wraps. This style works with pytest 7 too.
_Wrapping = Generator[None, Any, None]
#: A `RankReport` on its way to the other ranks, with the report as JSON.
_Packed = tuple[str, int, bool]


def join(config: pytest.Config) -> None:
    """Add the hooks, if this process is one of several ranks on the star that run pytest."""
    place = discover()
    distributed = config.getoption("dist", "no") != "no"  # pytest-xdist runs the tests elsewhere
    if place.launcher != "nuvec-mpirun" or place.size == 1 or distributed or transport() != "star":
        return
    try:
        sync = SyncPoints(Supervisor(os.environ[VARIABLE], place.rank, "sync"), place.rank)
    except OSError:
        return  # as for a rank that its command put in a container
    config.add_cleanup(sync.close)
    if sync.open():
        config.pluginmanager.register(RankHooks(config, sync), "nuvec_mpi_ranks")


class _TestHooks:
    """The hooks as a running test sees them. It logs its subtests through them."""

    def __init__(self, hooks: Any, hold: Callable[[pytest.TestReport], None]) -> None:
        self._hooks = hooks
        self._hold = hold

    def __getattr__(self, name: str) -> Any:
        return getattr(self._hooks, name)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:  # held back until it is known which rank caused it
            self._hold(report)
        else:
            self._hooks.pytest_runtest_logreport(report=report)

    def pytest_exception_interact(self, call: pytest.CallInfo[Any], **others: Any) -> None:
        blame = blame_for(call.excinfo and call.excinfo.value)
        if not (blame == Blame.BYSTANDER and others["node"].config.getoption("usepdb", False)):
            self._hooks.pytest_exception_interact(call=call, **others)


class RankHooks:
    """One rank's part in a test run."""

    def __init__(self, config: pytest.Config, sync: SyncPoints) -> None:
        self._config = config
        self._sync = sync
        self._tests = 0
        self._error: BaseException | None = None
        #: The latest report that failed only by passing under `xfail(strict=True)`.
        self._unexpected_pass: Report | None = None
        self._collection_errors: list[Any] = []
        #: Why this rank runs no more tests, if that is news to the others.
        self._stop_reason = ""
        #: Fixtures that failed only because another rank had.
        self._failed_by_peer: list[tuple[pytest.FixtureDef[Any], Any]] = []
        self._reported_dead: set[int] = set()
        self._terminal: Any = None
        self._session: pytest.Session | None = None

    # Who reports

    @property
    def _reports(self) -> bool:
        sync = self._sync
        return sync.rank == min(set(sync.ranks or ()) - sync.gone.keys())

    def _choose_reporter(self) -> None:
        """Silence this rank's terminal report, or bring it back if those before it have died."""
        reporter = self._config.pluginmanager.get_plugin("terminalreporter")
        if reporter is not None and self._reports == (self._terminal is not None):
            if self._reports:
                reporter._tw._file, self._terminal = self._terminal, None
            else:
                nowhere = open(os.devnull, "w", errors="ignore")  # noqa: SIM115
                self._config.add_cleanup(nowhere.close)
                self._terminal, reporter._tw._file = reporter._tw._file, nowhere

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        if getattr(config.option, "usepdb_cls", True) is None:  # only rank 0 has an input
            config.option.usepdb_cls = "nuvec_mpi._launcher.debugger", "Debugger"
        if config.option.basetemp:  # pytest empties it, under the other ranks' feet
            os.makedirs(config.option.basetemp, exist_ok=True)
            own = f"rank{self._sync.rank}"
            config.option.basetemp = os.path.join(config.option.basetemp, own)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        from ..._api.environment import join_world  # here, to keep start-up short

        self._choose_reporter()
        # Or a rank that fails before it imports MPI would leave the others in that import.
        join_world()

    def pytest_report_header(self) -> str:
        return f"nuvec-mpi: one report for {len(self._sync.ranks or ())} ranks"

    # Reports

    def _pack(self, report: Report) -> _Packed:
        blame = blame_for(self._error)
        if self._sync.failed_by_peer and blame == Blame.OWN and not report.passed:
            blame = Blame.BYSTANDER  # it may have caught our error, or had it in a thread
        data = self._config.hook.pytest_report_to_serializable(config=self._config, report=report)
        return (
            json.dumps(data, default=str, skipkeys=True),
            int(blame),
            report is self._unexpected_pass,
        )

    def _unpack(self, packed: _Packed) -> RankReport:
        config, data = self._config, json.loads(packed[0])
        report = config.hook.pytest_report_from_serializable(config=config, data=data)
        # JSON has no tuples.
        if isinstance(report.longrepr, list):
            report.longrepr = tuple(report.longrepr)
        if isinstance(report, pytest.TestReport):
            report.location = tuple(report.location)  # type: ignore[assignment]
            report.user_properties = list(map(tuple, report.user_properties))  # type: ignore[arg-type]
        return RankReport(report, *packed[1:])

    def _merge(self, packed: Mapping[int, _Packed], dead: Mapping[int, str]) -> Any:
        by_rank = {rank: self._unpack(each) for rank, each in packed.items()}
        return reports.merge(by_rank, dead, len(self._sync.ranks or ()))

    def _newly_dead(self, arrivals: Mapping[int, Arrival]) -> dict[int, str]:
        gone = self._sync.gone
        dead = {r: gone[r] for r in gone if r not in arrivals and r not in self._reported_dead}
        self._reported_dead |= dead.keys()
        self._choose_reporter()
        return dead

    def _clean_up_after(self, arrivals: Mapping[int, Arrival]) -> None:
        """Reset the communicators, unless all ranks passed or all skipped."""
        troubles = {arrival.trouble for arrival in arrivals.values()}
        needs_reset = any(arrival.needs_reset for arrival in arrivals.values())
        if needs_reset or Trouble.FAILED in troubles or len(troubles) > 1:
            self._sync.reset()

    def _stop_if_short(self, session: pytest.Session, arrivals: Mapping[int, Arrival]) -> None:
        """End the run if a rank has missed a sync point, since it will run no more tests."""
        if session.shouldfail or session.shouldstop:
            return
        for rank, exit_text in self._sync.gone.items():
            if rank in self._reported_dead:
                session.shouldfail = f"stopping, because rank {rank} {exit_text}"
        for rank, arrival in self._sync.finished().items():
            if rank not in arrivals:
                session.shouldstop = f"rank {rank} {arrival.describe()}"

    # Collecting

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection(self) -> _Wrapping:
        self._sync.expect("collected")
        outcome = yield
        if isinstance(error := outcome.excinfo and outcome.excinfo[1], pytest.UsageError):
            self._stop_reason = f"stopped: {error}"
            if not self._reports:  # pytest would print it on every rank
                code = pytest.ExitCode.USAGE_ERROR
                outcome.force_exception(pytest.exit.Exception(str(error), code))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_make_collect_report(self) -> _Wrapping:
        outcome = yield
        if outcome.excinfo is None and (report := outcome.get_result()).failed:
            # Held back until it is known which ranks share it, and which one caused it.
            call = vars(report).pop("call", None)
            self._error = call.excinfo.value if call and call.excinfo else None
            self._collection_errors.append((report.nodeid, self._pack(report)))
            outcome.force_result(pytest.CollectReport(report.nodeid, "passed", None, []))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> _Wrapping:
        yield
        errors, self._collection_errors = self._collection_errors, []
        payload = [item.nodeid for item in items], errors
        trouble = Trouble.FAILED if errors else Trouble.NONE
        arrivals = self._sync.wait_at("collected", trouble, payload)
        self._clean_up_after(arrivals)
        dead = self._newly_dead(arrivals)
        self._log_collection_errors({rank: each.payload[1] for rank, each in arrivals.items()})
        collected = {rank: arrival.payload[0] for rank, arrival in arrivals.items()}
        if session.testsfailed:  # it explains what some ranks lack
            shared = set.intersection(*map(set, collected.values()))
            items[:] = [item for item in items if item.nodeid in shared]
            collected = {r: [n for n in names if n in shared] for r, names in collected.items()}
        order = reports.order_for(collected, self._sync.rank)
        problems = [f"rank {rank} {exit_text}" for rank, exit_text in dead.items()]
        problems += [reports.differences(collected)] if order is None else []
        items[:] = [] if problems else [items[place] for place in order or ()]
        for problem in problems:
            report = pytest.CollectReport("", "failed", problem, [])
            self._config.hook.pytest_collectreport(report=report)
        self._stop_if_short(session, arrivals)

    def _log_collection_errors(self, errors: Mapping[int, list[Any]]) -> None:
        by_node: dict[str, dict[int, Any]] = {}
        for rank, pairs in errors.items():
            for node, packed in pairs:
                by_node.setdefault(node, {})[rank] = packed
        for packed in by_node.values():
            self._config.hook.pytest_collectreport(report=self._merge(packed, {}))

    # Running a test

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> _Wrapping:
        # A unittest case keeps its errors itself.
        for raised in filter(None, [call.excinfo, *(getattr(item, "_excinfo", None) or ())]):
            without_our_frames(raised.value)
        outcome = yield
        self._error = call.excinfo.value if call.excinfo else None
        xfail = item.stash.get(xfailed_key, None)
        if xfail and xfail.strict and call.when == "call" and not (call.excinfo or outcome.excinfo):
            self._unexpected_pass = outcome.get_result()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any], request: Any) -> _Wrapping:
        outcome = yield
        if outcome.excinfo and blame_for(outcome.excinfo[1]) == Blame.BYSTANDER:
            self._failed_by_peer.append((fixturedef, request))

    @contextmanager
    def _holding_subtests(self, session: Any) -> Iterator[list[Any]]:
        """Collect the title and the report of each subtest that fails, instead of logging it."""
        held: list[Any] = []
        hooks_for = session.gethookproxy

        def hold(report: pytest.TestReport) -> None:
            held.append((report.head_line, self._pack(report)))

        session.gethookproxy = lambda path: _TestHooks(hooks_for(path), hold)
        try:
            yield held
        finally:
            session.gethookproxy = hooks_for

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool:
        sync, session = self._sync, item.session
        self._tests += 1
        ran, ended = f"ran {self._tests}", f"ended {self._tests}"
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        sync.expect(ran, ended)
        with self._holding_subtests(session) as subreports:
            setup = last = call_and_report(item, "setup", log=False)
            if setup.passed and not item.config.getoption("setuponly", False):
                last = call_and_report(item, "call", log=False)
        trouble = Trouble.FAILED if subreports else trouble_in(last)

        # Fixtures are torn down together, and on clean communicators, unless some rank
        # can't get here before the others' teardown.
        arrivals = sync.wait_at(ran, trouble, (self._pack(last), subreports))
        if synced := bool(arrivals):
            self._clean_up_after(arrivals)
            self._log_test(item, setup, arrivals)
            trouble = next(filter(None, (each.trouble for each in arrivals.values())), Trouble.NONE)
            sync.expect(ended)
        # Or pytest would repeat the error in each test.
        for fixture, request in self._failed_by_peer:
            with suppress(Exception):
                fixture.finish(request)
        self._failed_by_peer.clear()
        stopping = session.shouldfail or session.shouldstop
        teardown = call_and_report(item, "teardown", False, nextitem=None if stopping else nextitem)
        arrivals = sync.wait_at(ended, trouble_in(teardown) or trouble, self._pack(teardown))
        self._clean_up_after(arrivals)
        if not synced:
            self._log_test(item, setup, sync.take_arrivals(ran))
        self._log_teardown(item, arrivals, bool(trouble or self._reported_dead))
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        if isinstance(item, pytest.Function):  # let go of the fixtures' values, as pytest does
            item._request, item.funcargs = False, None  # type: ignore[assignment]
        return True

    def _log_test(
        self, item: pytest.Item, setup: pytest.TestReport, arrivals: Mapping[int, Arrival]
    ) -> None:
        log = item.ihook.pytest_runtest_logreport
        dead = self._newly_dead(arrivals)
        report = self._merge({rank: each.payload[0] for rank, each in arrivals.items()}, dead)
        if report.when == "call":
            setup.outcome, setup.longrepr, setup.sections = "passed", None, []
            vars(setup).pop("wasxfail", None)
            log(report=setup)
        for subreport in self._failed_subtests(arrivals):
            log(report=subreport)
        report.nodeid, report.location = item.nodeid, item.location
        log(report=report)
        self._stop_if_short(item.session, arrivals)

    def _failed_subtests(self, arrivals: Mapping[int, Arrival]) -> list[Any]:
        """Return a report for each, less those that only followed from another failure."""
        subtests: dict[tuple[str, int], dict[int, Any]] = {}
        for rank, arrival in arrivals.items():
            seen: Counter[str] = Counter()  # titles need not differ
            for title, packed in arrival.payload[1]:
                subtests.setdefault((title, seen[title]), {})[rank] = packed
                seen[title] += 1
        causes = [
            each
            for each in subtests.values()
            if any(blame != Blame.BYSTANDER for _, blame, _ in each.values())
        ]
        return [self._merge(each, {}) for each in causes or subtests.values()]

    def _log_teardown(
        self, item: pytest.Item, arrivals: Mapping[int, Arrival], explained: bool
    ) -> None:
        dead = self._newly_dead(arrivals)
        report = self._merge({rank: each.payload for rank, each in arrivals.items()}, dead)
        if report.failed and explained and not dead:
            by_rank = [self._unpack(each.payload) for each in arrivals.values()]
            if not any(each.report.failed and each.blame == Blame.OWN for each in by_rank):
                report.outcome, report.longrepr = "passed", None  # it follows from the test's end
        report.nodeid, report.location = item.nodeid, item.location
        item.ihook.pytest_runtest_logreport(report=report)
        self._stop_if_short(item.session, arrivals)

    # Finishing

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self._stop_reason = self._stop_reason or f"stopped: {excinfo.exconly()}"

    def pytest_internalerror(self, excrepr: object) -> None:
        self._stop_reason = f"had an internal error:\n{excrepr}"

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> _Wrapping:
        sync = self._sync
        if self._collection_errors:  # collecting was cut short
            with suppress(session.Failed):
                self._log_collection_errors({sync.rank: self._collection_errors})
        sync.expect()
        arrivals = sync.wait_at(FINISH, Trouble.STOPPED, int(session.exitstatus), self._stop_reason)
        if any(arrival.reason for arrival in arrivals.values()):
            sync.reset()
        sync.expect("reported")
        self._choose_reporter()
        if not self._reports and (xml := self._config.stash.get(xml_key, None)):
            xml.logfile = os.devnull
        # The rank that stopped first knows why.
        codes = [arrival.payload for arrival in arrivals.values()]
        session.exitstatus = next(filter(None, codes), int(bool(sync.gone)))
        self._session = session
        yield

    def pytest_unconfigure(self) -> None:
        if (session := self._session) is not None:
            # The report says which rank failed; the launcher would name whichever exits first.
            self._sync.tell_launcher({"event": "concluded", "code": int(session.exitstatus)})
            self._sync.wait_at("reported")
