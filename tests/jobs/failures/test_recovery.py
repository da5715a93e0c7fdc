"""Survivors of a dead rank."""

from pathlib import Path

import pytest
from faults import program, run
from harness import load, run_job, run_plain

EXAMPLE = Path(__file__).parents[3] / "examples/survive.py"


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("victims", [[0], [2, 0]])
def test_the_example_loses_ranks_and_gets_the_right_answer(victims):
    result = run_job(EXAMPLE, 4, *victims, flags=["--keep-going"])
    assert result.out == f"78498 primes below 1000000, with {4 - len(victims)} of 4 ranks left\n"
    assert f"rank {victims[0]} was killed by SIGKILL" in result.err
    assert "Traceback" not in result.err


@pytest.mark.slow
def test_the_example_needs_no_launcher():
    results = run_plain(EXAMPLE, 3, {"NUVEC_MPI_ALIAS": "1"})
    assert [result.code for result in results] == [-9, 0, 0]
    assert results[1].out == "78498 primes below 1000000, with 2 of 3 ranks left\n"


def test_agree_raises_everywhere_until_the_failure_is_acknowledged():
    program = """
        import os
        from mpi4py import MPI
        comm = MPI.COMM_WORLD
        comm.Barrier()
        if comm.rank == 1:
            os._exit(3)
        try:
            comm.Agree(1)
        except MPI.Exception as error:
            assert error.error_class == MPI.ERR_PROC_FAILED and error.ranks == (1,)
            failed = comm.Get_failed().Translate_ranks(None, comm.group)
            print(failed, comm.Ack_failed(0), comm.Ack_failed(), comm.Agree(6 + comm.rank // 2))
    """
    assert run_job(program, 3, flags=["--keep-going"]).out == "[1] 0 1 6\n" * 2


#: Rank 0 dies as it is about to send its nth message of an agreement, and rank 1 at its mth.
DYING_MIDWAY = load("failures/programs/dying_midway.py")


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    ("first", "second"), [(1, 0), (3, 0), (5, 0), (6, 0), (1, 3), (2, 4), (6, 3), (5, 5)]
)
def test_survivors_decide_alike_whenever_others_die(first, second):
    result = run_job(DYING_MIDWAY, 4, first, second, flags=["--keep-going"])
    one, other = result.out.splitlines()
    assert one == other and one.endswith("2, 3]")
    assert "Traceback" not in result.err


def test_a_vote_for_the_next_chair_that_overtakes_the_dead_chairs_commit():
    source = program(load("failures/programs/overtaking_vote.py"))
    run(source).returned("agreed", [1, 2], 3)


def test_an_agreement_that_a_rank_never_joins_is_a_deadlock():
    program = """
        from mpi4py import MPI
        comm = MPI.COMM_WORLD
        comm.recv(source=0) if comm.rank == 1 else comm.Agree(1)
    """
    result = run_job(program, 2)
    assert "DeadlockError" in result.err and "waiting in Agree" in result.err


@pytest.mark.slow
def test_every_rank_learns_who_is_late_for_an_agreement():
    program = load("failures/programs/late_for_agreement.py")
    assert run_job(program, 3).out == "(2,)\n" * 2
