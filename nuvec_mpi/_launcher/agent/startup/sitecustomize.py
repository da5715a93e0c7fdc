"""Runs as a rank's Python starts, if that need not be the launcher's. It may lack nuvec-mpi.

Its `mpi4py.MPI` would then be the real one, and each rank a world of one. The agent puts this
folder in PYTHONPATH. Any Python 3 must be able to run this file, with nothing of ours.
"""

import atexit
import os
import sys

#: A process with one of these is a rank's child, or has another launcher: a real MPI suits it.
_NOT_OUR_RANK = ("NUVEC_MPI_TAKEN", "PMI_FD", "PMI_PORT", "PMIX_RANK", "TORCHELASTIC_RUN_ID")
_ALIAS_IS_OFF = (
    "nuvec-mpirun: NUVEC_MPI_ALIAS is off, so this rank gets mpi4py's real MPI, as a world of one\n"
)


class _Refuser:
    """A finder that ends the process at the import of the real `mpi4py.MPI`."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "mpi4py.MPI" and _is_one_of_several() and "nuvec_mpi" not in sys.modules:
            if wants_alias(os.environ.get("NUVEC_MPI_ALIAS", "")):
                # Many programs would catch an ImportError, and run serially.
                raise SystemExit(refusal(sys.executable))
            sys.stderr.write(_ALIAS_IS_OFF)


def wants_alias(setting: str) -> bool:
    """Return whether a value of NUVEC_MPI_ALIAS turns the alias on."""
    return setting.strip().lower() not in ("", "0", "false", "no", "off")


def refusal(python: str) -> str:
    """Return what to tell the user of a Python that has mpi4py and lacks nuvec-mpi."""
    return (
        "nuvec-mpirun: nuvec-mpi is not installed for " + python + ", so its mpi4py would make "
        "each rank a world of one. Install nuvec-mpi there, with " + python + " -m pip install, "
        "or use that Python's own MPI library: nuvec-mpirun --transport mpi"
    )


def _is_one_of_several() -> bool:
    return os.environ.get("NUVEC_MPI_SIZE", "1") != "1" and not any(map(os.getenv, _NOT_OUR_RANK))


def _fail_if_library_started() -> None:
    """At exit: fail the rank if a package has started a real MPI by itself, as petsc4py does."""
    if "nuvec_mpi" in sys.modules or not os.path.exists("/proc/self/maps"):
        return
    with open("/proc/self/maps", "rb") as maps:
        paths = {line[line.index(b"/") :].rstrip() for line in maps if b"/libmpi" in line}
    if not (_is_one_of_several() and any(map(_has_started, paths))):
        return
    import ctypes

    sys.stderr.write(
        "nuvec-mpirun: a package in " + sys.executable + " has started a real MPI library, so each "
        "rank was a world of one. It needs delegation: nuvec-mpirun --transport mpi\n"
    )
    # This changes the exit code after Python has closed its files. Only glibc can exit twice.
    libc = ctypes.CDLL(None)
    leave = libc.exit if hasattr(libc, "gnu_get_libc_version") else libc._exit
    libc["__cxa_atexit"](leave, ctypes.c_void_p(1), None)


def _has_started(library: bytes) -> bool:
    try:
        import ctypes  # here, to keep start-up short

        flag = ctypes.c_int()
        loaded = ctypes.CDLL(os.fsdecode(library), os.RTLD_NOLOAD | os.RTLD_LAZY)
        loaded.PMPI_Initialized(ctypes.byref(flag))
    except (ImportError, OSError, AttributeError):
        return False
    return bool(flag.value)


def _give_alias_or_refuse() -> None:
    if wants_alias(os.environ.get("NUVEC_MPI_ALIAS", "")):
        try:
            # It may be on the path without its start-up hook, as after `pip install --target`.
            __import__("nuvec_mpi._compat.alias", fromlist=["install"]).install()
            return
        except (ImportError, SyntaxError):
            sys.modules.pop("nuvec_mpi", None)
            atexit.register(_fail_if_library_started)
    sys.meta_path.insert(0, _Refuser())


def _run_hidden_module() -> None:
    """Leave the path as it would be without us, and run the `sitecustomize` that we have hidden."""
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != folder]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


if __name__ == "sitecustomize":
    _give_alias_or_refuse()
    _run_hidden_module()
