"""Runs each test on both cores, over each kind of link, and on pairs of different cores."""

import sys
from importlib import import_module
from importlib.util import find_spec

import pytest
from core_network import Handle, Network, PersistentHandle, Status, Tap

_MODULES = {"python": "nuvec_mpi._core.python", "c": "nuvec_mpi._core._compiled"}


@pytest.fixture
def load():
    """Return a function that gives a core by name, with the tests' classes registered."""
    loaded = []

    def load(name):
        if find_spec(_MODULES[name]) is None:
            pytest.skip("the core in C has not been built")
        loaded.append(core := import_module(_MODULES[name]))
        _register(core, Handle, PersistentHandle, Status)
        return core

    yield load
    for core in loaded:
        core.register("observer", None)
        if "nuvec_mpi._api" in sys.modules:  # other tests in this process use the real classes
            from nuvec_mpi import MPI

            _register(core, MPI.Request, MPI.Prequest, MPI.Status)


def _register(core, request, persistent, status):
    core.register("request", request)
    core.register("persistent", persistent)
    core.register("status", status)


@pytest.fixture(params=list(_MODULES))
def core(request, load):
    """Each core."""
    return load(request.param)


@pytest.fixture
def closing():
    """Return a function that has something closed after the test."""
    things = []
    yield lambda thing: things.append(thing) or thing
    for thing in things:
        thing.close()


@pytest.fixture(params=["python", "c", "c:rings", "python+c", "c+python"])
def connect(request, load, closing):
    """Return a function that makes a network. Ranks take the named cores in turn."""
    names, _, rings = request.param.partition(":")
    cores = [load(name) for name in names.split("+")]

    def connect(size=2, seed=0, relayed=True):
        link = rings or ("relay" if relayed else "socket")
        return closing(Network(cores, size, seed, link))

    return connect


@pytest.fixture
def pair(core, closing):
    """Two ranks on one core, joined by a socket."""
    return closing(Network([core], 2, 0, "socket"))


@pytest.fixture
def tap(core, closing):
    """An endpoint whose one peer is played by the test."""
    return closing(Tap(core))
