"""What `import mpi4py` gives under the alias when mpi4py is not installed."""

from __future__ import annotations

import sys

from nuvec_mpi._base.errors import unsupported
from nuvec_mpi._compat.rc import DEFAULTS

#: The release of mpi4py whose interface we follow.
__version__ = "4.1.2"
__all__ = ["MPI"]


class Rc:
    """Options that take effect when `mpi4py.MPI` is first imported."""

    def __init__(self, **options: object) -> None:
        self(**options)

    def __call__(self, **options: object) -> None:
        """Set several options, or none of them if one is unknown."""
        for name in options:
            if not hasattr(self, name):
                raise TypeError(f"mpi4py.rc has no option {name!r}")
        vars(self).update(options)

    def __setattr__(self, name: str, value: object) -> None:
        self(**{name: value})

    def __repr__(self) -> str:
        return "<mpi4py.rc>"


for _name, _default in DEFAULTS.items():
    setattr(Rc, _name, _default)

rc = Rc()
sys.modules[f"{__name__}.rc"] = rc  # type: ignore[assignment]  # for `import mpi4py.rc`


def get_config() -> dict[str, str]:
    """Return the compilers and libraries that MPI was built with: there are none."""
    return {}


def get_include() -> str:
    """Refuse: there is no C interface to compile against."""
    raise unsupported("mpi4py's C API")


def profile(name: str, *, path: object = None) -> None:
    """Refuse: a profiling library wraps the C functions of a real MPI."""
    raise unsupported(f"the profiling library {name!r}")
