"""The table of a report: its form, and that it fits a screen whatever the ranks do."""

import sys

import pytest

from nuvec_mpi._base.rows import Row, few, tabulate
from nuvec_mpi._base.stacks import Frame, one_line, stack_of

CALL, MAIN = Frame("stats.py", 12, "norm"), Frame("train.py", 41, "main")


def waiting(*callers):
    return Row.at("waiting in allreduce", (CALL, *callers))


def chain(length, path="deep.py"):
    return [Frame(path, line, "step") for line in range(length)]


def test_the_form():
    late = Row.running((Frame("loader.py", 88, "read_batch"), MAIN._replace(line=39)))
    rows = dict.fromkeys(range(4), waiting(MAIN)) | {2: late._replace(note=" (node7, pid 4312)")}
    assert tabulate(rows).splitlines() == [
        "  ranks 0-1, 3   waiting in allreduce at stats.py:12",
        "                   called from train.py:41 in main",
        "  rank 2         running at loader.py:88 in read_batch (node7, pid 4312)",
        "                   called from train.py:39 in main",
    ]


@pytest.mark.parametrize(
    "row_of",
    [
        lambda rank: waiting(MAIN)._replace(note=f", for rank {rank + 1}"),
        lambda rank: waiting(Frame("a.py", rank, "f"), MAIN),
        lambda rank: waiting(Frame("a.py", rank % 2, "f"), *chain(70), MAIN),
        lambda rank: Row.running((Frame("a.py", rank, "f"), MAIN)),
        lambda rank: waiting(MAIN)._replace(also=tuple(waiting(each) for each in chain(rank % 50))),
    ],
)
def test_a_thousand_ranks_fit_a_screen_and_the_culprit_stays(row_of):
    rows = {rank: row_of(rank) for rank in range(1000)}
    rows[777] = waiting(*chain(30), Frame("guilty.py", 4, "f"), *chain(30, "outer.py"))
    text = tabulate(rows, first=[777])
    assert len(text.splitlines()) <= 18 and max(map(len, text.splitlines())) <= 120
    assert "rank 777 " in text and "outer.py:29" in text and "train.py:41" in text


def test_a_deep_stack_shows_where_the_ranks_parted_and_the_users_own_lines():
    inner, outer = chain(20, "/x/site-packages/lib.py"), chain(20)
    text = tabulate(
        {n: waiting(*inner, MAIN, *outer[:9], Frame("if.py", n, "f"), *outer[9:]) for n in (0, 1)}
    )
    assert "if.py:0" in text and "if.py:1" in text and "deep.py:19" in text
    assert "train.py:41 in main, through 20 more calls" in text and "lib.py" not in text


def test_recursion_is_shown_once():
    def descend(depth):
        return descend(depth - 1) if depth else stack_of(sys._getframe(1))

    shallow, deep = (descend(depth) for depth in (5, 500))
    assert shallow == deep and str(deep[0]).endswith("in descend, recursively")


def test_rows_travel_as_plain_data():
    row = waiting(MAIN)._replace(note=", for rank 1", also=(waiting(),))
    assert Row.from_plain(row.plain()) == row


def test_sentences_and_hints_are_short():
    assert one_line((CALL, *chain(50), MAIN)).count("called from") == 3
    assert few(map(str, range(1000))) == ["0", "1", "2", "3", "and 996 more like these"]
