"""Runs a test on each of the two cores."""

import pytest


@pytest.fixture(params=["c", pytest.param("python", marks=pytest.mark.slow)])
def core(request, monkeypatch):
    """The name of the core on which every job of this test runs."""
    monkeypatch.setenv("NUVEC_MPI_CORE", request.param)
    return request.param
