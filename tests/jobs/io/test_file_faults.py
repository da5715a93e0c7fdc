"""What happens to calls on files when the disk is full, or a rank is wrong, gone or in the way."""

import os
import textwrap

import pytest
from harness import load, run_job

PRELUDE = load("io/programs/prelude.py") + "import fcntl, os, resource, time, nuvec_mpi\n"


def outcome(path, body):
    result = run_job(PRELUDE + textwrap.dedent(body), 2, path)
    assert result.code == 0, result.err
    return sorted(result.out.splitlines())


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="no /dev/full")
def test_a_full_device():
    assert outcome("/dev/full", "attempt(file.Write_shared, b'x'); file.Close()") == [
        "0 ERR_NO_SPACE",
        "1 ERR_NO_SPACE",
    ]


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    ("call", "ranks"),
    [
        ("file.Write_at(0, data)", [1]),
        ("file.Iwrite(data).Wait()", [1]),
        (
            "file.Set_view(0, MPI.BYTE, MPI.BYTE.Create_resized(0, 2).Commit()); file.Write(data)",
            [1],
        ),
        ("file.Write_all(data)", [0, 1]),
        ("file.Write_ordered(data)", [0, 1]),
        ("file.Iwrite_at_all(0, data).Wait()", [0, 1]),
        ("file.Write_all_begin(data); file.Write_all_end(data)", [0, 1]),
    ],
)
def test_a_write_that_only_partly_fits_fails_on_the_ranks_in_it(tmp_path, call, ranks):
    body = f"""
        def write(data):
            {call}
        import numpy
        if rank == 1:
            resource.setrlimit(resource.RLIMIT_FSIZE, (4 << 20, 4 << 20))
        attempt(write, bytes(5 << 20))
        file.Close()
    """
    assert outcome(tmp_path / "data", body) == [f"{rank} ERR_NO_SPACE" for rank in ranks]
    assert os.listdir(tmp_path) == ["data"]


def test_a_file_that_one_rank_cannot_open_is_open_on_none(tmp_path):
    body = "attempt(MPI.File.Open, world, sys.argv[1] + '/inside' * rank); file.Close()"
    assert outcome(tmp_path / "data", body) == ["0 ERR_BAD_FILE", "1 ERR_BAD_FILE"]


def test_ranks_that_disagree_can_go_on(tmp_path):
    body = "attempt(file.Set_size, rank); file.Set_size(3); file.Close()"
    assert outcome(tmp_path / "data", body) == ["0 MismatchError (0, 1)", "1 MismatchError (0, 1)"]
    assert (tmp_path / "data").read_bytes() == bytes(3)


def test_the_shared_pointer_outlasts_rank_0_but_collectives_do_not(tmp_path):
    body = """
        if rank == 1:
            time.sleep(0.3)
            file.Write_shared(b"late"), file.Write_shared(b"!")
            attempt(file.Write_all, b"")
    """
    assert outcome(tmp_path / "data", body) == ["1 RankFailedError (0,)"]
    assert (tmp_path / "data").read_bytes() == b"late!"


def test_a_wait_for_a_lock_on_the_file_has_a_deadline(tmp_path):
    body = """
        if rank == 0:
            fcntl.lockf(other := open(sys.argv[1], "r+b"), fcntl.LOCK_EX)
        world.Barrier()
        if rank == 1:
            with nuvec_mpi.timeout(0.2):
                attempt(file.Write, b"x")
        world.Barrier()
    """
    assert outcome(tmp_path / "data", body) == ["1 RankTimeoutError (0,)"]
