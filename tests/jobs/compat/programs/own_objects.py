"""A program for test_delegation.py."""

import inspect
import pickle
import subprocess
import sys

import mpi4py.MPI
from mpi4py.util import pkl5

import nuvec_mpi
import nuvec_mpi.MPI

MPI = nuvec_mpi.MPI
comm = MPI.COMM_WORLD
assert mpi4py.MPI.__file__.endswith(".so") and comm is mpi4py.MPI.COMM_WORLD
assert type(comm.Split(0)) is type(comm.Dup()) is MPI.Intracomm is mpi4py.MPI.Intracomm
assert type(comm.Create_cart([2])) is MPI.Cartcomm
assert pickle.loads(pickle.dumps(comm)) is comm
assert pickle.loads(pickle.dumps(MPI.Comm.Barrier)) is MPI.Comm.Barrier
assert pickle.loads(pickle.dumps(comm.allreduce))(1) == 2
assert list(inspect.signature(comm.bcast).parameters) == ["obj", "root"]
assert comm.bcast.__name__ == "bcast" and comm.bcast.__doc__
assert pkl5.Intracomm(comm).bcast(obj=comm.rank, root=1) == 1
assert MPI.Request.waitall([comm.Ibarrier()]) == [None]
for name in ["RankTimeoutError", "RankFailedError", "MismatchError", "DeadlockError"]:
    try:
        raise getattr(nuvec_mpi, name)("report", [1])
    except MPI.Exception as error:
        assert (str(error), error.ranks) == ("report", (1,))
child = "from mpi4py import MPI; print(MPI.COMM_WORLD.size)"
assert subprocess.check_output([sys.executable, "-c", child]) == b"1\n"
