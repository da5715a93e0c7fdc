"""How the output of kept ranks is put together."""

import pytest

from nuvec_mpi._tools.kept import console


class Labelled(console.Console):
    def label(self, rank):
        return f"{rank}> "


@pytest.mark.parametrize(
    ("writes", "shown"),
    [
        ([(0, b"a\n\nb\r\n")], "0> a\n0> \n0> b\n"),
        ([(0, b"a"), (0, b"b"), (0, b"\n")], "0> ab\n"),
        ([(0, b"\xc3"), (1, b"x\n"), (0, b"\xa9\xff\n")], "1> x\n0> \xe9\ufffd\n"),
        ([(0, b"a"), (1, b"x\n"), (0, b"\n")], "0> a\n1> x\n"),
        ([(0, b"a"), (1, b"x\n"), (0, b"b")], "0> a\n1> x\n0> b\n"),
        ([(0, b"\r1%\r2%"), (1, b"x\n")], "0> 2%\r     \r1> x\n0> 2%\n"),
        ([(0, b"1%\r"), (0, b"2%\r\n")], "0> 1%\r     \r0> 2%\n"),
        ([(0, b"\r1%"), (0, b"\r  \r")], "0> 1%\r     \r"),
        ([(0, b"\r1%\x1b[A\n\r2%\n")], "0> 2%\n"),
    ],
)
def test_lines_and_bars(monkeypatch, capsys, writes, shown):
    monkeypatch.setattr(console, "_DELAY", 0)
    output = Labelled()
    for rank, data in writes:
        output.write(rank, 1, data)
        output.flush()
    output.finish()
    assert capsys.readouterr().out == shown
