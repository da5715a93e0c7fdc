"""A program for test_alias.py."""

# The order of these imports is what is tested.
# ruff: noqa: E402

import importlib.util

assert importlib.util.find_spec("mpi4py").origin
import mpi4py.rc

assert importlib.util.find_spec("mpi4py") is mpi4py.__spec__
assert (mpi4py.__version__, mpi4py.get_config()) == ("4.1.2", {})
from importlib import metadata

assert metadata.version("mpi4py") == mpi4py.__version__
assert "mpi4py" not in [each.name for each in metadata.distributions()]
mpi4py.rc.initialize = False
assert vars(mpi4py.rc) == {"initialize": False} and mpi4py.rc.threads is True
try:
    mpi4py.rc(threads=False, colour="red")
except TypeError:
    assert mpi4py.rc.threads is True
from mpi4py import MPI

print(MPI.Is_initialized())
from mpi4py import futures  # noqa: F401
