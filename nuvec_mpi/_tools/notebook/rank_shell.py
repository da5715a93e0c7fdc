"""Running a cell on a rank. An IPython of the rank's own serves its magics, plots and tables."""

from __future__ import annotations

import sys
from functools import cache
from inspect import CO_COROUTINE
from types import CodeType
from typing import TYPE_CHECKING, Any

from ..._core.guard import SignalsHeld
from ..kept import rank
from ..run.serialize import main_globals
from .cells import compile_cell

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

#: The forms of something to show, by MIME type, and their metadata.
Bundle = tuple[dict[str, Any], dict[str, Any]]


def run_cell(name: str, source: str, mime_types: list[str]) -> Bundle | None:
    """Run a cell, and return its value in those forms that the kernel can show."""
    with SignalsHeld():  # IPython would stay half imported
        shell = _shell()
    shell.display_formatter.active_types = mime_types
    shell.swallowed.clear()
    value = None
    with shell.builtin_trap:
        shell.events.trigger("pre_execute")
        try:
            for code in compile_cell(shell, name, source):
                value = _evaluate(code)
                if shell.swallowed:
                    raise shell.swallowed.pop(0)
            bundle = None if value is None else shell.display_formatter.format(value)
        finally:
            shell.events.trigger("post_execute")  # at which matplotlib shows its figures
    if shell.swallowed:
        raise shell.swallowed.pop(0)
    return bundle


def _evaluate(code: CodeType) -> Any:
    value = eval(code, main_globals())
    if not code.co_flags & CO_COROUTINE:
        return value
    task = _loop().create_task(value)
    try:
        return _loop().run_until_complete(task)
    finally:
        task.cancel()  # or an interrupted cell would go on during the next one that awaits


@cache
def _loop() -> AbstractEventLoop:
    import asyncio

    return asyncio.new_event_loop()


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

    return Shell.instance(
        config=Config({"HistoryManager": {"enabled": False}}),
        user_module=sys.modules["__main__"],
        display_pub_class=Publisher,
        display_page=True,
    )
