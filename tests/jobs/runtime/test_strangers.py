"""Strangers at a running job's ports change nothing, and no rank can outgrow its limits."""

import contextlib
import os
import pickle
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from faults import Run, program, run
from harness import start_job

from nuvec_mpi._bootstrap.handshake import Exchange, HandshakeError, as_connector
from nuvec_mpi._core import frames
from nuvec_mpi._engine.connections import PENDING_HANDSHAKES

linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


class Tripwire:
    """Makes a folder if it is ever unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_strangers_neither_stall_nor_end_a_running_job(tmp_path):
    source = program("""
        (address,) = comm._state.engine.me.card.addresses
        for each in comm.gather(address) or ():
            print(*each, flush=True)
        comm.bcast(input() if rank == 0 else None)
        attempt("new links", comm.alltoall, [rank] * size)
    """)
    body = pickle.dumps(Tripwire(tmp_path / "unpickled"))
    control = frames.HEADER.pack(frames.CONTROL, 0, 0, 0, 0, 0, 0, len(body)) + body
    with start_job(source, stdin=subprocess.PIPE) as job, contextlib.ExitStack() as stack:
        for rank, text in enumerate(job.read_lines(3)):
            host, port = text.split()
            assert host in ("127.0.0.1", "::1")

            def knock(address=(host, int(port))):
                return stack.enter_context(socket.create_connection(address, 10))

            silent = [knock() for _ in range(PENDING_HANDSHAKES + 5)]
            assert silent[0].recv(1) == b""
            knock().close()
            for data in (
                b"GET /health HTTP/1.1\r\n\r\n",
                control,
                b"nuvecLNK" + bytes(72) + control,
            ):
                knock().sendall(data)
            other_key = Exchange(knock(), as_connector(b"another key, 16+", 1, rank, b"nuvecLNK"))
            with pytest.raises(HandshakeError):
                other_key.advance()
        job.write("go\n")
        result = Run(job.wait())
    result.assert_healthy()
    result.returned("new links", range(3), [0, 1, 2])
    assert all(each.seconds < 1 for each in result.outcomes)
    assert not (tmp_path / "unpickled").exists()


@linux
def test_the_key_is_in_no_command_line_or_report_and_no_file_is_made():
    source = program("""
        comm.alltoall([bytes(1 << 20)] * size)
        if rank == 0:
            print(os.environ["NUVEC_MPI_KEY"], flush=True)
            input()
            raise RuntimeError("boom")
        comm.Barrier()
    """)
    with start_job(source, stdin=subprocess.PIPE) as job:
        key = job.read_line()
        for pid in job.processes():
            assert key.encode() not in Path(f"/proc/{pid}/cmdline").read_bytes()
            assert "/dev/shm" not in Path(f"/proc/{pid}/maps").read_text()
            for descriptor in Path(f"/proc/{pid}/fd").iterdir():
                with contextlib.suppress(FileNotFoundError):
                    assert not os.readlink(descriptor).startswith(("/tmp", "/dev/shm", "/run"))
        job.write("\n")
        result = job.wait()
    assert "boom" in result.err
    assert len(key) >= 32
    assert key not in result.err


@pytest.mark.slow
@linux
def test_a_fast_sender_cannot_fill_a_slow_receivers_memory():
    source = program("""
        import resource

        def peak():
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10

        before, data = peak(), bytearray(50_000)
        if rank == 0:
            time.sleep(1)
        for _ in range(10_000):
            comm.Send(data, 0) if rank else comm.Recv(data, 1)
        note("MiB", peak() - before)
    """)
    job = run(source, 2)
    job.assert_healthy()
    assert job.of("MiB", [0, 1])[0].value < 48


@pytest.mark.slow
def test_running_out_of_descriptors_in_a_running_job_says_how_many_are_needed():
    source = program("""
        import resource

        comm.bcast(comm.gather(None))  # unlike a barrier, these use only the links to rank 0
        if rank == 1:
            resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
            hoard = []
            attempt("hoard", lambda: hoard.extend(iter(lambda: os.dup(1), None)))
            attempt("dial", comm.ssend, None, 2)
            [os.close(each) for each in hoard]
            reach("dialled")
        until("dialled")  # if rank 0 ended, its link would free a descriptor
    """)
    run(source).raised("dial", [1], "Fault", [1], "ran out of file descriptors", "ulimit -n")
