"""Output in files and with times, and lines that are redrawn or never finished."""

import os
import re
import subprocess

import pytest
from harness import run_job, start_job, wait_until

from nuvec_mpi._launcher.cli.options import Options
from nuvec_mpi._launcher.cli.output_flags import for_hydra, for_open_mpi
from nuvec_mpi._launcher.loop import Loop
from nuvec_mpi._launcher.output.merging import Sink, Source
from nuvec_mpi._launcher.output.redrawn import RedrawnLines
from nuvec_mpi._launcher.plan import LaunchError

BOTH = ["sh", "-c", "echo out$PMI_RANK; echo err$PMI_RANK >&2"]
HOST = os.uname().nodename


@pytest.mark.parametrize(
    ("flags", "files", "shown"),
    [
        (
            "-outfile-pattern new/{o}.%r.%h.%%r",
            {f"new/{{o}}.{rank}.{HOST}.%r": f"out{rank}" for rank in (0, 1)},
            "err0 err1",
        ),
        ("-outfile-pattern log -errfile-pattern ./log", {"log": "err0 err1 out0 out1"}, ""),
        (
            "--output-filename a",
            {f"a.JOB.{rank}.{name}": f"{name}{rank}" for rank in (0, 1) for name in ("out", "err")},
            "",
        ),
        (
            "--output dir=d:copy:nojobid",
            {f"d/rank.{r}/std{name}": f"{name}{r}" for r in (0, 1) for name in ("out", "err")},
            "err0 err1 out0 out1",
        ),
    ],
)
def test_output_files(tmp_path, flags, files, shown):
    def words(text):
        return " ".join(sorted(text.split()))

    result = run_job(BOTH, 2, flags=flags.split(), cwd=tmp_path)
    found = {
        re.sub("nuvec-mpirun-.*@1", "JOB", str(path.relative_to(tmp_path))): words(path.read_text())
        for path in tmp_path.rglob("*")
        if path.is_file()
    }
    assert (result.code, found, words(result.out + result.err)) == (0, files, shown)


def test_a_file_that_cannot_be_made_stops_the_job_before_it_starts(tmp_path):
    result = run_job(BOTH, 2, flags=["-errfile-pattern", tmp_path])
    assert result[:3] == (
        1,
        "",
        f"nuvec-mpirun: can't write output to {tmp_path}: Is a directory\n",
    )


@pytest.mark.parametrize(
    ("flags", "label"),
    [
        (["--timestamp-output", "--tag-output"], r"\[\w+ \w+ +\d+ [\d:]+ \d+\]\[1,0\]<stdout>: "),
        (["-prepend-pattern", "%t %r "], r"\d{10} 0 "),
    ],
)
def test_times_on_merged_streams(flags, label):
    result = run_job(BOTH, 1, flags=[*flags, "--merge-stderr-to-stdout"])
    assert re.fullmatch(f"{label}out0\n{label}err0\n", result.out)


def test_the_flags_for_a_real_mpiexec():
    def plan(flags):
        return Options([*flags.split(), "true"]).plan

    hydra = "-prepend-pattern %t%%%r -outfile-pattern o.%r"
    assert for_hydra(plan(hydra)) == hydra.split()
    open_mpi = "--timestamp-output --output-filename a:copy"
    assert for_open_mpi(plan(open_mpi)) == open_mpi.split()
    with pytest.raises(LaunchError, match="use --output-filename"):
        for_open_mpi(plan(hydra))


@pytest.mark.parametrize("data", [bytes(range(256)) * 16, b"line\n" * 819 + b">", b"\n\x80."])
def test_flushed_output_arrives_whatever_its_size(data):
    source = f"import os; os.write(1, {data!r}); os.read(0, 1)"
    with start_job(source, 1, stdin=subprocess.PIPE) as job:
        assert wait_until(lambda: job.raw["out"] == data)


@pytest.mark.parametrize(
    ("back", "shown"), [(b"\r", b"\r[0] 1%\r[0] 2%"), (b"\b\b", b"[0] \b\b1%\b\b2%")]
)
def test_a_bar_holds_up_no_line_of_another_source(tmp_path, back, shown):
    with open(tmp_path / "log", "wb") as log:
        loop = Loop()
        sink = Sink(loop, log.fileno(), print)
        sink.hold = 1e9
        bar, other = Source(sink, lambda: b"[0] "), Source(sink, lambda: b"[1] ")
        writes = [(bar, back + b"1%"), (bar, back + b"2%"), (other, b"line\n"), (bar, b"\n")]
        for source, data in writes:
            source.feed(data)
            loop.run_until(lambda source=source: not source.pending)
    assert (tmp_path / "log").read_bytes() == shown + b"\n[1] line\n"


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("long one\rshort", "shortone"),
        ("long one\rshort\x1b[K", "short"),
        ("a\nb\nc\x1b[2A\r\x1b[2Kx\n\n", "x\nb\nc"),
        ("\x1b[1m\x1b[31m█é\x1b[0m!\b?", "\x1b[1m\x1b[31m█é\x1b[0m?"),
        ("\n\r9%\x1b[A\r100%\nx", "100%\nx"),  # tqdm closes a bar at position 1
        ("\x1b]0;title\x07ab\x1b[4Gc", "ab c"),
    ],
)
def test_redrawn_lines_are_followed_however_the_bytes_are_cut(written, shown):
    lines = RedrawnLines()
    for byte in written.encode():
        lines.feed(bytes([byte]))
    assert b"\n".join(lines.visible()).decode() == shown


def test_a_bar_that_was_closed_above_its_position_is_not_left_behind():
    lines = RedrawnLines()
    lines.feed(b"\n\n\n\r9%\x1b[A\x1b[A\x1b[A\r100%\nx\n")
    assert lines.take_all() == b"100%\nx\n"
