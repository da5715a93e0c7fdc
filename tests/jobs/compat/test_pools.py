"""A worker of `mpi4py.futures` dies at each step of a pool's life. See also test_spawning.py."""

import pytest
from harness import run_job

PROGRAM = """
    import os, sys
    from mpi4py import MPI, futures
    from mpi4py.futures import _core

    if MPI.COMM_WORLD.rank == 2:
        assert hasattr(_core, sys.argv[1])
        setattr(_core, sys.argv[1], lambda *_: os._exit(5))
    with futures.MPICommExecutor() as pool:
        if pool is not None and sys.argv[1] != "server_exec":
            try:
                pool.submit(abs, 0).result(10)
            except futures.BrokenExecutor as error:
                print(error)
"""


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("step", ["server_init", "server_sync", "server_exec"])
def test_nobody_waits_for_a_worker_that_died_without_a_task(step):
    result = run_job(PROGRAM, 3, step, flags=["--keep-going"])
    assert result.code == 5, result.err
    assert step == "server_exec" or "exited with code 5" in result.out
