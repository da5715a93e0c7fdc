"""MPI lives as long as it does in mpi4py: before Init, in Finalize, and as Python exits."""

import sys
from pathlib import Path

import pytest
from faults import line, program, run
from harness import run_job, start

PROGRAMS = Path(__file__).parent / "programs"
RECORDER = PROGRAMS / "recorder.py"
RECORD = "0/2 False\n1/2 False\n"
DAEMON = """
import threading, time
def poll():
    while True:
        MPI.COMM_WORLD.iprobe()
for target in (poll, MPI.COMM_WORLD.recv):
    threading.Thread(target=target, daemon=True).start()
time.sleep(0.05)
"""


@pytest.mark.slow_after(2)
@pytest.mark.interpreter
@pytest.mark.parametrize(
    ("ending", "code"),
    [
        ("pass", 0),
        ("sys.excepthook = lambda *args: None; sys.exit(3)", 3),
        ("import atexit, signal; atexit.register(lambda: 0); signal.signal(15, lambda *_: 0)", 0),
        ("import typing; typing.List[Recorder]; held = {1: [recorder]}; del recorder", 0),
        ("recorder.cycle = recorder; raise SystemExit(0)", 0),
        (DAEMON, 0),
    ],
    ids=["end", "hook and exit code", "handlers", "held", "cycle", "daemon threads"],
)
def test_the_destructor_of_a_global_may_use_mpi(ending, code, tmp_path):
    result = run_job(RECORDER, 2, ending, env={"RECORD": str(tmp_path / "record")})
    assert (result.code, "Exception" in result.err) == (code, False), result.err
    assert (tmp_path / "record").read_text() == RECORD


@pytest.mark.slow
@pytest.mark.interpreter
@pytest.mark.parametrize("holder", ["mine", "recorder.theirs"])
def test_so_may_one_of_a_class_from_another_module(holder, tmp_path):
    source = f"import recorder; {holder} = recorder.Recorder({str(tmp_path / 'record')!r})"
    result = run_job([sys.executable, "-c", source], 2, cwd=PROGRAMS)
    assert result[::2] == (0, "")
    assert (tmp_path / "record").read_text() == RECORD


@pytest.mark.interpreter
def test_destructors_run_once_with_mpi_and_their_globals_whatever_holds_the_object():
    source = """if True:
        import logging, sys
        from nuvec_mpi import MPI
        class Late:
            def __init__(self, holder):
                self.holder = holder
            def __del__(self):
                print(self.holder, MPI.COMM_WORLD.allreduce(TERMS[0]))
        Late.instance, listed = Late("class"), [Late("list")]
        function = (lambda late: lambda: late)(Late("closure"))
        logging.getLogger().late = Late("logger")
        TERMS = [7]
        sys.excepthook = lambda *args: None  # keeps the globals alive
    """
    result = start([], [sys.executable, "-c", source]).wait()
    assert result[::2] == (0, "")
    assert sorted(result.out.splitlines()) == ["class 7", "closure 7", "list 7", "logger 7"]


@pytest.mark.interpreter
def test_what_a_daemon_thread_holds_is_not_destroyed():
    source = """if True:
        import threading
        from nuvec_mpi import MPI
        class Worker:
            def work(self):
                started.set()
                threading.Event().wait()
            def __del__(self):
                print("destroyed")
        started = threading.Event()
        threading.Thread(target=Worker().work, daemon=True).start()
        started.wait()
    """
    assert start([], [sys.executable, "-c", source]).wait()[:3] == (0, "", "")


@pytest.mark.interpreter
def test_files_left_open_are_flushed_and_no_module_runs_twice(tmp_path):
    (tmp_path / "helper.py").write_text("print('helper')")
    source = """if True:
        import helper
        from nuvec_mpi import MPI
        class Late:
            def __del__(self):
                try:
                    import helper
                except ImportError:
                    print("too late")
        late, file = Late(), open("left open", "w")
        file.write("kept")
    """
    result = start([], [sys.executable, "-c", source], cwd=tmp_path).wait()
    assert result[:3] == (0, "helper\ntoo late\n", "")
    assert (tmp_path / "left open").read_text() == "kept"


@pytest.mark.slow_after(2)
@pytest.mark.parametrize(
    ("first", "launcher", "lanes"),
    [
        ("MPI.Finalize()", True, None),
        ("pass", False, None),
        ("MPI.Finalize()", False, "none"),
        ("os._exit(0)", True, "direct"),
        ("raise KeyError", False, None),
    ],
)
def test_finalize_waits_for_the_living_without_a_deadline(first, launcher, lanes):
    source = program(f"""
        comm.Barrier()
        if rank == 0:
            {first}
        else:
            if rank == 2:
                time.sleep(0.4)
                reach("written")
            with nuvec_mpi.timeout(0.05):
                MPI.Finalize()
        if MPI.Is_finalized():
            note("after", os.listdir(os.environ["STEPS"]))
    """)
    job = run(source, 4, launcher=launcher, lanes=lanes)
    job.returned("after", range(first != "MPI.Finalize()", 4), ["written"])
    assert job.err == "" or "raise" in first


def test_a_rank_in_finalize_has_ended_and_one_that_just_ends_does_not_wait():
    source = program("""
        pids = comm.allgather(os.getpid())
        if rank == 1:
            MPI.Finalize()  # finalize
        elif rank == 0:
            attempt("needs", comm.recv, source=1)
            with contextlib.suppress(ProcessLookupError):
                while True:
                    os.kill(pids[2], 0)
                    time.sleep(0.01)
    """).replace("import signal, sys", "import contextlib, signal, sys")
    job = run(source)
    job.raised("needs", [0], "RankFailedError", [1], "called Finalize", line(source, "finalize"))
    assert job.code == 0


BEFORE_INIT = """
    import copy, pickle
    import mpi4py
    mpi4py.rc.initialize = False
    from mpi4py import MPI

    class Mine(MPI.Comm):
        pass

    world, alone = MPI.COMM_WORLD, MPI.Comm(MPI.COMM_SELF)
    handles = [Mine(world), MPI.Comm(world), copy.copy(world), pickle.loads(pickle.dumps(world))]
    handles += [MPI.Comm.fromhandle(number := world.handle), copy.deepcopy(MPI.Comm(world))]
    assert world and alone and MPI.COMM_NULL != world != alone != MPI.COMM_NULL
    assert all(handle == world for handle in handles) and not MPI.Is_initialized()
    if MPI.get_vendor()[0] == "nuvec-mpi":  # a library aborts
        assert MPI.Intracomm(world) == world
        for call in (world.Get_rank, handles[0].Barrier, handles[1].Get_name, alone.Free):
            try:
                call()
            except MPI.Exception as error:
                assert "not initialized" in str(error)
            else:
                raise AssertionError(call)
    MPI.Init()
    assert world.handle == number and alone.size == 1
    assert [handle.allreduce(1) for handle in handles] == [world.size] * 6
    MPI.Finalize()
"""


def test_handles_made_before_init_work_after_it():
    assert run_job(BEFORE_INIT, 2)[::2] == (0, "")


@pytest.mark.slow
def test_mpich_agrees(mpich, tmp_path):
    launcher = [mpich / "bin/mpiexec", "-n", 2, mpich / "bin/python"]
    assert start(launcher, ["-c", "if True:" + BEFORE_INIT]).wait()[::2] == (0, "")
    env = {"RECORD": str(tmp_path / "record")}
    assert start(launcher, [RECORDER, "pass"], env=env).wait().code == 0
    assert (tmp_path / "record").read_text() == RECORD


@pytest.mark.interpreter
@pytest.mark.skipif(sys.platform != "linux", reason="calls the C library")
def test_a_failure_found_at_exit_lets_c_libraries_end_in_good_order(tmp_path):
    source = program(f"""
        import ctypes
        libc, pointer = ctypes.CDLL(None), ctypes.c_void_p
        libc.fopen.restype = libc.strdup.restype = pointer
        file = libc.fopen(b"{tmp_path}/file%d" % rank, b"w")
        libc.fputs(b"buffered", pointer(file))
        libc["__cxa_atexit"](libc.puts, pointer(libc.strdup(b"handler")), None)
        comm.Barrier()
        if rank == 0:
            comm.bcast(1)
            reach("sent")
            until("ended")
            time.sleep(0.2)
        else:
            until("sent")  # or else the bcast itself could fail
            reach("ended")
    """)
    job = run(source, 2)
    assert job.code == 1 and "MismatchError" in job.err
    assert job.out == "handler\n" * 2
    assert [path.read_text() for path in tmp_path.iterdir()] == ["buffered"] * 2
