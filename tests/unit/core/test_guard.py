"""Signal handlers and the garbage collector wait for the end of a guarded section."""

import gc
import signal
from contextlib import ExitStack
from signal import SIGUSR1, SIGUSR2, raise_signal
from threading import Thread

import pytest

from nuvec_mpi._core.guard import SIGNALS, Guard, SignalsHeld
from nuvec_mpi._runtime.world import PROCESS


@pytest.fixture(autouse=True)
def no_other_guards():
    """If MPI has been imported, its standby thread enters guards, and so pauses the collector."""
    with ExitStack() as stack:
        for engine in PROCESS.engines:
            for guard in (engine.lock, getattr(engine.progress.core, "section", None)):
                if guard is not None:
                    stack.enter_context(guard._lock)
        yield


def handlers():
    return {number: signal.getsignal(number) for number in signal.valid_signals()}


@pytest.fixture
def install(core, monkeypatch):
    """Return a function that sets a handler. After the test, all must be as it left them."""
    monkeypatch.setattr(SIGNALS, "set_handler", core.set_handler)
    original, installed = handlers(), {}

    def install(number, handler):
        installed[number] = handler
        signal.signal(number, handler)

    yield install
    left = handlers()
    for number in installed:
        signal.signal(number, original[number])
    assert left == original | installed
    assert SIGNALS.depth == 0 and gc.isenabled()


@pytest.fixture(params=[Guard, SignalsHeld])
def section(request):
    return request.param()


def test_a_handler_runs_once_after_the_outermost_section(install, section):
    calls = []
    install(SIGUSR1, lambda number, frame: calls.append(number))
    with section:
        with section, Guard():
            raise_signal(SIGUSR1)
        raise_signal(SIGUSR1)
        assert not calls
    assert calls == [SIGUSR1]
    with section:
        pass
    assert calls == [SIGUSR1]
    raise_signal(SIGUSR1)
    assert calls == [SIGUSR1] * 2


def test_a_handler_that_is_set_between_sections_is_held(install, section):
    calls = []
    with section:
        pass
    install(SIGUSR2, lambda number, frame: calls.append(number))
    with section:
        raise_signal(SIGUSR2)
        assert not calls
    assert calls == [SIGUSR2]


def test_a_handler_that_raises_does_not_keep_the_next_from_running(install, section):
    calls = []

    def interrupt(number, frame):
        calls.append(number)
        raise InterruptedError

    install(SIGUSR1, interrupt)
    install(SIGUSR2, interrupt)
    with pytest.raises(InterruptedError), section:
        raise_signal(SIGUSR1)
        raise_signal(SIGUSR2)
        calls.append("end")
    assert calls == ["end", SIGUSR1, SIGUSR2]


def test_handlers_run_after_a_section_that_raises(install, section):
    calls = []
    install(SIGUSR1, lambda number, frame: calls.append(number))
    with pytest.raises(LookupError), section:
        raise_signal(SIGUSR1)
        raise LookupError
    assert calls == [SIGUSR1]


def test_a_handler_may_enter_a_section_itself(install, section):
    calls = []

    def reenter(number, frame):
        with section:
            raise_signal(SIGUSR2)
            calls.append("inside")

    install(SIGUSR1, reenter)
    install(SIGUSR2, lambda number, frame: calls.append(number))
    with section:
        raise_signal(SIGUSR1)
        raise_signal(SIGUSR2)
    assert calls == ["inside", SIGUSR2]


@pytest.mark.parametrize("raises", [False, True])
def test_a_handler_may_run_while_the_others_are_swapped(install, section, monkeypatch, raises):
    calls, set_handler = [], SIGNALS.set_handler

    def reenter(number, frame):
        with section:
            calls.append(number)
        if raises:
            raise InterruptedError

    def interrupted(number, handler):
        previous = set_handler(number, handler)
        if number == SIGUSR1:
            monkeypatch.setattr(SIGNALS, "set_handler", set_handler)
            raise_signal(SIGUSR2)
        return previous

    install(SIGUSR1, lambda number, frame: calls.append(number))
    install(SIGUSR2, reenter)
    monkeypatch.setattr(SIGNALS, "set_handler", interrupted)
    try:
        with section:
            raise_signal(SIGUSR1)
            calls.append("end")
    except InterruptedError:
        calls.append("raised")
    assert calls == ([SIGUSR2, "raised"] if raises else [SIGUSR2, "end", SIGUSR1])


def test_a_handler_that_a_handler_sets_stays(install, section):
    install(SIGUSR1, lambda number, frame: install(SIGUSR1, signal.SIG_IGN))
    with section:
        raise_signal(SIGUSR1)
    assert signal.getsignal(SIGUSR1) is signal.SIG_IGN


def test_a_handler_finds_the_lock_free_and_the_collector_on(install):
    guard, seen = Guard(), []
    install(SIGUSR1, lambda number, frame: seen.append((guard.is_held(), gc.isenabled())))
    with guard:
        raise_signal(SIGUSR1)
        assert guard.is_held()
    assert seen == [(False, True)]


@pytest.mark.parametrize("collecting", [True, False])
def test_the_collector_is_off_inside_and_as_before_afterwards(collecting):
    guard = Guard()
    gc.enable() if collecting else gc.disable()
    try:
        with pytest.raises(LookupError), guard:
            with guard, Guard():
                assert not gc.isenabled()
            assert not gc.isenabled()
            raise LookupError
        assert gc.isenabled() is collecting
    finally:
        gc.enable()


def test_another_thread_leaves_the_handlers_alone(install, section):
    install(SIGUSR1, lambda number, frame: None)
    seen = []

    def look():
        with section:
            seen.append(handlers())

    thread = Thread(target=look)
    thread.start()
    thread.join()
    assert seen == [handlers()]
