"""What a job script relies on: its allocation, config files, and the other launchers' flags."""

import os
import shlex

import pytest

from nuvec_mpi._launcher import topology
from nuvec_mpi._launcher.agent.shares import Shares
from nuvec_mpi._launcher.cli import real_mpiexec
from nuvec_mpi._launcher.cli.options import Options
from nuvec_mpi._launcher.plan import Binding, LaunchError

SLURM = {"SLURM_JOB_NODELIST": "n[08-10],x", "SLURM_TASKS_PER_NODE": "2(x2),1(x2)"}
FILLED = "n08 n08 n09 n09 n10 x"


@pytest.fixture(autouse=True)
def bare_environment(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "environ", {"PATH": os.environ["PATH"]})
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def two_sockets(monkeypatch, tmp_path):
    """Two sockets of two cores, whose second hardware threads are processors 4 to 7."""
    for cpu in range(8):
        (folder := tmp_path / f"cpu{cpu}/topology").mkdir(parents=True)
        (folder / "thread_siblings_list").write_text(f"{cpu % 4},{cpu % 4 + 4}\n")
        (folder / "core_siblings_list").write_text("0-1,4-5\n" if cpu % 4 < 2 else "2-3,6-7\n")
    monkeypatch.setattr(topology, "_FOLDER", tmp_path)
    monkeypatch.setattr(topology, "allowed", lambda: list(range(8)))
    monkeypatch.setattr(os, "sched_setaffinity", lambda *_: None, raising=False)


def read(line, **env):
    os.environ.update(env)
    return Options(shlex.split(line))


def hosts(line, **env):
    return " ".join(host or "here" for host, _ in read(line, **env).plan.place())


@pytest.mark.parametrize(
    ("line", "env", "expected"),
    [
        ("x", SLURM, FILLED),
        ("-n 3 x", SLURM | {"SLURMD_NODENAME": "n08"}, "here here n09"),
        ("-ppn 1 x", SLURM, "n08 n09 n10 x"),
        ("-n 5 --map-by node x", SLURM, "n08 n09 n10 x n08"),
        ("-H x x : -n 1 y", SLURM, "x x"),
        ("-hosts localhost:2 x", SLURM, "here here"),
        ("-rmk user x", SLURM, "here"),
        ("-launcher fork -n 3 x", SLURM, "here here here"),
        (
            "x",
            SLURM | {"SLURM_TASKS_PER_NODE": "3", "SLURM_JOB_CPUS_PER_NODE": "2(x2),1,1"},
            FILLED,
        ),
        ("x", SLURM | {"SLURM_PROCID": "0", "LSB_MCPU_HOSTS": "a 1"}, FILLED),
        ("-n 2 x", SLURM | {"NUVEC_MPI_RANK": "1"}, "here here"),
        ("x", SLURM | {"NUVEC_MPI_TAKEN": "1:a"}, FILLED),  # a world of one is no job
        ("x", SLURM | {"PMI_RANK": "0"}, "here"),
        ("x", SLURM | {"SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_ID": "0"}, "here"),
        ("x", {"LSB_MCPU_HOSTS": "a 2 b 1 "}, "a a b"),
        ("x", {"LSB_MCPU_HOSTS": f"{os.uname().nodename}.example.org 1 b 1"}, "here b"),
        ("x", {"LSB_MCPU_HOSTS": " ", "PBS_NODEFILE": ""}, "here"),
    ],
)
def test_the_hosts_of_an_allocation(line, env, expected):
    assert hosts(line, **env) == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("variable", "text"),
    [
        ("PBS_NODEFILE", "a\r\na\r\n\r\nb"),
        ("PE_HOSTFILE", "a 2 all.q@a UNDEFINED\r\n\r\nb\t1 all.q@b <NULL>\r\n"),
        ("HYDRA_HOST_FILE", "a:2\r\nb\r\n"),
    ],
)
def test_files_of_hosts(tmp_path, variable, text, encoding):
    (tmp_path / "nodes").write_bytes(text.encode(encoding))
    assert hosts("x", **{variable: "nodes"}) == "a a b"
    assert hosts("-hosts c x") == "c"


@pytest.mark.parametrize(
    ("env", "report"),
    [
        (SLURM | {"SLURM_JOB_NODELIST": "n[1-"}, "SLURM_JOB_NODELIST is 'n[1-'"),
        (SLURM | {"SLURM_TASKS_PER_NODE": "2"}, "SLURM_JOB_NODELIST has 4 nodes"),
        (SLURM | {"SLURM_TASKS_PER_NODE": "2(x"}, "a count in SLURM_TASKS_PER_NODE"),
        ({"LSB_MCPU_HOSTS": "a 2 b"}, "LSB_MCPU_HOSTS: the slots of b"),
        ({"PBS_NODEFILE": "absent"}, "PBS_NODEFILE: can't read the hostfile absent"),
        ({"PE_HOSTFILE": os.devnull}, "names no host"),
        ({"HYDRA_HOST_FILE": "absent"}, "HYDRA_HOST_FILE: can't read"),
    ],
)
def test_a_broken_allocation_is_named_and_can_be_passed_over(env, report):
    with pytest.raises(LaunchError) as caught:
        hosts("x", **env)
    assert report in str(caught.value)
    assert hosts("-hosts localhost x") == "here"


@pytest.mark.parametrize(
    ("flags", "env", "rsh", "node"),
    [
        ("", {}, "ssh", "n09"),
        ("-launcher slurm", {}, "ssh", "n09"),
        ("", {"OMPI_MCA_plm_rsh_agent": "r"}, "r", "n09"),
        ("--rsh ssh", {"HYDRA_BOOTSTRAP": "slurm"}, "ssh", None),
        ("-launcher rsh", {}, "rsh", None),
        ("-launcher ssh -launcher-exec /r", {}, "/r", None),
        ("--mca plm_rsh_agent 'absent : sh -e' --mca plm_rsh_args -x", {}, "sh -e -x", None),
    ],
)
def test_the_way_to_other_hosts(flags, env, rsh, node):
    plan = read(f"{flags} -H N09.example.org,elsewhere x", **SLURM, **env).plan
    assert (shlex.join(plan.rsh), plan.slurm_node("N09.example.org")) == (rsh, node)
    assert plan.slurm_node("elsewhere") is None


def test_a_real_mpiexec_fills_the_allocation_by_itself():
    plan = read("x", **SLURM, SLURMD_NODENAME="n08").plan
    assert real_mpiexec.hydra_arguments(plan, []) == ["-n", "6", "x"]
    assert "--host" not in real_mpiexec.open_mpi_arguments(plan, [], {})
    plan = read("-ppn 1 x").plan
    assert real_mpiexec.hydra_arguments(plan, [])[:2] == ["-hosts", "n08:1,n09:1,n10:1,x:1"]


@pytest.mark.parametrize(
    ("flags", "warned"),
    [
        ("--oversubscribe --mca pml ob1 --mca btl tcp,self --bind-to none -genvall", ""),
        ("--mca btl_tcp_if_include lo --map-by slot:PE=2 -launcher ssh", ""),
        ("--mca btl_tcp_if_exclude lo", "star hydra"),
        ("--mca unheard_of 1", "star hydra"),
        ("--rank-by node", "star hydra"),
        ("--cpu-set 0", "star hydra"),
        ("-iface eth0", "openmpi"),
        ("-iface 10.0.0.0/8", "hydra openmpi"),
        ("-launcher sge", "star openmpi"),
        ("-launcher slurm", "star openmpi"),
        ("-genvlist A,B", "star openmpi"),
        ("-bind-to user:0,1", "star"),
        ("--map-by rankfile:file=f", "star"),
        ("--rankfile f", "star hydra"),
        ("-genvnone", "star openmpi"),
        ("-gpus-per-proc 1", "star openmpi"),
    ],
)
def test_what_is_ignored_is_said(capfd, flags, warned):
    options = read(f"{flags} x")
    for target in warned.split() or ["star"]:
        options.warn(target)
        said = capfd.readouterr().err
        assert said.startswith(f"nuvec-mpirun: warning: ignoring {flags}") if warned else not said


@pytest.mark.parametrize(
    ("flags", "size"),
    [("SYSTEM -hosts a:3,b", "4"), ("system -ppn 2", "1"), ("INFINITE", None), ("5", "5")],
)
def test_the_size_of_the_universe(flags, size):
    plan = read(f"-usize {flags} -n 1 x", MPIEXEC_UNIVERSE_SIZE="9").plan
    assert (plan.environ | plan.exported).get("MPIEXEC_UNIVERSE_SIZE") == size


def test_flags_that_decide(tmp_path, capfd):
    plan = read("--mca btl_tcp_if_include ib0,10.0.0.0/8 x").plan
    assert plan.exported == {"NUVEC_MPI_INTERFACE": "ib0,10.0.0.0/8"}
    assert read("x", OMPI_MCA_btl_tcp_if_include="ib1").plan.exported == {}
    assert read("-H a x").plan.exported == {"NUVEC_MPI_INTERFACE": "ib1"}
    options = read("-iface eth0 -H a x")
    assert options.plan.exported == {"NUVEC_MPI_INTERFACE": "eth0"}
    assert options.tuning["hydra"] == [["-iface", "eth0"]]
    for flag in ("--nooversubscribe", "--map-by :NOOVERSUBSCRIBE"):
        assert hosts(f"{flag} -H a:2 -n 2 x") == "a a"
        with pytest.raises(LaunchError, match="3 ranks would oversubscribe 2 slots"):
            hosts(f"{flag} -H a:2 -n 3 x")
    (tmp_path / "hosts").write_text("a:2 ifhn=a-ib\nb:2 ifhn=b-ib\n")
    read("-f hosts --map-by node:NOLOCAL x").warn("star")
    assert capfd.readouterr().err.splitlines() == [
        "nuvec-mpirun: warning: ignoring ifhn= in the hostfile hosts",
        "nuvec-mpirun: warning: ignoring the nolocal of --map-by node:NOLOCAL",
    ]


@pytest.mark.parametrize(
    ("flags", "processors", "threads"),
    [
        ("-n 3", "01234567 01234567 01234567", "2"),
        ("-n 2 --bind-to core", "04 15", "2"),
        ("-n 3 --map-by socket --bind-to core", "04 26 15", "2"),
        ("--map-by ppr:2:socket", "0145 0145 2367 2367", "2"),
        ("--npersocket 1", "0145 2367", "4"),
        ("--map-by ppr:1:package:PE=1", "04 26", "1"),
        ("--map-by ppr:1:core", "04 15 26 37", "2"),
        ("-n 2 --map-by slot:PE=2", "0145 2367", "2"),
        ("-n 2 --map-by core:PE=2", "0145 2367", "2"),
        ("-n 2 -bind-to hwthread:3", "012 345", "3"),
        ("-n 2 --map-by node:PE=3 --bind-to none", "01234567 01234567", "3"),
    ],
)
def test_binding_and_threads(two_sockets, flags, processors, threads):
    plan, said, env = read(f"--report-bindings {flags} x").plan, [], {}
    with Shares([*range(len(plan.place()))], plan.binding, said.append).given_to(0, env):
        assert env["OMP_NUM_THREADS"] == threads
    assert [line.split()[-1].replace(",", "") for line in said] == processors.split()


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({"OMP_NUM_THREADS": ""}, "4"),
        ({"OMP_NUM_THREADS": "7"}, "7"),
        ({"MKL_NUM_THREADS": "7"}, None),
        ({"SLURM_CPUS_ON_NODE": "6"}, "3"),
        ({"OMP_NUM_THREADS": "4", "NUVEC_MPI_THREAD_SHARE": "4"}, "2"),
        ({"OMP_NUM_THREADS": "3", "NUVEC_MPI_THREAD_SHARE": "4"}, "3"),
    ],
)
def test_whose_number_of_threads_it_is(two_sockets, env, expected):
    with Shares([0, 1], Binding(), print).given_to(1, env):
        assert env.get("OMP_NUM_THREADS") == expected


def test_open_mpi_binds_although_it_may_oversubscribe():
    options = read("-n 2 --map-by node:PE=2 x")
    words = real_mpiexec.open_mpi_arguments(options.plan, options.tuning["openmpi"], {})
    assert "--map-by node:PE=2 --bind-to core:overload-allowed -n 2" in shlex.join(words)


def test_too_few_cores_and_unknown_hosts_are_said(two_sockets, capfd):
    said = []
    Shares([*range(5)], read("--bind-to core x").plan.binding, said.append)
    assert "needs 5 cores" in said[0]
    options = read("-H a,b --map-by ppr:1:socket x")
    options.warn("star")
    assert [host for host, _ in options.plan.place()] == [*"aabb"]
    assert "each host has this one's socket count, 2" in capfd.readouterr().err


CONFIG = """\
# a server and its workers
-genv G 1
-n 1 -x A=1 server "two words" a#b '#c' :

-np 2 -wdir /w \\
    worker  # it's the last
"""


@pytest.mark.parametrize("flag", ["-configfile", "--app"])
@pytest.mark.parametrize(("newline", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig")])
def test_config_file(tmp_path, flag, newline, encoding):
    (tmp_path / "config").write_text(CONFIG, encoding, newline=newline)
    plan = read(f"-env E 2 {flag} config -H a:2,b").plan
    assert [(p.command, p.env, p.directory) for p in plan.programs] == [
        (["server", "two words", "a#b", "#c"], {"E": "2", "A": "1"}, None),
        (["worker"], {"E": "2"}, "/w"),
    ]
    assert (plan.exported, plan.place()) == ({"G": "1"}, [("a", 0), ("a", 1), ("b", 1)])


@pytest.mark.parametrize(
    ("data", "rest", "report"),
    [
        (b"# nothing\n", "", "has no command"),
        (b"x\n\n-n two y\n", "", "config, line 3: -n must be"),
        (b"-n 2\nx\n", "", "config, line 1: give a command"),
        (b"x 'y\n", "", "line 1: a quotation mark"),
        (b"x caf\xe9\n", "", "line 1: this is not UTF-8"),
        (b"--app config\n", "", "must stand alone"),
        (b"x\n", "y", "'y' can't follow"),
    ],
)
def test_bad_config_file(tmp_path, data, rest, report):
    (tmp_path / "config").write_bytes(data)
    with pytest.raises(LaunchError, match=report):
        read(f"--app config {rest}")
