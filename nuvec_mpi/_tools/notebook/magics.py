"""The magics that `%load_ext nuvec_mpi` adds to IPython."""

from __future__ import annotations

import argparse
import linecache
import re
import traceback
from collections.abc import Callable
from functools import wraps
from itertools import count
from typing import Any, NoReturn

from ..._base.errors import RankFailedError
from ..._base.wording import name_ranks
from ..._launcher.plan import MOST_RANKS, LaunchError, parse_count
from ..kept.console import Console
from ..kept.ranks import Ranks
from ..kept.variables import UnpicklableError
from ..run.caller import RankTraceback
from .cells import compile_cell
from .display import CellConsole
from .rank_shell import MISSING_NAME, run_cell

#: The options before the statement of `%mpi`.
_OPTIONS = re.compile(r"\s*((-n|-r|--ranks?)[ =]*[\d${]\S*\s*)*")
_NAMES = ("mpi", "mpi_push", "mpi_pull", "mpi_restart", "mpi_stop")


def load_ipython_extension(shell: Any) -> None:
    """Add the magics. IPython calls this for `%load_ext nuvec_mpi`."""
    magics = _loaded.setdefault(shell, Magics(shell))
    for name in _NAMES:
        kind = "line_cell" if name == "mpi" else "line"
        shell.register_magic_function(_as_magic(getattr(magics, name)), kind, name)


def unload_ipython_extension(shell: Any) -> None:
    """End the ranks, and remove the magics."""
    if magics := _loaded.pop(shell, None):
        magics.mpi_stop("")
    for table in shell.magics_manager.magics.values():
        for name in _NAMES:
            table.pop(name, None)


class CellError(Exception):
    """Stands for an exception on the ranks. IPython shows its report, and no frames of its own."""

    def __init__(self, kind: str, message: str, report: str) -> None:
        super().__init__(message)
        self._report = report

    def __new__(cls, kind: str, *_: str) -> CellError:
        # Jupyter takes the name from the class. The real class won't do: IPython has its own
        # ways to show a SyntaxError, a UsageError or a group, which would leave the report out.
        return super().__new__(type(kind, (cls,), {}))

    def _render_traceback_(self) -> list[str]:
        return [self._report]


def _as_magic(method: Callable[..., Any]) -> Callable[..., Any]:
    from IPython.core.magic import no_var_expand

    @wraps(method)
    def magic(*args: str) -> Any:
        try:
            return method(*args)
        except BaseException as error:
            if isinstance(error.__cause__, RankTraceback):
                report = str(error.__cause__)
            elif isinstance(error, RankFailedError):
                report = str(error)
            else:
                raise
            raise CellError(type(error).__name__, str(error), report) from None

    return no_var_expand(magic)  # type: ignore[no-any-return]


def _refuse(text: str) -> NoReturn:
    from IPython.core.error import UsageError

    raise UsageError(text) from None


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        _refuse(f"{message}\n{self.format_usage().rstrip()}")


def _rank_list(text: str) -> list[int]:
    """Return the ranks in "0,2-3"."""
    ranks: set[int] = set()
    for part in text.split(","):
        bounds = re.fullmatch(r"(\d+)(?:-(\d+))?", part)
        run = range(int(bounds[1]), int(bounds[2] or bounds[1]) + 1) if bounds else range(0)
        if not 0 < run.stop - run.start <= MOST_RANKS:
            _refuse(f"--rank takes ranks such as 0 or 0,2-3, not {text!r}")
        ranks.update(run)
    return sorted(ranks)


def _count(text: str) -> int:
    try:
        return parse_count(text, "-n")
    except LaunchError as error:
        _refuse(str(error))


class _CellRanks(Ranks):
    """Ranks whose output goes to a notebook."""

    _work = "cell"
    _after_loss = "All ranks have ended, and their variables are lost. The next cell gets new ones."
    _console: CellConsole

    def __init__(self, shell: Any, n: int) -> None:
        self._shell = shell
        super().__init__(n)

    @property
    def running(self) -> bool:
        """Whether they can take a cell."""
        return not self._job.ending

    def execute(self, name: str, source: str, ranks: list[int]) -> None:
        """Run a cell, and show its values."""
        mime_types = list(self._shell.display_formatter.active_types)
        values = self._call(run_cell, (name, source, mime_types), ranks)
        self._console.show_values(dict(zip(ranks, values, strict=True)))

    def _new_console(self) -> Console:
        return CellConsole(self._shell)


class Magics:
    """The magics of one shell, and the ranks that they share. Their docstrings are their help."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._ranks: _CellRanks | None = None
        self._n = 4

    def mpi(self, line: str, cell: str | None = None) -> None:
        """Run a cell, or one line, on MPI ranks that keep their variables.

            %%mpi [-n N] [--rank 0,2-3]
            %mpi [-n N] [--rank 0,2-3] statement

        The first use starts N ranks; the default is 4. Another N later replaces them.
        --rank runs the code on only those ranks.
        """
        if cell is None:
            end = match.end() if (match := _OPTIONS.match(line)) else 0
            line, source = line[:end], line[end:]
        else:
            source = f"\n{cell}"  # so that lines have the numbers that the editor shows
        options = self._parse("%%mpi", line, n=True, rank=True)
        name = self._name_for(source)
        try:
            compile_cell(self._shell, name, source)
        except SyntaxError as error:
            report = "".join(traceback.format_exception_only(error)).rstrip()
            raise CellError(type(error).__name__, str(error), report) from None
        chosen = self._chosen(options.rank, options.n or self._n)
        try:
            self._running(options.n).execute(name, source, chosen)
        except NameError as error:
            missing = vars(error).get(MISSING_NAME)
            if missing in self._shell.user_ns.keys() - self._shell.user_ns_hidden.keys():
                hint = (
                    f"The notebook's {missing} is not on the ranks; %mpi_push {missing} copies it."
                )
                error.__cause__ = RankTraceback(f"{error.__cause__}\n{hint}")
            raise

    def mpi_push(self, line: str) -> None:
        """Copy variables of the notebook to the ranks.

        %mpi_push [-n N] [--rank 0,2-3] name [name ...]
        """
        options = self._parse("%mpi_push", line, n=True, rank=True, names=True)
        for name in options.names:
            if name not in self._shell.user_ns:
                _refuse(f"the notebook has no variable {name!r}")
        values = {name: self._shell.user_ns[name] for name in options.names}
        chosen = self._chosen(options.rank, options.n or self._n)
        try:
            self._running(options.n)._push(values, chosen)
        except UnpicklableError as error:
            _refuse(str(error))

    def mpi_pull(self, line: str) -> Any:
        """Return a variable of the ranks, as a list in rank order.

        values = %mpi_pull name
        value = %mpi_pull --rank 0 name
        first, second = %mpi_pull name other
        """
        options = self._parse("%mpi_pull", line, rank=True, names=True)
        if self._ranks is None:
            _refuse("no ranks are running; a %%mpi cell starts them")
        if options.rank and len(options.rank) > 1:
            _refuse("%mpi_pull takes one rank, or else gives the values of all")
        rank = options.rank and self._chosen(options.rank, self._n)[0]
        values = tuple(self._ranks.pull(name, rank) for name in options.names)
        return values[0] if len(values) == 1 else values

    def mpi_restart(self, line: str) -> None:
        """End the ranks, and start as many new ones, or N.

        %mpi_restart [-n N]
        """
        n = self._parse("%mpi_restart", line, n=True).n
        self.mpi_stop("")
        self._running(n)

    def mpi_stop(self, line: str) -> None:
        """End the ranks. The next %%mpi cell starts new ones."""
        self._parse("%mpi_stop", line)
        ranks, self._ranks = self._ranks, None
        if ranks is not None:
            ranks.close()

    def _parse(
        self, magic: str, line: str, n: bool = False, rank: bool = False, names: bool = False
    ) -> argparse.Namespace:
        parser = _Parser(magic, add_help=False)
        if n:
            parser.add_argument("-n", "-np", type=_count)
        if rank:
            parser.add_argument("-r", "--rank", "--ranks", type=_rank_list)
        if names:
            parser.add_argument("names", nargs="+", metavar="name")
        from IPython.utils.text import DollarFormatter

        try:  # the shell's `var_expand` would see this function's variables first
            filled = DollarFormatter().vformat(line.partition("#")[0], (), self._shell.user_ns)
        except Exception as error:
            parser.error(f"can't fill in {line.strip()!r}: {error}")
        options = parser.parse_args(filled.split())
        if names:
            options.names = " ".join(options.names).replace(",", " ").split()
        return options

    def _chosen(self, ranks: list[int] | None, n: int) -> list[int]:
        if ranks and ranks[-1] >= n:
            _refuse(f"there is no rank {ranks[-1]}, only {name_ranks(range(n))}")
        return ranks or list(range(n))

    def _name_for(self, source: str) -> str:
        """Return the file name for a cell, which reports show: "In[3]"."""
        name = first = f"In[{self._shell.displayhook.prompt_count}]"
        for number in count(2):
            if "".join(linecache.getlines(name)) in ("", source):
                break
            name = f"{first}#{number}"
        return name

    def _running(self, n: int | None) -> _CellRanks:
        """Return the ranks, after starting them if there are none or not `n`."""
        self._n, old = n or self._n, self._ranks
        if old is not None:
            if old.running and old.size == self._n:
                return old
            was_running = old.running
            self.mpi_stop("")
            why = f"-n was {old.size}" if was_running else str(old._job.loss()).partition("\n")[0]
            old._console.say(f"starting new ranks, without the old ones' variables: {why}")
            old._console.flush()
        self._ranks = _CellRanks(self._shell, self._n)
        return self._ranks


_loaded: dict[Any, Magics] = {}
