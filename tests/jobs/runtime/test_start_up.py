"""Starting with our three variables, and with those of launchers that only set variables."""

import json
import os
import socket
import sys
import time
from contextlib import ExitStack

import pytest
from harness import free_port, load, run_plain, start
from launching import PROGRAM, TWICE, check


def run_ranks(environments, program=PROGRAM, wrapper=()):
    with ExitStack() as stack:
        jobs = [stack.enter_context(start(wrapper, program, env=env)) for env in environments]
        return [job.wait() for job in jobs]


def ours(size, tmp_path):
    shared = {"NUVEC_MPI_COORDINATOR": f"localhost:{free_port()}", "HOME": str(tmp_path)}
    return [{**shared, "NUVEC_MPI_RANK": str(r), "NUVEC_MPI_SIZE": str(size)} for r in range(size)]


def test_rank_0_may_come_last():
    check(run_plain(PROGRAM, 3, order=[2, 1, 0]), 3)


@pytest.mark.slow
def test_the_second_program_of_a_script_joins_a_new_world(tmp_path):
    program = PROGRAM + "import time; time.sleep(0.3 * (rank == 0))"
    check(run_ranks(ours(2, tmp_path), program, TWICE), 2, times=2)


@pytest.mark.slow
def test_descendants_are_worlds_of_one():
    program = load("runtime/programs/descendants.py")
    results = run_plain(program, 2)
    assert [each.code for each in results] == [0, 0], results
    assert results[1].out.split() == ["1"] * (5 if sys.platform == "linux" else 3)


def test_a_low_soft_limit_on_descriptors_is_raised_and_a_hard_one_explained():
    program = load("runtime/programs/descriptor_limits.py")
    for hard, expected in ((128, "30\n"), (16, "rank 0 ran out of file descriptors: it needs")):
        port = free_port()
        with start([], program, (0, port, hard)) as hub, start([], program, (1, port, 0)) as rest:
            results = hub.wait(), rest.wait()
            assert results[0].out.startswith(expected), results
            for result in results:
                assert result.out == expected if hard == 128 else expected in result.out, result
                assert "did not answer" not in result.out


def test_mlx(tmp_path):
    (tmp_path / "devices").write_text(json.dumps([[None, "rdma_en2"], ["rdma_en2", None]]))
    with socket.create_server(("127.0.0.1", 0)) as held_by_mlx:
        shared = {
            "MLX_JACCL_COORDINATOR": f"127.0.0.1:{held_by_mlx.getsockname()[1]}",
            "MLX_IBV_DEVICES": str(tmp_path / "devices"),
            "HOME": str(tmp_path),
        }
        check(run_ranks([{**shared, "MLX_RANK": rank} for rank in "01"]), 2)


@pytest.mark.slow
def test_two_steps_that_want_the_same_ports_stay_apart(tmp_path):
    program = """
        import os
        from nuvec_mpi import MPI
        print(MPI.COMM_WORLD.allgather(os.environ["SLURM_STEP_ID"]))
    """
    port = free_port()
    shared = {
        "SLURM_JOB_ID": str(os.getpid()),
        "SLURM_STEP_NUM_TASKS": "2",
        "SLURM_STEP_NODELIST": "node1",
        "SLURM_STEP_RESV_PORTS": f"{port}",
        "HOME": str(tmp_path),
    }

    def task(step, rank):
        return start([], program, env={**shared, "SLURM_STEP_ID": step, "SLURM_PROCID": rank})

    with task("0", "0") as a0, task("1", "1") as b1:
        time.sleep(0.5)
        with task("0", "1") as a1:
            assert [a0.wait().out, a1.wait().out] == ["['0', '0']\n"] * 2
        with task("1", "0") as b0:
            assert [b0.wait().out, b1.wait().out] == ["['1', '1']\n"] * 2


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ({"PMI_RANK": "1", "PMI_SIZE": "2", "PMI_FD": "1"}, "PMI_FD=1 is not a socket"),
        ({"PMI_RANK": "0", "PMI_SIZE": "2"}, "neither PMI_FD nor PMI_PORT"),
        ({"OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_SIZE": "2"}, "cannot find the others"),
        ({"NUVEC_MPI_RANK": "0"}, "but not NUVEC_MPI_SIZE"),
    ],
)
def test_one_of_several_never_runs_alone(env, cause):
    (result,) = run_ranks([env])
    assert result.code != 0 and result.out == "" and cause in result.err, result
