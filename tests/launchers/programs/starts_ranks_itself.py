"""Prints the hosts of three ranks that `run`, `Ranks` and `Spawn` have started."""

import sys

import nuvec_mpi
from nuvec_mpi import MPI

CHILD = """
from nuvec_mpi import MPI
parent = MPI.Comm.Get_parent()
parent.gather(MPI.Get_processor_name(), root=0)
parent.Disconnect()
"""

print("".join(nuvec_mpi.run(lambda: MPI.Get_processor_name(), n=3)))
with nuvec_mpi.Ranks(3) as ranks:
    print("".join(ranks.run(lambda: MPI.Get_processor_name())))
children = MPI.COMM_SELF.Spawn(sys.executable, ["-c", CHILD], 3)
print("".join(children.gather(None, root=MPI.ROOT)))
children.Disconnect()
