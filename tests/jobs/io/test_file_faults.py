"""What happens to calls on files when the disk is full, or a rank is wrong, gone or in the way."""

import os
import textwrap

import pytest
from harness import load, run_job

PRELUDE = load("io/programs/prelude.py") + "import fcntl, os, resource, time, nuvec_mpi\n"
INTERLEAVE = "file.Set_view(8 * rank, MPI.BYTE, MPI.DOUBLE.Create_resized(0, 16).Commit())"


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
        (f"{INTERLEAVE}; file.Write_all(data)", [0, 1]),
        (f"{INTERLEAVE}; file.Iwrite_all(data).Wait()", [0, 1]),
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


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    ("fate", "error"), [("time.sleep(1)", "RankTimeoutError"), ("os._exit(0)", "RankFailedError")]
)
def test_the_holder_of_the_atomic_lock_is_named(tmp_path, fate, error):
    body = f"""
        def stuck(*args):
            os.pwrite = pwrite
            world.send(None, 2)
            {fate}
            return pwrite(*args)

        fcntl.lockf, pwrite = lambda *args: None, os.pwrite
        file.Set_atomicity(True)
        if rank == 1:
            os.pwrite = stuck
            file.Write_at(0, b"1")
        elif rank == 2:
            world.recv(source=1)
            try:
                with nuvec_mpi.timeout(0.4):
                    file.Write_at(0, b"2")
            except MPI.Exception as error:
                print(type(error).__name__, error.ranks, error, flush=True)
    """
    result = run_job(PRELUDE + textwrap.dedent(body), 3, tmp_path / "data")
    assert result.out.startswith(f"{error} (1,)"), result.out + result.err
    if error == "RankTimeoutError":
        assert "rank 1 did not unlock the file" in result.out and "in stuck" in result.out


@pytest.mark.slow
@pytest.mark.parametrize("call", ["file.Write_all(data)", "file.Iwrite_all(data).Wait()"])
def test_a_rank_that_dies_while_data_is_traded_is_named(tmp_path, call):
    body = f"""
        {INTERLEAVE}
        if rank == 1:
            os.pwrite = lambda *args: os._exit(0)
        attempt(lambda data: {call}, bytes(1 << 20))
    """
    result = run_job(PRELUDE + textwrap.dedent(body), 2, tmp_path / "data")
    assert result.out == "0 RankFailedError (1,)\n", result.err


@pytest.mark.slow
def test_a_slow_write_in_the_background_is_no_deadlock(tmp_path):
    body = f"""
        def slowly(*args):
            time.sleep(1.5)
            return pwrite(*args)

        {INTERLEAVE}
        request = file.Iwrite_all(bytes(1 << 20)) if rank else None
        if rank == 0:
            time.sleep(0.1)
            file.Iwrite_all(bytes(1 << 20)).Wait()
        else:
            pwrite, os.pwrite = os.pwrite, slowly
            time.sleep(0.3)  # so that another thread does the writing
        world.Barrier()
        file.Close()
    """
    assert outcome(tmp_path / "data", body) == []


@pytest.mark.slow
def test_atomic_mode_names_rank_0_if_that_has_died(tmp_path):
    body = """
        file.Set_atomicity(True)
        world.Barrier()
        if rank == 0:
            os._exit(0)
        attempt(world.recv, None, 0)  # which waits for its end
        attempt(file.Write_at, 0, b"x")
    """
    result = run_job(PRELUDE + textwrap.dedent(body), 2, tmp_path / "data")
    assert result.out == "1 RankFailedError (0,)\n" * 2, result.err
