"""mpi4py's start-up options."""

import sys
from types import SimpleNamespace

import pytest

from nuvec_mpi._compat.rc import option


@pytest.fixture
def rc(monkeypatch):
    options = SimpleNamespace()
    monkeypatch.setitem(sys.modules, "mpi4py", SimpleNamespace(rc=options))
    return options


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("initialize", "0", False),
        ("threads", "OFF", False),
        ("finalize", "yes", True),
        ("thread_level", "Funneled", "funneled"),
        ("irecv_bufsz", "1", 1),
    ],
)
def test_a_variable_outranks_rc_and_is_written_back(rc, monkeypatch, name, text, value):
    setattr(rc, name, "ignored")
    monkeypatch.setenv(f"MPI4PY_RC_{name.upper()}", text)
    assert option(name) == getattr(rc, name) == value
    assert type(option(name)) is type(value)


def test_finalize_follows_initialize(rc):
    assert option("finalize") is True
    rc.initialize = "no"
    assert option("finalize") is False
    rc.finalize = True
    assert option("finalize") is True


@pytest.mark.parametrize(
    ("name", "value", "default"),
    [("initialize", "maybe", True), ("errors", "ignore", "exception"), ("irecv_bufsz", -1, 32768)],
)
def test_a_meaningless_value_warns(rc, name, value, default):
    setattr(rc, name, value)
    with pytest.warns(RuntimeWarning, match=f"mpi4py.rc.{name}"):
        assert option(name) == default
