"""The star under Debian's Slurm, on a cluster of two network namespaces."""

import os
import re
import shlex
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from harness import LAUNCHER, Job, start, wait_until
from hosts import Cluster
from launching import ATTRIBUTES, ON_TERMINAL, PROGRAM, check

pytestmark = pytest.mark.launchers

# The nodes' names are not the hosts' names, and resolve nowhere.
CONFIGURATION = """
ClusterName=test
SlurmctldHost=a(10.1.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
TmpFS={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
ReturnToService=2
LaunchParameters=use_interactive_step
NodeName=n01 NodeHostname=a NodeAddr=10.1.0.1 CPUs=4
NodeName=n02 NodeHostname=b NodeAddr=10.1.0.2 CPUs=4
PartitionName=all Nodes=ALL Default=YES State=UP
"""
TWO_NODES = ["-N2", "--ntasks-per-node=2"]
each_plugin = pytest.mark.parametrize("mpi", ["pmi2", "pmix", "none"])


@pytest.fixture(scope="module")
def slurm():
    """Return a function that runs a program under one of Slurm's commands."""
    if not os.path.exists("/usr/sbin/slurmctld"):
        pytest.skip("needs Slurm")
    with Cluster() as cluster, ExitStack() as daemons:
        a, b = cluster.host("a", "10.1.0.1/24"), cluster.host("b", "10.1.0.2/24")
        folder = cluster.folder
        (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder))
        (folder / "munge.key").write_bytes(os.urandom(64))
        (folder / "munge.key").chmod(0o600)
        env = {"SLURM_CONF": str(folder / "slurm.conf"), "HOME": str(folder)}

        def daemon(host, name, *flags):
            daemons.enter_context(Job([*host.enter, f"/usr/sbin/{name}", *flags], env))

        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        daemon(a, "munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        assert wait_until((folder / "munge.socket").exists)
        daemon(a, "slurmctld", "-D")
        daemon(a, "slurmd", "-D", "-N", "n01")
        daemon(b, "slurmd", "-D", "-N", "n02")

        def run(*command, program=PROGRAM, **more):
            return start([*a.enter, *command], program, env={**env, **more}).wait(60)

        assert wait_until(lambda: run(program=["sinfo", "-ho", "%D %t"]).out == "2 idle\n", 30)
        yield run


@each_plugin
def test_one_node(slurm, mpi):
    check(slurm("srun", f"--mpi={mpi}", "-w", "n02", "-N1", "-n3"), "bbb")


@each_plugin
def test_two_nodes(slurm, mpi):
    # With a channel to carry the key, ranks need no home.
    env = {} if mpi == "none" else {"HOME": "/dev/null"}
    check(slurm("srun", f"--mpi={mpi}", "-N2", "-n4", "--ntasks-per-node=2", **env), "aabb")


def test_rank_0_on_the_second_node(slurm, tmp_path):
    (tmp_path / "layout").write_text("n02\nn01\nn01\n")
    flags = ["--mpi=none", "-n3", "--distribution=arbitrary"]
    check(slurm("srun", *flags, SLURM_HOSTFILE=str(tmp_path / "layout")), "baa")


def test_a_batch_script_is_a_world_of_one_and_its_steps_are_worlds(slurm, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    python = shlex.join([sys.executable, str(tmp_path / "program.py")])
    step = f"srun --mpi=none --overlap -n2 {python} >> {tmp_path}/steps"
    script = f"{step} & {step} && wait $! && {python}"
    command = ["sbatch", "--wait", "-w", "n01", "-N1", "-n3", f"--output={tmp_path}/out"]
    result = slurm(program=[*command, f"--wrap={script}"])
    check(result._replace(out=(tmp_path / "out").read_text()), "a")
    check(result._replace(out=(tmp_path / "steps").read_text()), "aa", times=2)


@pytest.mark.parametrize(
    ("shell", "mpi"),
    [
        ("salloc", "none"),
        ("srun --pty --mpi=none -n3", "none"),
        ("srun --pty --mpi=none -n3", "pmix"),
        ("srun --pty --mpi=pmix -n3", "none"),
        ("srun --pty --mpi=pmi2 -n1 -c3", "none"),
        ("srun --pty --mpi=pmi2 -n1 -c3", "pmi2"),
    ],
)
def test_an_interactive_shell_is_a_world_of_one_and_its_steps_are_worlds(
    slurm, tmp_path, shell, mpi
):
    (tmp_path / "program.py").write_text(PROGRAM)
    python = shlex.join([sys.executable, str(tmp_path / "program.py")])
    (tmp_path / "typed").write_text(f"""
        [ -t 0 ] || exit 0
        srun --mpi={mpi} --overlap -n3 -c1 {python} > {tmp_path}/step
        {python} > {tmp_path}/alone
        setsid --wait {python} >> {tmp_path}/alone
        exit
    """)
    command = [*shell.split(), "-w", "n01", "-N1"]
    if shell == "salloc":
        result = slurm(
            *ON_TERMINAL, program=[*command, "-n3"], SHELL="/bin/sh", ENV=f"{tmp_path}/typed"
        )
    else:
        result = slurm(*ON_TERMINAL, program=[*command, "bash", "--rcfile", tmp_path / "typed"])
    check(result._replace(out=(tmp_path / "step").read_text()), "aaa")
    check(result._replace(out=(tmp_path / "alone").read_text()), "a", times=2)


def test_a_program_on_the_terminal_of_srun_is_a_rank(slurm):
    program = "from nuvec_mpi import MPI; print('sum', MPI.COMM_WORLD.allreduce(1))"
    result = slurm(*ON_TERMINAL, "srun", "--pty", "--mpi=none", "-N1", "-n3", program=program)
    assert (result.code, result.out.split()) == (0, ["sum", "3"]), result


@pytest.mark.parametrize(("mpi", "library"), [("pmi2", "mpich"), ("pmix", "openmpi")])
def test_attributes_are_those_of_a_real_library(slurm, request, mpi, library):
    command = ["srun", f"--mpi={mpi}", "-N1", "-n2"]
    python = request.getfixturevalue(library) / "bin/python"
    real = slurm(
        *command, program=[python, "-c", ATTRIBUTES], OMPI_MCA_pml="ob1", MPIR_CVAR_CH4_NETMOD="ofi"
    )
    ours = slurm(*command, program=ATTRIBUTES, NUVEC_MPI_ALIAS="1")
    assert real.code == 0, real
    assert sorted(ours.out.splitlines()) == sorted(real.out.splitlines()), ours


@pytest.mark.parametrize(("mpi", "library"), [("pmi2", "mpich"), ("pmix", "openmpi")])
def test_a_delegated_job_is_diagnosed(slurm, request, mpi, library):
    source = "from nuvec_mpi import MPI; world = MPI.COMM_WORLD; world.bcast(0, world.rank)"
    program = [request.getfixturevalue(library) / "bin/python", "-c", source]
    env = {"OMPI_MCA_pml": "ob1", "MPIR_CVAR_CH4_NETMOD": "ofi", "NUVEC_MPI_TRANSPORT": "mpi"}
    result = slurm("srun", f"--mpi={mpi}", "-N1", "-n2", program=program, **env)
    assert result.code != 0 and "disagree on the root" in result.err, result


@pytest.mark.parametrize("ours", [0, 1])
def test_a_rank_without_nuvec_mpi_gets_no_message_of_ours(slurm, openmpi, ours):
    source = f"""if True:
        import os
        if os.environ["SLURM_PROCID"] == "{ours}":
            import nuvec_mpi.MPI
        from mpi4py import MPI
        world = MPI.COMM_WORLD
        assert world.sendrecv(world.rank, 1 - world.rank) == 1 - world.rank"""
    env = {"OMPI_MCA_pml": "ob1", "NUVEC_MPI_TRANSPORT": "mpi"}
    program = [openmpi / "bin/python", "-c", source]
    result = slurm("srun", "--mpi=pmix", "-N1", "-n2", program=program, **env)
    assert result.code == 0 and (ours or "runs without diagnosis" in result.err), result


def batch(slurm, folder, script, *flags):
    """Run a batch script in `folder`, beside PROGRAM as app.py."""
    (folder / "app.py").write_text(PROGRAM)
    (folder / "job.sh").write_text(script)
    command = ["sbatch", "--wait", f"--chdir={folder}", "--output=out", *flags, folder / "job.sh"]
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    result = slurm(program=command, PATH=path)
    return result._replace(out=(folder / "out").read_text(), err=(folder / "out").read_text())


def test_the_batch_script_of_the_manual(slurm, tmp_path):
    manual = Path(__file__).parents[2].joinpath("docs/launching.md").read_text()
    (tmp_path / ".venv").symlink_to(sys.prefix)
    result = batch(slurm, tmp_path, re.search(r"#!/bin/bash\n#SBATCH[^`]*", manual)[0])
    check(result, "aabb")
    assert len(result.out.splitlines()) == 4, result.out


def test_our_launcher_in_an_allocation(slurm, tmp_path):
    data = bytes(range(256)) * 4000
    (tmp_path / "data").write_bytes(data)
    script = """#!/bin/sh -e
        nuvec-mpirun sh -c 'echo $SLURMD_NODENAME $SLURM_NTASKS $SLURM_CPUS_ON_NODE' > nodes
        SLURM_LABELIO=1 nuvec-mpirun -H n02 cat < data > copy
        nuvec-mpirun -ppn 1 mpiexec -n 3 hostname > nested
        nuvec-mpirun --python /absent true 2> missing || true
        nuvec-mpirun -H n02 sh -c 'touch up; exec sleep 50' &
        until [ -e up ]; do sleep 0.1; done
        kill -KILL $!
        timeout 20 sh -c 'while squeue -hs -o %j | grep -q nuvec; do sleep 0.1; done'
        nuvec-mpirun sh -c 'exit $((PMI_RANK / 3 * 7))'
    """
    result = batch(slurm, tmp_path, script, *TWO_NODES, "--cpus-per-task=2")
    assert (result.code, result.out) == (7, "nuvec-mpirun: rank 3 on n02 exited with code 7\n")
    assert sorted((tmp_path / "nodes").read_text().splitlines()) == sorted(
        ["n01 4 4", "n02 4 4"] * 2
    )
    assert (tmp_path / "copy").read_bytes() == data
    assert sorted((tmp_path / "nested").read_text().split()) == [*"aaabbb"]
    assert "host n02 has no Python at /absent" in (tmp_path / "missing").read_text()


@pytest.mark.parametrize("shell", ["salloc", "srun --pty"])
def test_our_launcher_in_an_interactive_allocation(slurm, tmp_path, shell):
    (tmp_path / "program.py").write_text(PROGRAM)
    job = shlex.join([*LAUNCHER, sys.executable, str(tmp_path / "program.py")])
    (tmp_path / "typed").write_text(f"[ -t 0 ] || exit 0\n{job} > {tmp_path}/out\nexit\n")
    command = [*shell.split(), *TWO_NODES]
    command += [] if shell == "salloc" else ["bash", "--rcfile", tmp_path / "typed"]
    result = slurm(*ON_TERMINAL, program=command, SHELL="/bin/sh", ENV=f"{tmp_path}/typed")
    check(result._replace(out=(tmp_path / "out").read_text()), "aabb")


def test_ranks_on_every_node_get_their_time_after_scancel(slurm, tmp_path):
    (tmp_path / "saving.py").write_text(
        Path(__file__).with_name("programs").joinpath("saves_when_cancelled.py").read_text()
    )
    script = "#!/bin/sh\nexec nuvec-mpirun python saving.py"
    result = batch(slurm, tmp_path, script, *TWO_NODES)
    assert wait_until(lambda: len(list(tmp_path.glob("saved.*"))) == 4), result.out


@pytest.mark.parametrize("flag", ["", "--batch"])
def test_a_signal_for_the_job_reaches_each_rank_once(slurm, tmp_path, flag):
    program = Path(__file__).with_name("programs") / "counts_signals.py"
    script = f"#!/bin/sh\nexec nuvec-mpirun python {program} {flag}"
    result = batch(slurm, tmp_path, script, *TWO_NODES)
    assert (result.code, result.out) == (0, "[1, 1, 1, 1]\n")


def test_run_and_spawn_stay_on_their_node(slurm, tmp_path):
    program = Path(__file__).with_name("programs") / "starts_ranks_itself.py"
    result = batch(slurm, tmp_path, f"#!/bin/sh\npython {program}", *TWO_NODES)
    assert (result.code, result.out.split()) == (0, ["aaa"] * 3), result


@pytest.mark.parametrize("library", ["mpich", "openmpi"])
def test_our_launcher_hands_an_allocation_to_a_real_mpiexec(slurm, request, tmp_path, library):
    python = request.getfixturevalue(library) / "bin/python"
    program = "from mpi4py import MPI; print(MPI.COMM_WORLD.size, MPI.Get_processor_name())"
    job = f"{python} -m nuvec_mpi._launcher --transport mpi --bind-to none {python} -c '{program}'"
    result = batch(slurm, tmp_path, f"#!/bin/sh\n{job} > ranks", "-N2", "-n2")
    assert sorted((tmp_path / "ranks").read_text().splitlines()) == ["2 a", "2 b"], result.out
