"""nuvec-mpirun on several hosts, which are network namespaces."""

import ast
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from harness import LAUNCHER, run_job, start, wait_until
from hosts import Cluster
from launching import tool

WHO = """
    import os, socket, sys
    from mpi4py import MPI
    names = MPI.COMM_WORLD.allgather(socket.gethostname())
    if MPI.COMM_WORLD.rank == len(names) - 1:
        print((names, sys.argv[1:], os.environ["NUVEC_MPI_COORDINATOR"]))
"""
AWKWARD = ["two words", "it's", '"quoted"', "$HOME `id` *", "", "a\nb", "back\\slash", "\xe9"]


@pytest.fixture(scope="module")
def cluster():
    """Each host's first interface leads nowhere, like Docker's bridge. Host d is cut off."""
    with Cluster() as cluster:
        cluster.host("a", "172.17.0.1/24", "10.1.0.1/24", "10.2.0.1/24", "10.3.0.1/24")
        cluster.host("b", "172.18.0.1/24", "10.1.0.2/24", "10.2.0.2/24")
        cluster.host("c", "10.3.0.3/24", "fd01::3/64")
        cluster.host("d", "10.9.0.4/24")
        cluster.host("e", "fd01::5/64")
        yield cluster


def launch(cluster, flags, program, args=(), **options):
    launcher = [*cluster.hosts["a"].enter, *LAUNCHER, "--rsh", cluster.rsh, *flags]
    return start(launcher, program, args, **options)


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    ("hosts", "env", "names", "coordinator"),
    [
        ("a:2,b:2", {}, "aabb", "10.1.0.1:"),
        (
            "b,a",
            {"NUVEC_MPI_INTERFACE": "eth2", "NUVEC_MPI_PORTS": "7000-7009"},
            "ba",
            "10.2.0.2:7000",
        ),
        ("c,e", {}, "ce", "[fd01::3]:"),
        ("b:2", {}, "bb", "127.0.0.1:"),
    ],
)
def test_ranks_meet_at_an_address_that_works(cluster, hosts, env, names, coordinator):
    result = launch(cluster, ["-H", hosts], WHO, AWKWARD, env=env).wait()
    assert (result.code, result.err) == (0, "")
    seen, arguments, address = ast.literal_eval(result.out)
    assert (seen, arguments) == (list(names), AWKWARD)
    assert address.startswith(coordinator)


@pytest.mark.slow
def test_hosts_that_share_no_network_each_get_their_own_way_to_rank_0(cluster):
    result = launch(cluster, ["-H", "a:2,b,c"], WHO, env={"NUVEC_MPI_LANES": "none"}).wait()
    assert (result.code, result.err) == (0, "")
    assert result.out.startswith("(['a', 'a', 'b', 'c'], [], '10.3.0.1:")


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    ("flags", "report"),
    [
        (["-H", "a,nowhere"], "can't reach host nowhere: the remote shell exited with code 255"),
        (["-H", "a,b", "--python", "/no/python"], "host b has no Python at /no/python"),
        (["-H", "a,d"], "host d can't reach rank 0's host, a, at "),
        (["-H", "b", "-wdir", "/no/such"], "on host b: can't work in /no/such"),
    ],
)
def test_a_host_that_cannot_take_part_is_named_at_once(cluster, flags, report):
    result = launch(cluster, flags, ["sleep", "60"]).wait(5)
    assert result.code == 1
    assert report in result.err


@pytest.mark.slow
def test_a_remote_shell_that_never_answers():
    flags = ["-H", "mute", "--rsh", "sh -c 'echo Password:; sleep 60'"]
    result = run_job(["true"], flags=flags, env={"NUVEC_MPI_CONNECT_TIMEOUT": "0.7"}, timeout=5)
    assert result.code == 1
    assert "can't reach host mute: no answer within 0.7 s" in result.err
    assert "Password:" in result.err


def test_a_remote_failure_names_its_host(cluster):
    script = ["sh", "-c", "[ $(hostname) = b ] && exit 6; sleep 60"]
    result = launch(cluster, ["-H", "a,b", "--grace", 0], script).wait()
    assert result.code == 6
    assert "rank 1 on b exited with code 6" in result.err


@pytest.mark.slow
def test_keep_going_does_not_wait_for_a_host_that_has_gone_silent():
    script = ["sh", "-c", "[ $PMI_RANK = 0 ] && exit 6; kill -STOP $PPID"]
    rsh = """sh -c 'shift; exec "$@"' rsh"""
    result = run_job(script, 2, flags=["-H", "localhost,far", "--rsh", rsh, "--keep-going"])
    assert result.code == 6
    assert "lost host far: no word from it for 5 s" in result.err


@pytest.fixture
def ssh(cluster, tmp_path):
    """Run an sshd on host b with keys made for this test, and return the command that logs in."""
    sshd = tool("NUVEC_TEST_ENVS", "openssh", "bin", "sshd")
    key, keygen = tmp_path / "key", sshd.with_name("ssh-keygen")
    subprocess.run([keygen, "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    (tmp_path / "known").write_text("* " + Path(f"{key}.pub").read_text())
    settings = [f"HostKey={key}", f"AuthorizedKeysFile={key}.pub", "StrictModes=no", "PidFile=none"]
    host = cluster.hosts["b"]
    # sshd wants a user and an empty folder of its own. Only host b sees these mounts.
    users = tmp_path / "passwd"
    users.write_text(Path("/etc/passwd").read_text() + "sshd:x:65533:65534::/:/bin/false\n")
    host.shell(f"mount --bind {users} /etc/passwd && mount -t tmpfs none /var && mkdir /var/empty")
    command = [sshd, "-De", "-f", os.devnull, *(f"-o{setting}" for setting in settings)]
    with start(host.enter, command) as server:
        server.expect("Server listening", "err")
        yield (
            f"{sshd.with_name('ssh')} -F {os.devnull} -i {key} -oIdentitiesOnly=yes "
            f"-oIdentityAgent=none -oUserKnownHostsFile={tmp_path}/known -oHostName=10.1.0.2"
        )


@pytest.mark.launchers
def test_through_a_real_sshd_until_the_launcher_is_killed(cluster, ssh):
    source = WHO + "    print(os.environ['NUVEC_MPI_KEY']); os.system('sleep 60')"
    with launch(cluster, ["--rsh", ssh, "-H", "a,b:2"], source, AWKWARD) as job:
        report, key, *_ = sorted(job.read_lines(4))
        assert ast.literal_eval(report)[:2] == (["a", "b", "b"], AWKWARD)
        assert wait_until(lambda: len(job.processes()) >= 9)
        listing = subprocess.run(["ps", "axww"], capture_output=True, text=True).stdout
        assert f"{sys.executable} -m nuvec_mpi._launcher.agent" in listing
        assert key not in listing
        job.signal(signal.SIGKILL)
        assert job.wait().code == -signal.SIGKILL
