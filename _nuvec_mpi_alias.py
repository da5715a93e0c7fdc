"""The entry point of `nuvec_mpi_alias.start`, which every Python in the environment imports.

It lies outside the package, so that a process that has not asked for the alias loads no more.
"""

import os


def install_if_asked() -> None:
    """Make `mpi4py.MPI` ours if NUVEC_MPI_ALIAS is set."""
    if os.environ.get("NUVEC_MPI_ALIAS", "").strip().lower() not in ("", "0", "false", "no", "off"):
        from nuvec_mpi._compat.alias import install

        install()
