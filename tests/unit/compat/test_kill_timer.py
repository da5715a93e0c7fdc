"""The timer that ends a delegated rank which is stuck with the GIL held."""

import sys

import pytest
from harness import start


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a process has one such timer")
def test_a_timer_prints_the_stack_though_another_has_ended_meanwhile():
    source = """
        import ctypes
        from nuvec_mpi._compat.delegation.kill_timer import kill_after
        with kill_after(0.3):
            with kill_after(60):
                pass
            ctypes.PyDLL(None).sleep(20)
    """
    result = start([], source).wait()
    assert result.code < 0 and 'program.py", line 7' in result.err
