"""Make `mpi4py.MPI` ours.

The rest of mpi4py is pure Python and is used as it is. Where it is not installed, the
package in `minimal/` stands in for it. `nuvec_mpi_alias.pth` or `.start` calls `install` as
Python starts, in every process that has NUVEC_MPI_ALIAS set, so this must stay cheap to import.
"""

from .finder import install

__all__ = ["install"]
