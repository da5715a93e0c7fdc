"""Running a cell on a rank. An IPython of the rank's own serves its magics, plots and tables."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from functools import cache
from inspect import CO_COROUTINE
from types import CodeType
from typing import TYPE_CHECKING, Any, NoReturn

from ..._core.guard import SignalsHeld
from ..kept import rank
from ..run.serialize import main_globals
from .cells import compile_cell

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

#: The forms of something to show, by MIME type, and their metadata.
Bundle = tuple[dict[str, Any], dict[str, Any]]
#: The attribute that takes a NameError's `name` to the kernel, since pickling leaves that out.
MISSING_NAME = "_missing_name"


def run_cell(name: str, source: str, mime_types: list[str]) -> Bundle | None:
    """Run a cell, and return its value in those forms that the kernel can show."""
    with SignalsHeld():  # IPython would stay half imported
        shell = _shell()
    shell.display_formatter.active_types = mime_types
    shell.swallowed.clear()
    with shell.builtin_trap:
        shell.events.trigger("pre_execute")
        try:
            value = _evaluate(compile_cell(shell, name, source))
            bundle = None
            if value is not None:
                main_globals()["_"] = value
                bundle = shell.display_formatter.format(value)
        except NameError as error:
            vars(error)[MISSING_NAME] = error.name
            raise
        finally:
            shell.events.trigger("post_execute")  # at which matplotlib shows its figures
    if shell.swallowed:
        raise shell.swallowed.pop(0)
    return bundle


def _evaluate(parts: list[CodeType]) -> Any:
    if any(code.co_flags & CO_COROUTINE for code in parts):
        return _evaluate_in_loop(parts)
    for code in parts:
        value = eval(code, main_globals())
    return value


def _evaluate_in_loop(parts: list[CodeType]) -> Any:
    import asyncio  # here, to keep start-up short

    where = None

    async def evaluate() -> Any:
        nonlocal where
        try:
            for code in parts:
                value = eval(code, main_globals())
                value = await value if code.co_flags & CO_COROUTINE else value
        except asyncio.CancelledError as cancelled:
            where = cancelled.__traceback__
            raise
        return value

    task = _loop().create_task(evaluate())
    try:
        return _loop().run_until_complete(task)
    except KeyboardInterrupt:
        if not task.cancel():  # it was the cell's own code that raised it
            raise
    with suppress(asyncio.CancelledError):
        _loop().run_until_complete(task)
    raise KeyboardInterrupt().with_traceback(where)


@cache
def _loop() -> AbstractEventLoop:
    import asyncio  # here, to keep start-up short

    return asyncio.new_event_loop()


def _refuse_breakpoint(*_: object, **__: object) -> NoReturn:
    raise RuntimeError(
        "breakpoint() needs a keyboard, which a notebook's ranks don't have. Look at their "
        "variables in another %%mpi cell, or run the code as a script under nuvec-mpirun"
    )


@cache
def _shell() -> Any:
    from IPython.core.displaypub import DisplayPublisher
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    class Publisher(DisplayPublisher):  # type: ignore[misc]
        """Sends what `display` is given to the kernel."""

        def publish(self, data: Any, metadata: Any = None, *_: Any, **options: Any) -> None:
            display_id = (options.get("transient") or {}).get("display_id")
            rank.show(((data, metadata or {}), display_id, options.get("update", False)))

        def clear_output(self, wait: bool = False) -> None:
            rank.show(bool(wait))

    class Shell(InteractiveShell):  # type: ignore[misc]
        system = InteractiveShell.system_raw

        def __init__(self, **options: Any) -> None:
            #: Exceptions that a magic or a formatter has caught, to show them itself.
            self.swallowed: list[BaseException] = []
            super().__init__(**options)

        def showtraceback(self, exc_tuple: Any = None, *_: Any, **__: Any) -> None:
            if (error := (exc_tuple or sys.exc_info())[1]) is not None:
                self.swallowed.append(error)

        def ask_exit(self) -> None:
            raise SystemExit

        def enable_gui(self, gui: Any = None) -> None:
            """A rank runs no event loop between cells."""

        def init_virtualenv(self) -> None:
            """A rank has the kernel's `sys.path`."""

    if os.environ.get("PYTHONBREAKPOINT", "").startswith("nuvec_mpi."):
        sys.breakpointhook = _refuse_breakpoint
    return Shell.instance(
        config=Config({"HistoryManager": {"enabled": False}}),
        user_module=sys.modules["__main__"],
        display_pub_class=Publisher,
        display_page=True,
    )
