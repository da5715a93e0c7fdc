"""These tests are small MPI programs. They run on the star and, delegated, on a real MPI."""

import pytest

import nuvec_mpi
from nuvec_mpi import MPI
from nuvec_mpi._base.settings import Settings


def pytest_configure(config):
    config.addinivalue_line("markers", "star: shows where we do more than a real MPI")
    config.addinivalue_line("markers", "incorrect: breaks MPI's rules, so --check would fail it")


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("star") and nuvec_mpi.transport() != "star":
            item.add_marker(pytest.mark.skip(reason="a real MPI does not promise this"))
        if item.get_closest_marker("incorrect") and Settings().check:
            item.add_marker(pytest.mark.skip(reason="this is incorrect MPI on purpose"))


@pytest.fixture(params=["world", "self", "reversed"])
def comm(request):
    """One set of tests runs over communicators of several kinds."""
    world = MPI.COMM_WORLD
    if request.param == "reversed":
        made = world.Split(0, -world.rank)
        yield made
        made.Free()
    else:
        yield world if request.param == "world" else MPI.COMM_SELF


@pytest.fixture
def world():
    made = MPI.COMM_WORLD.Dup()
    yield made
    made.Free()
