"""Survivors of a dead rank."""

from pathlib import Path

import pytest
from faults import program, run
from harness import run_job, run_plain

EXAMPLE = Path(__file__).parents[3] / "examples/survive.py"


@pytest.mark.parametrize("victims", [[0], [2, 0]])
def test_the_example_loses_ranks_and_gets_the_right_answer(victims):
    result = run_job(EXAMPLE, 4, *victims, flags=["--keep-going"])
    assert result.out == f"78498 primes below 1000000, with {4 - len(victims)} of 4 ranks left\n"
    assert f"rank {victims[0]} was killed by SIGKILL" in result.err
    assert "Traceback" not in result.err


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
DYING_MIDWAY = """
    import os, sys
    from mpi4py import MPI
    from nuvec_mpi._engine import agreement
    comm = MPI.COMM_WORLD
    left, tell = int(sys.argv[1 + comm.rank]) if comm.rank < 2 else -1, agreement._tell

    def tell_or_die(*message):
        global left
        left -= 1
        if left == 0:
            os._exit(9)
        tell(*message)

    agreement._tell = tell_or_die
    comm.Barrier()
    shrunk = comm.Shrink()
    if comm.rank > 1:
        print(shrunk.group.Translate_ranks(None, comm.group))
"""


@pytest.mark.parametrize(
    ("first", "second"), [(1, 0), (3, 0), (5, 0), (6, 0), (1, 3), (2, 4), (6, 3), (5, 5)]
)
def test_survivors_decide_alike_whenever_others_die(first, second):
    result = run_job(DYING_MIDWAY, 4, first, second, flags=["--keep-going"])
    one, other = result.out.splitlines()
    assert one == other and one.endswith("2, 3]")
    assert "Traceback" not in result.err


def test_a_vote_for_the_next_chair_that_overtakes_the_dead_chairs_commit():
    source = program("""
        from nuvec_mpi._engine import agreement

        hear, tell, held = agreement.Agreement.hear, agreement._tell, []

        def die_after_one_commit(engine, peer, *message):
            tell(engine, peer, *message)
            if "commit" in message:
                os._exit(9)

        def hear_the_vote_first(self, sender, kind, body):
            if kind == "commit":
                held.append((sender, kind, body))
                self._advance = lambda: None  # as it has yet to read of the death
            elif kind == "vote" and held:
                hear(self, *held.pop())
            else:
                hear(self, sender, kind, body)

        comm.alltoall([0] * size)
        if rank == 0:
            agreement._tell = die_after_one_commit
        if rank == 1:
            agreement.Agreement.hear = hear_the_vote_first
        with nuvec_mpi.timeout(5):
            attempt("agreed", comm.Agree, 3)
        reach(rank)
        until(1, 2)
    """)
    run(source).returned("agreed", [1, 2], 3)


def test_an_agreement_that_a_rank_never_joins_is_a_deadlock():
    program = """
        from mpi4py import MPI
        comm = MPI.COMM_WORLD
        comm.recv(source=0) if comm.rank == 1 else comm.Agree(1)
    """
    result = run_job(program, 2)
    assert "DeadlockError" in result.err and "waiting in Agree" in result.err


def test_every_rank_learns_who_is_late_for_an_agreement():
    program = """
        import time
        import nuvec_mpi
        from mpi4py import MPI
        if MPI.COMM_WORLD.rank == 2:
            while not (MPI.COMM_WORLD.iprobe(0) and MPI.COMM_WORLD.iprobe(1)):
                time.sleep(0.01)
        else:
            try:  # the chair, rank 0, has left the call when rank 1 asks why it waits
                with nuvec_mpi.timeout(0.6 + 0.3 * MPI.COMM_WORLD.rank):
                    MPI.COMM_WORLD.Agree(1)
            except nuvec_mpi.RankTimeoutError as error:
                print(error.ranks)
                MPI.COMM_WORLD.send(None, 2)
                while MPI.COMM_WORLD.rank == 0 and not MPI.COMM_WORLD.iprobe(1):
                    time.sleep(0.01)
                MPI.COMM_WORLD.send(None, 0)
    """
    assert run_job(program, 3).out == "(2,)\n" * 2
