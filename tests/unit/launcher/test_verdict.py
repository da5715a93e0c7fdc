"""The launcher names the cause of a failure, in whatever order the news arrives."""

import itertools
import signal

import pytest

from nuvec_mpi._launcher.agent.inspection import running_at
from nuvec_mpi._launcher.job.verdict import Verdict


def judge(*events):
    said = []
    verdict = Verdict(said.append, "rank {}".format)
    for method, *arguments in events:
        getattr(verdict, method)(*arguments)
        verdict.report(patient=True)
    return verdict.close(), said


CHAIN = [
    ("exited", 2, -signal.SIGKILL),
    ("raised", 0, "RankFailedError", "rank 2 is gone", [2]),
    ("raised", 1, "RankFailedError", "rank 0 is gone", [0]),
]


@pytest.mark.parametrize("events", list(itertools.permutations(CHAIN)))
def test_bystanders_are_summed_up(events):
    assert judge(*events) == (
        137,
        ["rank 2 was killed by SIGKILL", "ranks 0-1 then raised RankFailedError"],
    )


def test_the_first_to_leave_is_the_cause_although_it_is_reaped_last():
    code, said = judge(("leaving", 2, "called sys.exit(3)"), ("exited", 0, 1), ("exited", 2, 3))
    assert code == 3
    assert said == ["rank 2 exited with code 3: it called sys.exit(3)", "rank 0 exited with code 1"]


@pytest.mark.parametrize(
    "reaction",
    [("aborted", 0, 9, "called Abort(9)"), ("exited", 0, 9), ("raised", 0, "OSError", "oh", [])],
)
def test_a_bystander_that_ends_in_its_own_way_may_be_heard_first(reaction):
    code, said = judge(("lost_peers", 0, [1]), reaction, ("exited", 1, 4))
    assert (code, said[0]) == (4, "rank 1 exited with code 4")


def test_a_timeout_comes_before_the_failure_that_it_passes_the_blame_to():
    passed_on = ("raised", 1, "RankFailedError", "rank 0 raised", [2])
    assert judge(passed_on, ("raised", 0, "RankTimeoutError", "rank 2 is late", [2]))[1] == [
        "rank 0 raised an exception:\nrank 2 is late",
        "rank 1 then raised RankFailedError",
    ]


@pytest.mark.parametrize("leaving", [("leaving", 1, "called sys.exit(3)", 3), ("leaving", 1)])
def test_the_code_is_that_of_the_cause_however_slowly_it_exits(leaving):
    bystander = ("raised", 0, "RankFailedError", "rank 1 left", [1])
    code, said = judge(leaving, bystander, ("report", False), ("exited", 1, 3))
    assert code == 3
    assert len(leaving) == 2 or said == [
        "rank 1 exited with code 3: it called sys.exit(3)",
        "rank 0 then raised RankFailedError",
    ]


def test_a_bystander_that_is_itself_the_late_rank_still_comes_second():
    late = ("raised", 1, "RankFailedError", "rank 0 raised", [1])
    timeout = ("raised", 0, "RankTimeoutError", "rank 1 is late", [1])
    assert judge(("leaving", 2), late, timeout)[1][0].endswith("rank 1 is late")


def test_a_script_may_ignore_the_code_of_a_program_that_nobody_misses():
    ignored = ("leaving", 1, "called sys.exit(3)", 3)
    assert judge(ignored, ("exited", 0, 5), ("report", False), ("exited", 1, 0))[0] == 5


def test_a_rank_that_is_killed_last_does_not_report_the_others():
    assert judge(
        ("job_failed", "out of time", 110),
        ("killing", [0, 1], ""),
        ("exited", 0, -9),
        ("raised", 1, "RankFailedError", "rank 0 was killed", [0]),
    ) == (110, ["out of time"])


def test_a_shared_error_is_shown_once_and_an_unrelated_one_too():
    code, said = judge(
        ("raised", 1, "DeadlockError", "seen from 1", [0, 1]),
        ("raised", 0, "DeadlockError", "seen from 0", [0, 1]),
        ("raised", 2, "KeyError", "unrelated", []),
    )
    assert code == 1
    assert [text.splitlines()[-1] for text in said] == [
        *("seen from 1", "unrelated", "rank 0 failed in the same way"),
    ]


def test_a_rank_that_left_with_code_0_is_blamed_by_one_traceback():
    code, said = judge(
        ("raised", 0, "RankFailedError", "rank 2 left", [2]),
        ("raised", 1, "RankFailedError", "rank 2 left early", [2]),
        ("exited", 2, 0),
    )
    assert code == 1
    assert said == [
        "rank 0 raised an exception:\nrank 2 left",
        "rank 1 then raised RankFailedError",
    ]


def test_ranks_that_the_launcher_killed_did_not_fail():
    code, said = judge(("exited", 1, 4), ("killing", [0], "too slow"), ("exited", 0, -9))
    assert (code, said) == (4, ["rank 1 exited with code 4", "killed rank 0, too slow"])


@pytest.mark.parametrize(("given", "expected"), [(7, 7), (0, 0), (256, 1), (-1, 255)])
def test_the_code_of_abort(given, expected):
    bystander = ("raised", 0, "RankFailedError", "aborted", [1])
    assert judge(("aborted", 1, given, "called Abort"), bystander)[0] == expected


def test_the_thread_that_runs_is_picked_from_a_stack_dump():
    dump = """\
Thread 0x03 (most recent call first):
  File "/site/nuvec_mpi/_engine/standby.py", line 9 in run

Thread 0x02 (most recent call first):
  File "/home/caf\\xe9.py", line 88 in read_batch
  File "/lib/python3.12/threading.py", line 982 in run

Current thread 0x01 (most recent call first):
  File "/lib/threading.py", line 1119 in join
  File "/home/train.py", line 5 in <module>
"""
    assert list(map(str, running_at(dump))) == ["caf\xe9.py:88 in read_batch"]
    assert running_at("") == ()


def test_only_a_ranks_own_failure_is_passed_on_with_its_exit():
    verdict = Verdict(lambda text: None, "rank {}".format)
    verdict.raised(0, "ValueError", "ValueError: boom", [])
    verdict.raised(1, "RankFailedError", "rank 0 raised", [0])
    verdict.aborted(2, 7, "called Abort(7) at app.py:3")
    verdict.exited(3, 5)
    assert [verdict.own_failure(rank) for rank in range(5)] == [
        "raised an exception:\nValueError: boom",
        "",
        "called Abort(7) at app.py:3",
        "",
        "",
    ]
