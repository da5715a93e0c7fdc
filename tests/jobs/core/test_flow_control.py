"""Credit, which limits what a rank keeps of messages that it has not asked for yet."""

import re

import pytest
from faults import program, run
from harness import load, run_job


@pytest.mark.slow_after(3)
@pytest.mark.parametrize(
    ("waits_for", "size"),
    [
        ("barrier", 1000),
        ("iprobe", 8000),
        ("another tag", 60_000),
        ("another communicator", 8000),
        ("a third rank", 60_000),
        ("test", 60_000),
        ("its own sends", 8000),
    ],
)
def test_credit_grows_while_the_receiver_waits_or_polls_for_something_else(core, waits_for, size):
    ranks = 3 if waits_for == "a third rank" else 2
    result = run_job(load("core/programs/send_all_first.py"), ranks, waits_for, size)
    assert (result.code, result.err) == (0, ""), result.err


def test_credit_does_not_grow_because_the_receiver_is_slow(core):
    job = run(program(load("core/programs/slow_receiver.py")), 2, flags=[])
    job.assert_healthy()
    assert job.of("lead", [0])[0].value < 33 << 20


@pytest.mark.slow
def test_credit_ends_at_a_gibibyte_or_more_and_the_error_names_the_limit(core):
    source = program("""
        def flood(data=bytes(65536)):
            global sent
            while sent < 5 << 30:
                comm.Send(data, 0)
                sent += len(data)

        sent = 0
        attempt("stuck", flood if rank else comm.Barrier)
        note("sent", sent)
    """)
    job = run(source, 2)
    job.raised("stuck", [0, 1], "DeadlockError")
    named = re.findall(r"(\d+) ([MG])iB", job.of("stuck", [0, 1])[1].value)
    limit = max(int(number) << {"M": 20, "G": 30}[unit] for number, unit in named)
    assert limit >= 1 << 30
    assert job.of("sent", [0, 1])[1].value == pytest.approx(limit, rel=0.05)


def test_an_object_under_the_eager_limit_is_sent_eagerly_with_its_arrays(core):
    result = run_job(load("core/programs/eager_objects.py"), 2)
    assert (result.code, result.err) == (0, ""), result.err


@pytest.mark.parametrize("freed", ["after they arrive", "before they arrive"])
def test_a_freed_communicator_gives_back_the_credit_for_its_messages(core, freed):
    run(program(load("core/programs/freed_credit.py")), 2, flags=[], FREED=freed).assert_healthy()
