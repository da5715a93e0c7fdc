"""Waits that will never end, though a poll or a thread keeps that from being proven."""

import pytest
from faults import line, program, run
from harness import load, start_job

PAIRS = program(load("diagnosis/programs/stalls.py"))
MESSAGES = {
    "tight_polls": ["polling with Test at", "polling with Iprobe at"],
    "slow_polls": ["polling with Test at", "polling with Iprobe at"],
    "many_requests": ["polling with Testall at", "polling with Testany at"],
    "polled_barrier": ["polling with Test at", "waiting in recv at"],
    "wrong_tag": ["polling with iprobe at", "has an unreceived message from"],
    "partition": ["polling with Parrived at"],
}
OTHERS = {
    "remote_flag": ["polling with Unlock at", "waiting in recv at"],
    "own_flag": ["polling with Sync at"],
    "exposure": ["polling with Test at"],
    "sleeping_thread": [line(PAIRS, "receive"), "the thread helper, at"],
    "future": [line(PAIRS, "receive"), "the thread MainThread, at"],
}


def run_pairs(cases, **options):
    return run(PAIRS, 2 * len(cases), CASES=" ".join(cases), **options)


@pytest.mark.slow
def test_idle_pools_and_listeners_do_not_hide_a_deadlock():
    cases = ["idle_thread_pool", "idle_process_pools", "idle_executor", "log_listener"]
    job = run_pairs(cases)
    for at, case in enumerate(cases):
        job.raised(case, pair := [2 * at, 2 * at + 1], "DeadlockError", pair)


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("cases", [MESSAGES, OTHERS], ids=["messages", "windows and threads"])
@pytest.mark.parametrize("core", [{}, {"NUVEC_MPI_CORE": "python"}], ids=["as chosen", "python"])
def test_a_stall_timeout_ends_every_kind_of_stall(core, cases):
    job = run_pairs(cases, NUVEC_MPI_STALL_TIMEOUT=0.5, **core)
    for at, (case, phrases) in enumerate(cases.items()):
        doubt = ["a loop that polls"] * ("polling" in phrases[0])
        for each in job.of(case, [2 * at, 2 * at + 1]):
            assert each.kind == "RankTimeoutError", each
            assert {2 * at, 2 * at + 1} & set(each.ranks)
            assert each.seconds > 0.5
            assert all(phrase in each.value for phrase in phrases + doubt), each.value


@pytest.mark.slow
@pytest.mark.parametrize(
    "cases",
    [
        "sleeps awaits_thread thread_runs_process thread_pool_works process_pool_works",
        "computes_between_polls thread_computes slow_messages counting",
        "runs_processes_between_polls",
    ],
)
def test_a_healthy_job_is_no_stall(cases):
    run_pairs(cases.split(), NUVEC_MPI_STALL_TIMEOUT=1, LONG=2.5).assert_healthy()


@pytest.mark.slow
def test_one_notice_for_a_stall_and_one_for_a_dead_thread_and_the_job_goes_on(tmp_path):
    source = program("""
        threading.excepthook = lambda caught: None
        if rank in (1, 2):
            while not comm.iprobe(0) and not os.listdir(os.environ["STEPS"]):  # polls
                time.sleep(0.01)
        if rank == 3:
            comm.recv(source=4)  # waits
        if rank == 4:
            threading.Thread(target=lambda: 1 / 0, name="solver").start()  # dies
            until("on")
            comm.send(None, 3)
    """)
    with start_job(source, 5, env={"STEPS": str(tmp_path)}) as job:
        job.expect("Still waiting", "err")
        job.expect("Still waiting", "err")
        (tmp_path / "on").mkdir()
        result = job.wait()
    assert (result.code, result.err.count("Still waiting")) == (0, 2), result.err
    assert result.seconds > 5
    for phrase in (
        "ranks 1-2 have waited 5 s for what no running rank can provide",
        f"{line(source, 'polls')}, for rank 0",
        "rank 0 reached the end of its program",
        "rank 3 has waited 5 s for rank 4, where a thread has died",
        line(source, "waits"),
        "rank 4: the thread solver died of ZeroDivisionError: division by zero",
        line(source, "dies"),
    ):
        assert phrase in result.err, result.err
