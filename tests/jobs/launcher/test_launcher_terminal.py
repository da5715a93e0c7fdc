"""nuvec-mpirun on a terminal, as an emulator shows it."""

import fcntl
import os
import re
import select
import struct
import sys
import termios
from pathlib import Path

import pytest
from harness import LAUNCHER, start, wait_until

pyte = pytest.importorskip("pyte")

BARS = [sys.executable, Path(__file__).parent / "programs" / "bars.py"]
TAKE = "import fcntl, os, sys, termios as t; fcntl.ioctl(0, t.TIOCSCTTY); a = sys.argv[1:]"
FAR = ["-H", "far:2", "--rsh", "sh -c 'shift; exec \"$@\"' rsh"]


class Terminal:
    """A job on a controlling terminal of 24 rows and 90 columns."""

    def __init__(self, flags, program, **options):
        self.ours, self.theirs = os.openpty()
        self.screen = pyte.Screen(90, 24)
        self._stream = pyte.ByteStream(self.screen)
        self.resize(90)
        self.job = start(
            [sys.executable, "-c", TAKE + "; os.execv(a[0], a)", *LAUNCHER, *flags],
            program,
            env={"TERM": "xterm", "COLUMNS": None, "LINES": None, "NO_COLOR": None},
            **dict.fromkeys(("stdin", "stdout", "stderr"), self.theirs) | options,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.job.close()
        os.close(self.ours)
        os.close(self.theirs)

    def resize(self, columns):
        self.screen.resize(24, columns)
        fcntl.ioctl(self.ours, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))

    def type(self, keys):
        os.write(self.ours, keys.encode())

    def text(self):
        while select.select([self.ours], [], [], 0)[0]:
            self._stream.feed(os.read(self.ours, 1 << 16))
        return "\n".join(row.rstrip() for row in self.screen.display).rstrip()

    def expect(self, pattern):
        assert wait_until(lambda: re.search(pattern, self.text()), 20), self.text()

    def wait(self, code=0):
        wait_until(lambda: self.text() is None or self.job.process.poll() is not None, 20)
        assert self.job.wait(1).code == code, self.text()
        return self.text().splitlines()

    def echoes(self):
        return bool(termios.tcgetattr(self.theirs)[3] & termios.ECHO)


@pytest.mark.parametrize("flags", [["-n", 2], pytest.param(FAR, marks=pytest.mark.slow)])
def test_ranks_see_the_width_that_their_label_leaves_and_hear_of_a_new_one(flags):
    source = """
        import os, signal
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH])
        print(*os.get_terminal_size(1), os.isatty(2))
        signal.sigwait([signal.SIGWINCH])
        print(*os.get_terminal_size(1))
    """
    with Terminal(["-l", *flags], source, stderr=-1) as terminal:
        terminal.expect("False\n.*False")
        terminal.resize(70)
        lines = sorted(terminal.wait())
    assert lines == [f"[{rank}] {text}" for rank in (0, 1) for text in ("66 24", "86 24 False")]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["tqdm", "nested", "rich"])
def test_each_rank_keeps_its_bars_below_the_lines_of_the_others(kind):
    pytest.importorskip("rich" if kind == "rich" else "tqdm")
    names = ["bar0a", "bar0b", "bar1a", "bar1b"] if kind == "rich" else ["bar0", "bar1"]
    with Terminal(["-n", 3], [*BARS, kind]) as terminal:
        modes = termios.tcgetattr(terminal.theirs)
        bars = "".join(f"\n{name}.* 83%.*" for name in names)
        terminal.expect(rf"\Aline 0\nline 1\nline 2\nline 3\nline 4\nline 5{bars}\Z")
        terminal.type("\x04")
        lines = terminal.wait()
        assert not terminal.screen.cursor.hidden and termios.tcgetattr(terminal.theirs) == modes
    assert lines[:6] == [f"line {step}" for step in range(6)]
    assert sorted(re.match(r"(\w+).* 100%", line)[1] for line in lines[6:]) == names


def test_a_prompt_after_a_bar_keeps_its_answer_and_a_killed_rank_leaves_the_terminal_usable():
    script = r"""[ $PMI_RANK = 1 ] && exit
        printf '1%%\r\033[31m100%%\033[0m\nname? '; read name; echo "hello $name"
        stty -echo; printf '\033[?25lcut short'; kill -9 $$"""
    with Terminal(["-n", 2], ["sh", "-c", script]) as terminal:
        terminal.expect(r"name\?")
        terminal.type("Ada\n")
        assert terminal.wait(137)[:4] == ["100%", "name? Ada", "hello Ada", "cut short"]
        assert [terminal.screen.buffer[row][0].fg for row in (0, 1)] == ["red", "default"]
        assert terminal.echoes() and not terminal.screen.cursor.hidden


@pytest.mark.slow
def test_more_bars_than_rows():
    script = r"printf '\rbar%s' $PMI_RANK; [ $PMI_RANK = 0 ] && read x || sleep 60"
    with Terminal(["-n", 120, "--grace", 0], ["sh", "-c", script]) as terminal:
        terminal.expect(r"\Abar0\nbar1\n(.*\n)*bar21\n\(98 more lines\)\Z")
        terminal.type("\x03")
        terminal.wait(130)


def test_a_breakpoint_has_editing_keys_and_a_history():
    source = """
        import os
        if os.environ["PMI_RANK"] == "1":
            value = 6
            breakpoint()
            print("went on")
    """
    with Terminal(["-n", 2], source) as terminal:
        for keys, answer in [("", ""), ("p value * 7\r", "42"), ("\x1b[A\x1b[D1\r", "102")]:
            terminal.type(keys)
            terminal.expect(rf"{answer}\n\[rank 1\] \(Pdb\)\Z")
        terminal.type("junk\x03")
        terminal.expect(r"KeyboardInterrupt.*\n\[rank 1\] \(Pdb\)\Z")
        terminal.type("x y\x17\x7f\x7fc\r")
        lines = terminal.wait()
        assert terminal.echoes()
    assert "[rank 1] (Pdb) p value * 17" in lines
    assert lines[-2:] == ["[rank 1] (Pdb) c", "went on"]
