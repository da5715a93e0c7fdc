"""`%%mpi`, in a Jupyter kernel and in a terminal's IPython."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest
from harness import start, wait_until
from kernel import start_kernel

pytestmark = pytest.mark.slow

SET_UP = """%%mpi -n 3
import ctypes, os, signal, sys, threading, time
from mpi4py import MPI
comm = MPI.COMM_WORLD
rank, own = comm.rank, comm.Dup()
def invert(x):
    return 1 / x
"""


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    with start_kernel(tmp_path_factory.mktemp("kernel")) as kernel:
        kernel.shown("%load_ext nuvec_mpi")
        yield kernel


@pytest.fixture
def ranks(kernel):
    """The kernel, whose ranks must be usable after the test, with no message left over."""
    kernel.shown(SET_UP)
    yield kernel
    check = "comm.allreduce(rank), own.allreduce(1), comm.sendrecv('new', (rank + 1) % 3)"
    assert kernel.shown(f"%%mpi\n{check}") == "[ranks 0-2] (3, 3, 'new')\n"


def test_output_and_values(ranks):
    source = """%%mpi
print("from", "Python")
ctypes.CDLL(None).printf(b"from C\\n")
!echo from a shell
import asyncio
await asyncio.sleep(0)
rank // 2
"""
    lines = ranks.shown(source).splitlines()
    printed = [f"[rank {r}] from {each}" for r in range(3) for each in ("C", "Python", "a shell")]
    assert sorted(lines[:-2]) == printed
    assert lines[-2:] == ["[ranks 0-1] 0", "[rank 2] 1"]
    assert ranks.shown("%%mpi\nrank;  # not shown") == ""
    assert ranks.shown("%mpi --rank 1 f'{rank}'") == "[rank 1] '1'\n"

    source = (
        "%%mpi -r 2\nfrom IPython.display import HTML\nprint(1); display(HTML('<b>')); print(2)"
    )
    cell = ranks.run(source)
    assert cell.text.splitlines()[:2] + cell.text.splitlines()[3:] == [
        "[rank 2] 1",
        "[rank 2]",
        "[rank 2] 2",
    ]
    assert cell.displays[1]["text/html"] == "<b>"

    cell = ranks.run("%mpi -r 0 for n in range(100): print(f'\\r{n}%', end='')")
    assert cell.displays[-1] == {"text/plain": "[rank 0] 99%"}
    assert ranks.shown("%mpi rank // 3\n%mpi _ + 1") == "[ranks 0-2] 0\n[ranks 0-2] 1\n"


def test_the_bars_of_rich_are_redrawn_in_place(ranks):
    source = """%%mpi -r 1
from rich.progress import Progress
with Progress() as progress:
    for task in [progress.add_task(name, total=1) for name in ("first", "second")]:
        time.sleep(0.4)
        progress.advance(task)
"""
    cell = ranks.run(source)
    first, second = cell.displays[-1]["text/plain"].splitlines()
    assert first.startswith("[rank 1] first") and second.startswith("[rank 1] second")
    assert "100%" in first and "100%" in second and len(cell.displays) > 1
    assert "\x1b[2K" not in cell.text and "\x1b[?25" not in cell.text


def test_one_report_with_the_lines_of_two_cells(ranks):
    cell = ranks.run("%%mpi\n\ncomm.send('old', (rank + 1) % 3)\ninvert(rank - 1)\nown.barrier()")
    assert (cell.error, cell.text) == ("ZeroDivisionError", "")
    assert cell.report.startswith("rank 1 raised") and cell.report.count("Traceback") == 1
    assert "line 4, in <module>\n    invert(rank - 1)" in cell.report
    assert "line 7, in invert\n    return 1 / x" in cell.report
    assert cell.report.endswith(":5: own.barrier()") and "nuvec_mpi/" not in cell.report


@pytest.mark.parametrize(
    ("source", "error", "words"),
    [
        ("comm.recv(source=(rank + 1) % 3)", "DeadlockError", "comm.recv(source=(rank + 1) % 3)"),
        ("own.bcast(1) if rank else own.allreduce(1)", "MismatchError", "own.bcast(1) if rank"),
        ("if rank: comm.barrier()", "RankFailedError", "rank 0 has finished this cell"),
        ("if rank: comm.recv()", "DeadlockError", "rank 0   finished without an error"),
        (
            "comm.barrier() if rank else threading.Timer(0.3, int).start()",
            "RankFailedError",
            "rank 0 has finished this cell",
        ),
        ("comm.barrier() if rank else sys.exit(3)", "RankFailedError", "SystemExit: 3"),
        ("unfinished = comm.irecv(); invert(0)", "ZeroDivisionError", "ranks 0-2 raised"),
        ("\nx = = 1", "SyntaxError", "line 3\n    x = = 1"),
        ("%no_such_magic", "UsageError", "no_such_magic"),
        ("%time invert(0)", "ZeroDivisionError", "return 1 / x"),
    ],
)
def test_the_ranks_outlast_a_failure(ranks, source, error, words):
    cell = ranks.run(f"%%mpi\n{source}")
    assert cell.error == error and words in cell.report
    assert "nuvec_mpi/" not in cell.report and "IPython/" not in cell.report


def test_a_collective_that_only_its_root_has_called(ranks):
    notice = "rank 0 called a collective on COMM_WORLD that ranks 1-2 did not"
    assert notice in ranks.shown("%mpi if rank == 0: comm.bcast(5)")
    assert ranks.shown("%mpi --rank 1-2 comm.bcast(None)") == "[ranks 1-2] 5\n"


def test_an_interrupt_in_mpi_and_in_python(ranks):
    source = """%%mpi
own.barrier()
if rank == 2: print("looping")
if rank == 0: comm.barrier()
while True: pass
"""
    cell = ranks.run(source, interrupt_at=["looping"])
    assert cell.error == "KeyboardInterrupt" and "while True: pass" in cell.report
    source = "%mpi -r 0 import asyncio as a; a.get_running_loop().call_soon(print, 'sleeping'); "
    source += "await a.sleep(60)"
    cell = ranks.run(source, interrupt_at=["sleeping"])
    assert cell.error == "KeyboardInterrupt" and "await a.sleep(60)" in cell.report


def test_variables_and_mistakes(ranks):
    assert ranks.shown("a, b = 5, lambda: rank\n%mpi_push a b\n%mpi c = a + b()") == ""
    assert ranks.shown("c, r = %mpi_pull c rank\nprint(c, r)") == "[5, 6, 7] [0, 1, 2]\n"
    assert ranks.shown("%mpi_pull --rank 1 c") == "6\n"
    assert ranks.shown("n = rank = 3\n%mpi -n {n} --rank {rank-1} c") == "[rank 2] 7\n"
    assert "does nothing here" in ranks.shown("%mpi MPI.Finalize()")
    for source, words in {
        "%mpi g = (x for x in ())\n%mpi_pull g": "g, a generator, can't be pickled",
        "g = (x for x in ())\n%mpi_push a g": "g, a generator, can't be pickled",
        "%mpi breakpoint()": "breakpoint() needs a keyboard",
        "%mpi_pull nothing": "name 'nothing' is not defined",
        "%mpi_push nothing": "no variable 'nothing'",
        "%mpi n": "%mpi_push n copies it",
        "%%mpi -n {nothing}\n1": "name 'nothing' is not defined",
        "%%mpi -n 0\n1": "-n must be a whole number",
        "%%mpi --rank 3\n1": "there is no rank 3",
        "%%mpi --rank 2-1\n1": "--rank takes ranks",
        "%%mpi --block\n1": "--block",
    }.items():
        cell = ranks.run(source)
        assert cell.error and words in cell.report + cell.text


def test_ranks_that_end_are_replaced(kernel):
    kernel.shown(SET_UP)
    cell = kernel.run("%%mpi\ncomm.barrier() if rank != 1 else os.kill(os.getpid(), 9)")
    assert cell.error == "RankFailedError" and "rank 1 was killed by SIGKILL" in cell.report
    shown = kernel.shown("%%mpi -n 1\n'rank' in globals()")
    assert "starting new ranks" in shown and shown.endswith("[rank 0] False\n")

    source = "%%mpi\nimport os\nfrom itertools import chain, repeat\n"
    source += "sum(chain(map(os.write, [1], [b'in C\\n']), repeat(0)))"  # no Python after the cue
    cell = kernel.run(source, interrupt_at=["in C", "Interrupt again"])
    assert cell.error == "KeyboardInterrupt" and "variables are lost" in cell.report

    kernel.shown("%mpi_restart\n%mpi_push In")
    assert "-n was 1" in kernel.shown("%mpi_push -n 2 Out")
    assert kernel.run("%mpi_pull In").error == "NameError"
    kernel.shown("%mpi_stop")
    assert len(kernel.processes()) == 1


def test_the_example_and_a_killed_kernel(tmp_path):
    notebook = json.loads((Path(__file__).parents[3] / "examples/heat.ipynb").read_text())
    code = [each for each in notebook["cells"] if each["cell_type"] == "code"]
    with start_kernel(tmp_path) as kernel:
        cells = [kernel.run("".join(each["source"])) for each in code]
        os.kill(int(kernel.shown("import os; os.getpid()")), signal.SIGKILL)
        assert wait_until(lambda: not kernel.processes())
    assert [cell.error for cell in cells] == [
        "DeadlockError" if each["metadata"] else "" for each in code
    ]
    assert "[ranks 0-3] 1000\n" in [cell.text for cell in cells]
    assert sum("image/png" in display for cell in cells for display in cell.displays) == 1
    first, second, third, fourth = json.loads(cells[-1].text)
    assert first == fourth < second == third


def test_in_a_terminal(tmp_path):
    typed = "%load_ext nuvec_mpi\n%mpi -n 1 x = 6\n%mpi print(x); x + 1\n%mpi x / 0\n"
    command = [sys.executable, "-m", "IPython", "--simple-prompt", "--no-confirm-exit"]
    result = start([], command, env={"IPYTHONDIR": str(tmp_path)}, stdin=typed).wait(60)
    assert "[rank 0] 6\n[rank 0] 7\n" in result.out
    assert "rank 0 raised an exception" in result.out and "    x / 0\n" in result.out
    assert (result.code, result.err) == (0, "")
