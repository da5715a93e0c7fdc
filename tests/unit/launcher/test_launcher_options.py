"""The launcher's command line: where it puts ranks, and how it reads for a real mpiexec."""

import shlex

import pytest

from nuvec_mpi._launcher.cli import real_mpiexec
from nuvec_mpi._launcher.cli.options import Options
from nuvec_mpi._launcher.plan import LaunchError


def read(line):
    return Options(shlex.split(line))


def hosts(line):
    return " ".join(host or "here" for host, _ in read(line).plan.place())


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("x", "here"),
        ("-np 2 x", "here here"),
        ("-c 2 x", "here here"),
        ("--n=2 x", "here here"),
        ("-ppn 2 x", "here here"),
        ("-host a:2,b x", "a a b"),
        ("-H a,b,A x", "a b a"),
        ("-H LocalHost,127.0.0.1 x", "here here"),
        ("-hosts a:2,b -n 5 x", "a a b a a"),
        ("-hosts a:3,b -N 2 x", "a a b b"),
        ("-hosts a,b --npernode 2 -n 3 x", "a a b"),
        ("-H a,b --map-by ppr:2:node x", "a a b b"),
        ("-H a:2,b:2 --map-by node:PE=2 x", "a b a b"),
        ("-H a:2,b:2 -n 1 x : -n 2 y", "a a b"),
        ("-hosts a:2,b:2 -n 1 x : y", "a a b b"),
        ("-H b -n 2 x : -H a y", "b b a"),
        ("--mca btl tcp,self --bind-to core --oversubscribe --allow-run-as-root -n 1 x", "here"),
    ],
)
def test_placement(line, expected):
    assert hosts(line) == expected


def test_hostfile(tmp_path):
    path = tmp_path / "hosts"
    path.write_text("a slots=2 max_slots=3\nb\n")
    for flag in ("-f", "-hostfile", "--hostfile", "-machinefile"):
        assert hosts(f"{flag} {path} x") == "a a b"
    assert hosts(f"-f {path} -host a x") == "a a"
    with pytest.raises(LaunchError, match="host a would get 4 ranks, over max_slots=3"):
        hosts(f"-f {path} -n 5 x")


def test_what_follows_the_command_is_its_own(monkeypatch):
    monkeypatch.setenv("KEPT", "k")
    plan = read(
        "-genv A 1 -x B=2=3 -x KEPT -env C '' -wdir /w x -n 5 --help '' a:b : -x D=4 -- -y"
    ).plan
    first, second = plan.programs
    assert plan.exported == {"A": "1", "B": "2=3", "KEPT": "k"}
    assert first.command == ["x", "-n", "5", "--help", "", "a:b"]
    assert (first.env, first.directory, first.count) == ({"C": ""}, "/w", None)
    assert (second.command, second.env, second.directory) == (["-y"], {"D": "4"}, None)


@pytest.mark.parametrize(
    ("line", "report"),
    [
        ("", "give a command"),
        ("-n 2", "give a command"),
        ("x :", "on each side of ':'"),
        ("-n", "-n needs a value"),
        ("--mca btl", "--mca needs a value"),
        ("-n 0 x", "-n must be a whole number"),
        ("-n python x", "not 'python'"),
        ("--grace nan x", "--grace must be a number of seconds"),
        ("--keep-going=no x", "--keep-going takes no value"),
        ("--transport tcp x", "star, mpi or auto"),
        ("--hostfiel f x", "unknown flag --hostfiel; did you mean --hostfile?"),
        ("--zzz x", "unknown flag --zzz; see --help"),
        ("-H , x", "names no host"),
        ("--rsh '' x", "must be a command"),
        ("--stdin 2 -n 2 x", "no rank 2"),
    ],
)
def test_refusals(line, report):
    with pytest.raises(LaunchError) as caught:
        hosts(line)
    assert report in str(caught.value)


def test_translation_for_a_real_mpiexec(monkeypatch):
    monkeypatch.setattr("os.geteuid", lambda: 1000)
    options = read("-H a:2,b:2 --mca k v -membind m --rsh /r -x G=1 -n 3 x y : -env E 2 -wd /w z")
    hydra = real_mpiexec.hydra_arguments(options.plan, options.tuning["hydra"])
    assert shlex.join(hydra) == (
        "-membind m -hosts a:2,b:2 -launcher rsh -launcher-exec /r "
        "-n 3 x y : -n 1 -env E 2 -wdir /w z"
    )
    env = {"G": "1", "NUVEC_MPI_KEY": "secret", "OTHER": "o"}
    open_mpi = real_mpiexec.open_mpi_arguments(options.plan, options.tuning["openmpi"], env)
    assert shlex.join(open_mpi) == (
        "--oversubscribe --mca k v --mca plm_rsh_agent /r "
        "-n 3 --host a:2,b:1 -x G -x NUVEC_MPI_KEY x y : "
        "-n 1 --host b:1 -x G -x NUVEC_MPI_KEY -x E=2 --wdir /w z"
    )
