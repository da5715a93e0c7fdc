"""Signal handlers and destructors call MPI or raise, at any moment of another call."""

import sys

import pytest
from faults import program, run
from harness import load, run_job


@pytest.mark.parametrize("trigger", ["signal", "collector", "buffer"])
def test_a_call_within_a_call_loses_and_repeats_no_message(core, trigger):
    result = run_job(load("core/programs/nested_calls.py"), 2, trigger)
    assert (result.code, result.err) == (0, ""), result.err


@pytest.mark.interpreter
def test_a_handler_can_exchange_the_message_that_ends_the_wait_it_interrupted(core):
    result = run_job(load("core/programs/call_in_a_wait.py"), 2)
    if core == "python" and result.code == 7:
        assert result.out.startswith("refused: ") and "handler" in result.out
    else:
        assert (result.code, result.err) == (0, ""), result.err


@pytest.mark.interpreter
def test_a_handler_that_raises_in_a_poll_leaves_mpi_usable(core):
    run(program(load("core/programs/polls.py")), 2, flags=[], CASE="alarms").assert_healthy()


@pytest.mark.parametrize("lanes", ["shm,direct", "direct"])
def test_a_handler_that_raises_amid_a_transfer_never_gives_wrong_data(core, lanes):
    source = load("core/programs/alarms_in_transfers.py")
    result = run_job(source, 2, env={"NUVEC_MPI_LANES": lanes})
    if core == "python" and result.code:
        assert "was raised in the middle of a transfer" in result.err
        assert "AssertionError" not in result.err
    else:
        assert (result.code, result.err) == (0, ""), result.err


@pytest.mark.skipif(sys.version_info < (3, 11), reason="asyncio handles Ctrl-C from Python 3.11")
@pytest.mark.parametrize("imported", ["before", "inside"])
@pytest.mark.interpreter
def test_asyncio_keeps_its_own_ctrl_c(core, imported):
    result = run_job(load("core/programs/asyncio_ctrl_c.py"), 2, imported)
    assert (result.code, result.err) == (0, ""), result.err


@pytest.mark.interpreter
def test_threading_knows_the_main_thread_whichever_of_ours_needs_it_first():
    source = """
        import _thread
        from nuvec_mpi import MPI

        def look():
            import threading

            seen.append(threading.main_thread().ident)
            done.release()

        seen, done = [], _thread.allocate_lock()
        done.acquire()
        _thread.start_new_thread(look, ())
        done.acquire()
        assert seen == [_thread.get_ident()]
        MPI.COMM_WORLD.Barrier()
    """
    result = run_job(source, 2)
    assert (result.code, result.err) == (0, ""), result.err
