"""For test_alias.py: `dump FILE` or `load FILE`, on the star or on a real MPI."""

import pickle
import sys
from pathlib import Path

import cloudpickle
from mpi4py import MPI


class OnlyMpi4py(pickle.Unpickler):
    def find_class(self, module, name):
        assert module.partition(".")[0] in ("mpi4py", *sys.stdlib_module_names), (module, name)
        return super().find_class(module, name)


def named():
    """Return the constants, classes and functions, which pickles hold by name."""
    kinds = "Comm Datatype Errhandler File Group Info Message Op Request Session Win".split()  # noqa: SIM905
    handles = tuple(getattr(MPI, kind) for kind in kinds)
    names = [name for name in dir(MPI) if isinstance(getattr(MPI, name), handles)]
    # A library may lack a type, which is then null.
    names = [name for name in names if getattr(MPI, name) or name.endswith("_NULL")]
    names += [*kinds, "BOTTOM", "IN_PLACE", "BUFFER_AUTOMATIC", "BottomType", "Cartcomm", "Wtime"]
    return {name: getattr(MPI, name) for name in (*names, "Exception", "Status", "buffer")}


def made():
    """Return objects that pickles rebuild."""
    status = MPI.Status()
    status.source, status.tag, status.count = 3, 7, 20
    block, default = MPI.DISTRIBUTE_BLOCK, MPI.DISTRIBUTE_DFLT_DARG
    pair = MPI.INT.Create_contiguous(2)
    return [
        status,
        MPI.Exception(MPI.ERR_RANK),
        MPI.Info.Create({"wdir": "/data"}),
        MPI.Op.Create(slice, commute=True),
        MPI.Intracomm(MPI.COMM_WORLD),
        MPI.INT.Dup(),
        MPI.DOUBLE.Create_hvector(3, 2, 40),
        MPI.INT.Create_indexed([2, 1], [3, 0]),
        MPI.INT.Create_hindexed([2, 1], [12, 0]),
        MPI.SHORT.Create_indexed_block(2, [5, 1]),
        MPI.SHORT.Create_hindexed_block(2, [10, 2]),
        MPI.Datatype.Create_struct([1, 2], [0, 8], [MPI.CHAR, pair]),
        MPI.INT.Create_subarray([4, 5], [2, 3], [1, 1], MPI.ORDER_FORTRAN),
        MPI.INT.Create_darray(4, 1, [4, 4], [block] * 2, [default] * 2, [2, 2]),
        MPI.Datatype.Create_f90_integer(9),
        MPI.Datatype.Create_f90_real(6, 30),
        MPI.Datatype.Create_f90_complex(6, 30),
        pair.Create_vector(2, 1, 3).Create_resized(0, 48),
    ]


def summary(value):
    if isinstance(value, MPI.Datatype):
        return value.envelope, value.contents[:3], value.size, value.extent
    if isinstance(value, MPI.Status):
        return value.source, value.tag, value.count
    if isinstance(value, MPI.Op):
        return value(2, 3), value.is_commutative
    return value.items() if isinstance(value, MPI.Info) else value


path = Path(sys.argv[2])
if sys.argv[1] == "dump":
    path.write_bytes(pickle.dumps((named(), made())) + cloudpickle.dumps(MPI))
else:
    with path.open("rb") as file:
        (constants, objects), module = OnlyMpi4py(file).load(), pickle.load(file)
    assert module is MPI
    for name, value in constants.items():
        assert value is getattr(MPI, name) or value == getattr(MPI, name), name
    for value, twin in zip(objects, made(), strict=True):
        assert type(value) is type(twin) and summary(value) == summary(twin), summary(twin)
    print(MPI.get_vendor()[0])
