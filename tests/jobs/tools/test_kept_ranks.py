"""`nuvec_mpi.Ranks`, from scripts."""

import signal

import pytest
from harness import load, start


def test_variables_failures_and_the_end():
    result = start([], load("tools/programs/kept_ranks.py")).wait(60)
    assert result[:3] == (0, "ended in good order\n", "")


@pytest.mark.slow
def test_ctrl_c_much_output_and_a_killed_caller():
    source = """
        import time, nuvec_mpi
        with nuvec_mpi.Ranks(2) as ranks:
            ranks.push(x=7)
            ranks.run(lambda: print(("." * 999 + "\\n") * 3000, end=""))
            try:
                ranks.run(lambda: print("sleeping") or time.sleep(60))
            except KeyboardInterrupt:
                print(ranks.pull("x"), flush=True)
            time.sleep(60)
    """
    with start([], source) as job:
        assert job.expect("sleeping\nsleeping\n").split()[:-2] == ["." * 999] * 6000
        job.signal(signal.SIGINT)
        assert job.read_line() == "[7, 7]"
        job.signal(signal.SIGKILL)
        assert job.wait().err == ""
