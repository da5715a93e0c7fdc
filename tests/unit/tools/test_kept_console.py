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
        ([(0, b"\r1%\x1b[A\n\r2%\n")], "0> 2%\r     \r0> 2%\n"),
        ([(0, b"a |\b/\b-\bdone\nb\n")], "0> a done\n0> b\n"),
        ([(0, b"a\n\r1%\nb"), (0, b"c\n")], "0> a\n0> 1%\n0> bc\n"),
        (  # as rich draws two bars
            [(0, b"\x1b[?25la1\nb1\r\x1b[2K\x1b[1A\x1b[2Ka2\nb2"), (0, b"\n\x1b[?25h")],
            "0> a2\r     \r0> a2\n0> b2\n",
        ),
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


def test_a_bar_below_another_does_not_end_it(capsys):
    output = Labelled()
    for data in (b"\router 0%", b"\n", b"\rinner\x1b[A", b"\n\r     \x1b[A", b"\router 9%\n"):
        output.write(0, 1, data)
    output.finish()
    assert capsys.readouterr().out == "0> outer 9%\n"
