"""Hostfiles as people save them, and as they get them wrong."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nuvec_mpi._launcher.cli import hostfile
from nuvec_mpi._launcher.plan import LaunchError

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)


def slots(data):
    return [(entry.name, entry.slots or 1) for entry in hostfile.parse(data, "hosts")]


@pytest.mark.parametrize(
    "data",
    [
        b"a:2\nb\n",
        b"a slots=2\nb slots=1",
        b"# rack 1\n\n  a\tslots=2\tmax_slots=4  # new\n\t\nb#old\n",
        b"a:2\r\nb\r\n",
        b"a:2\rb\r",
        b"\xef\xbb\xbfa:2\n\xef\xbb\xbfb\n\x1a",
        b"a SLOTS=2 Max-Slots=2\nb\n",
        b"a slots = 2\nb : 1\n",
        b"a max_slots=2\nb cpu=1\n",
        b"a:2 binding=user:0,1\nb ifhn=b-ib\n",
        "a\N{NO-BREAK SPACE}slots=2\nb # caf\xe9\n".encode(),
        "a:2 # caf\xe9\nb\n".encode("latin-1"),
        "a:2\r\nb\r\n".encode("utf-16"),
    ],
)
def test_spellings_of_the_same_hosts(data):
    assert slots(data) == [("a", 2), ("b", 1)]


def test_addresses_and_users():
    data = b"::1\nfd00::2 slots=3\n[fd00::3]:4\n10.0.0.1:5\nme@a:6\nb user=you\n"
    assert slots(data) == [
        *[("::1", 1), ("fd00::2", 3), ("fd00::3", 4)],
        *[("10.0.0.1", 5), ("me@a", 6), ("you@b", 1)],
    ]


@pytest.mark.parametrize(
    "line",
    [
        *("a:", "a:two", "a:0", "a:-1", "a:2:3", "a:1.5", "a:99999999999", ":2", "slots=2"),
        *("a slots", "a slots=", "a slots=x", "a slot=2", "a 2", "a b", "a,b", "a:2 slots=3"),
        *("a slots=3 max_slots=2", "-oProxyCommand=x", "a;b", "a user=-x"),
    ],
)
def test_a_bad_line_is_reported_with_its_number(line):
    with pytest.raises(LaunchError, match="hostfile hosts, line 4: "):
        slots(f"# hosts\r\n\r\ngood\r\n{line}\r\n".encode())


def test_a_file_without_hosts_and_a_missing_file(tmp_path):
    with pytest.raises(LaunchError, match="names no host"):
        slots(b"# nothing\n")
    with pytest.raises(LaunchError, match=r"can't read the hostfile .*absent: No such file"):
        hostfile.read(str(tmp_path / "absent"))


@st.composite
def hostfiles(draw):
    names = st.from_regex(r"[a-zA-Z0-9][a-zA-Z0-9.-]{0,8}", fullmatch=True)
    hosts = draw(st.lists(st.tuples(names, st.integers(1, 300)), min_size=1, max_size=4))
    forms = st.sampled_from(["{}:{}", "{} slots={}", "\t{}\tSlots = {} # x:9", "\n{}:{}  "])
    ending = draw(st.sampled_from(["\n", "\r\n", "\r"]))
    text = "".join(draw(forms).format(*host) + ending for host in hosts)
    return hosts, text.encode(draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])))


@seeded
@given(hostfiles(), st.integers(0, 100))
def test_a_file_reads_back_and_a_cut_spoils_only_its_line(sample, cut):
    hosts, data = sample
    assert slots(data) == hosts
    try:
        read = slots(data[:cut])
    except LaunchError as error:
        assert "hostfile hosts" in str(error)
    else:
        assert read[:-1] == hosts[: len(read) - 1]


@seeded
@given(st.binary() | st.text("ab1 \t\n\r:=#@[]-\0\x1c").map(str.encode))
def test_random_input_gives_hosts_or_a_report(data):
    try:
        read = slots(data)
    except LaunchError as error:
        assert "hostfile hosts" in str(error)
    else:
        assert all(name[0] != "-" and name.split() == [name] and n > 0 for name, n in read)
