"""Whole jobs that work: memory, sizes past 2 GiB, forks, idling, many ranks, and `connect`."""

import concurrent.futures
import gc
import os
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from harness import free_port, load, run_job, wait_until

import nuvec_mpi
from nuvec_mpi._bootstrap import shm

KEY = b"a secret for the tests"
LANES = ["shm,direct", "direct", "none"]


def check(result):
    assert (result.code, result.err) == (0, ""), result.err


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss is in KiB on Linux")
@pytest.mark.parametrize("lanes", LANES)
def test_a_large_allgather_makes_no_copy(lanes):
    program = """
        import resource
        import numpy as np
        from nuvec_mpi import MPI

        comm = MPI.COMM_WORLD
        mine, out = np.full(2**24, comm.rank + 1.0), np.full((4, 2**24), -1.0)
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        comm.Allgather(mine, out)
        grown = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024
        assert grown < out.nbytes / 10, grown
        assert out.min(axis=1).tolist() == out.max(axis=1).tolist() == [1, 2, 3, 4]
    """
    check(run_job(program, 4, env={"NUVEC_MPI_LANES": lanes}, timeout=90))


@pytest.mark.slow
def test_counts_and_offsets_past_2_gib():
    program = """
        import numpy as np
        from nuvec_mpi import MPI

        comm = MPI.COMM_WORLD
        counts = np.array([8, 2**31 + 8, 8])
        mine = np.zeros(counts[comm.rank], "u1")
        mine[0] = mine[-1] = comm.rank + 1
        out = np.zeros(counts.sum(), "u1") if comm.rank == 0 else None
        comm.Gatherv(mine, (out, counts) if comm.rank == 0 else None)
        if comm.rank == 0:
            ends = np.cumsum(counts)
            assert out[ends - counts].tolist() == out[ends - 1].tolist() == [1, 2, 3]
            assert np.count_nonzero(out) == 6
    """
    check(run_job(program, timeout=100))


@pytest.mark.interpreter
def test_a_rank_can_start_processes_by_any_method():
    program = load("core/programs/child_processes.py")
    check(run_job(program, timeout=60))


def test_no_send_is_taken_after_finalize():
    program = load("core/programs/send_after_finalize.py")
    check(run_job(program, 2))


def test_a_waiting_rank_sleeps():
    program = """
        import time
        from nuvec_mpi import MPI

        comm = MPI.COMM_WORLD
        comm.Barrier()
        used = time.process_time()
        if comm.rank == 0:
            time.sleep(1.5)
            comm.send(None, 1)
        elif comm.rank == 1:
            comm.recv(source=0)
        comm.Barrier()
        assert time.process_time() - used < 0.3
    """
    check(run_job(program))


@pytest.mark.slow
def test_a_dropped_send_is_delivered_while_its_rank_computes_and_after_it_ends(tmp_path):
    program = load("core/programs/dropped_send.py")
    check(run_job(program, 3, tmp_path / "flag"))


@pytest.mark.interpreter
def test_exit_handlers_may_use_mpi_and_rc_is_honoured():
    program = """
        import atexit
        atexit.register(lambda: print(MPI.COMM_WORLD.allreduce(1)))
        import mpi4py
        mpi4py.rc.initialize = False
        from mpi4py import MPI

        assert not MPI.Is_initialized()
        assert MPI.Init_thread(MPI.THREAD_FUNNELED) == MPI.Query_thread() == MPI.THREAD_FUNNELED
    """
    result = run_job(program)
    check(result)
    assert result.out.split() == ["3"] * 3


@pytest.mark.slow
@pytest.mark.parametrize("lanes", ["shm,direct", "none"])
def test_rings_and_trees_on_many_ranks(lanes):
    """Past eight ranks other algorithms are chosen."""
    tests = Path(__file__).parents[2] / "ranks"
    command = [sys.executable, "-m", "pytest", "-q", "--with-mpi", "-p", "no:cacheprovider"]
    files = [f"{tests}/test_random_programs.py", f"{tests}/test_collectives.py"]
    chosen = "program and (0 or 1) or unequal and reversed or brackets or other_group"
    result = run_job(
        [*command, *files, "-k", chosen], 9, env={"NUVEC_MPI_LANES": lanes}, timeout=110
    )
    assert result.code == 0 and " passed" in result.out, result.out + result.err


@pytest.mark.skipif(not shm.AVAILABLE, reason="this system has no shm lane")
def test_the_shm_lane_on_a_python_that_was_built_without_memfd_create():
    program = """
        import os
        vars(os).pop("memfd_create", None)
        from nuvec_mpi import MPI

        assert MPI.COMM_WORLD.allgather(1) == [1, 1]
        assert "/memfd:nuvec-mpi-" in open("/proc/self/maps").read()
        MPI.COMM_WORLD.Barrier()  # the memory goes when either rank ends
    """
    check(run_job(program, 2, env={"NUVEC_MPI_LANES": None}))


def on_threads(size, rank_main):
    with concurrent.futures.ThreadPoolExecutor(size) as pool:
        return list(pool.map(rank_main, range(size)))


def gather_and_free(comm):
    out = np.zeros((comm.size, 100_000))
    comm.Allgather(np.full(100_000, comm.rank + 0.0), out)
    words = comm.allgather(f"rank {comm.rank}")
    comm.Free()
    return out.mean(axis=1).tolist(), words


GATHERED = ([0, 1, 2], ["rank 0", "rank 1", "rank 2"])


def test_connect_runs_ranks_as_threads_and_free_closes_them():
    address, before = f"127.0.0.1:{free_port()}", len(os.listdir("/dev/fd"))

    def rank_main(rank):
        return gather_and_free(nuvec_mpi.connect(rank, 3, address, timeout=20, key=KEY))

    assert on_threads(3, rank_main) == [GATHERED] * 3
    gc.collect()
    # A standby thread closes the descriptor that wakes it only when it has woken.
    assert wait_until(lambda: len(os.listdir("/dev/fd")) <= before)


def test_connect_over_a_callers_all_gather_which_never_sees_the_key():
    barrier, slots, seen = threading.Barrier(3), [b""] * 3, []

    def rank_main(rank):
        def all_gather(data):
            slots[rank] = data
            barrier.wait(20)
            seen.append(joined := b"".join(slots))
            barrier.wait(20)
            return joined

        channel = nuvec_mpi.SideChannel.custom(rank, 3, all_gather)
        return gather_and_free(nuvec_mpi.connect(side_channel=channel, timeout=20, key=KEY))

    assert on_threads(3, rank_main) == [GATHERED] * 3
    assert seen and KEY not in b"".join(seen)


def test_connect_leaves_a_side_channel_usable():
    address = f"127.0.0.1:{free_port()}"

    def rank_main(rank):
        with nuvec_mpi.SideChannel.connect(rank, 3, address, timeout=20, key=KEY) as channel:
            gathered = gather_and_free(nuvec_mpi.connect(side_channel=channel))
            return gathered, channel.all_gather(bytes([rank]))

    assert on_threads(3, rank_main) == [(GATHERED, b"\0\1\2")] * 3
