"""Diagnosis in jobs that are large enough for a tree, whose inner ranks may be of no help."""

import pytest
from faults import line, program, run
from harness import load

CROWD = program(load("diagnosis/programs/crowd.py"))
SIZE = 21

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("how", "absent", "launcher"),
    [("stopped", [0, 16], True), ("finished", [0, 16], False), ("dead", [16], True)],
)
def test_every_report_is_made_without_the_heads(how, absent, launcher):
    job = run(CROWD, SIZE, launcher=launcher, HOW=how, ABSENT=" ".join(map(str, absent)))
    present = [rank for rank in range(SIZE) if rank not in absent]
    waiting = [rank for rank in present if rank != 19]
    job.raised("cycle", present, "DeadlockError", present, line(CROWD, "cycle"), within=3)
    job.raised("wildcard", present, "DeadlockError", present, "for any rank", within=3)
    job.raised("mismatch", present, "MismatchError", [18], line(CROWD, "mismatch"), within=2)
    job.raised("roots", present, "MismatchError", present[:1], "the root", within=3)
    job.raised("late", waiting, "RankTimeoutError", [19], line(CROWD, "late"), within=2.5)
    if how == "stopped":
        job.raised("stopped", waiting, "RankTimeoutError", [0, 16, 19], "stopped by a", within=3)


def test_a_late_rank_is_asked_about_by_one_rank_and_named_in_one_notice():
    source = program("""
        from nuvec_mpi._engine import waiting
        from nuvec_mpi._engine.diagnosis.surveys import Surveys

        ask, asked = Surveys.ask, set()
        comm._state.engine.control.patience = 30  # nobody is silent, however slow the machine

        def noting(self, peers, question, **options):
            asked.add(type(question).__name__)
            return ask(self, peers, question, **options)

        Surveys.ask = noting
        comm.Barrier()
        waiting.NOTICE_AFTER = 0.6
        if rank == 17:
            time.sleep(1.5)  # late
        comm.Barrier()
        note("asked", sorted(asked))
        comm.Barrier()  # once rank 0 has ended, another leads
    """)
    job = run(source, SIZE, launcher=False)
    asked = [each.value for each in job.of("asked", range(SIZE))]
    assert [rank for rank in range(SIZE) if "_Awaiting" in asked[rank]] == [0]
    assert sum("Where" in each for each in asked) == 1
    assert (job.code, job.err.count("rank 17 did not arrive")) == (0, 1), job.err
    assert line(source, "late") in job.err


def test_a_knot_with_a_job_that_the_leader_does_not_know():
    source = program("""
        if rank == 1:
            other = MPI.COMM_SELF.Spawn(sys.executable, ["-c", os.environ["CHILD"]])
            attempt("knot", other.recv, source=0)
            other.send(None, 0)
            reach("over")
        until("over")
    """)
    child = """if True:
        import nuvec_mpi
        from nuvec_mpi import MPI
        from nuvec_mpi._engine.diagnosis.deadlock import Deadlocks

        Deadlocks.suspect = lambda self: None  # it is left to the parents
        try:
            MPI.Comm.Get_parent().recv(source=0)
        except nuvec_mpi.DeadlockError:
            MPI.Comm.Get_parent().recv(source=0)
    """
    job = run(source, 2, CHILD=child)
    job.raised("knot", [1], "DeadlockError", None, "rank 0 of another job", within=3)
    assert job.code == 0
