"""Pickles that the first release wrote still load, although modules have moved since.

Loading one may import `MPI`, which makes a rank of the process. So each check runs in a process
of its own, and loads its pickles before it imports anything of ours.
"""

import pickle
import subprocess
import sys
from pathlib import Path

import pytest


def load(kind):
    """Return the name and the object of each stored pickle of one kind."""
    lines = Path(__file__).with_name("stored_pickles.txt").read_text().splitlines()
    rows = [line.split() for line in lines if line.startswith(kind)]
    return [(name, pickle.loads(bytes.fromhex(data))) for _, name, _, data in rows]


def derived_datatypes(MPI):
    """Return a datatype from each constructor, by name."""
    pair = MPI.INT.Create_contiguous(2)
    block, none = MPI.DISTRIBUTE_BLOCK, MPI.DISTRIBUTE_DFLT_DARG
    return {
        "dup": MPI.INT.Dup(),
        "contiguous": pair,
        "vector": MPI.DOUBLE.Create_vector(3, 2, 4),
        "hvector": MPI.DOUBLE.Create_hvector(3, 2, 40),
        "indexed": MPI.INT.Create_indexed([2, 1], [3, 0]),
        "hindexed": MPI.INT.Create_hindexed([2, 1], [12, 0]),
        "indexed_block": MPI.SHORT.Create_indexed_block(2, [5, 1]),
        "hindexed_block": MPI.SHORT.Create_hindexed_block(2, [10, 2]),
        "struct": MPI.Datatype.Create_struct([1, 2], [0, 8], [MPI.CHAR, MPI.DOUBLE]),
        "subarray": MPI.INT.Create_subarray([4, 5], [2, 3], [1, 1], MPI.ORDER_FORTRAN),
        "darray": MPI.INT.Create_darray(4, 1, [4, 4], [block, block], [none, none], [2, 2]),
        "resized": MPI.INT.Create_resized(0, 12),
        "f90_integer": MPI.Datatype.Create_f90_integer(9),
        "f90_real": MPI.Datatype.Create_f90_real(6, 30),
        "f90_complex": MPI.Datatype.Create_f90_complex(6, 30),
        "nested": pair.Create_vector(2, 1, 3).Create_resized(0, 48),
    }


def packed(MPI, datatype):
    """Return the bytes that two items of a datatype pick out of 256 different ones."""
    into = bytearray(2 * datatype.size)
    MPI.COMM_SELF.Sendrecv([bytes(range(256)), 2, datatype], 0, recvbuf=[into, MPI.BYTE])
    return into


def check_datatype(stored, package, MPI):
    expected = derived_datatypes(MPI)
    assert {name for name, _ in stored} == expected.keys()
    for name, datatype in stored:
        twin = expected[name]
        assert type(datatype) is MPI.Datatype, name
        assert datatype.Get_envelope() == twin.Get_envelope(), name
        assert datatype.Get_contents()[:2] == twin.Get_contents()[:2], name
        assert datatype.Get_extent() == twin.Get_extent(), name
        assert packed(MPI, datatype) == packed(MPI, twin.Commit()), name


def check_name(stored, package, MPI):
    for name, value in stored:
        assert value is getattr(MPI, name), name


def check_copy(stored, package, MPI):
    for name, value in stored:
        constant = getattr(MPI, name)
        assert type(value) is type(constant), name
        assert value == constant, name
        assert value is not constant, name


def check_fault(stored, package, MPI):
    for name, error in stored:
        kind = getattr(package, name)
        assert type(error) is kind
        assert (str(error), error.ranks) == ("the report", (0, 2))
        assert error.error_class == kind("").error_class


def check_object(stored, package, MPI):
    def summary(name, value):
        if name == "status":
            return value.source, value.tag, value.error, value.Get_count(MPI.INT), value.cancelled
        if name == "info":
            return value.items()
        if name == "op":
            return value(2, 3), value.is_commutative
        assert isinstance(value, MPI.Exception)
        return value.error_class, str(value)

    expected = {
        "status": (3, 7, MPI.ERR_TRUNCATE, 5, True),
        "info": [("wdir", "/data"), ("host", "node7")],
        "op": (slice(2, 3), True),  # its function is `slice`, which takes the three arguments
        "exception": (MPI.ERR_RANK, f"{MPI.Get_error_string(MPI.ERR_RANK)}: no such rank"),
        "revoked": (MPI.ERR_REVOKED, "it was revoked"),
        "setting": (MPI.ERR_ARG, "a wrong setting"),
    }
    assert {name for name, _ in stored} == expected.keys()
    for name, value in stored:
        assert summary(name, value) == expected[name], name


CHECKS = {
    "datatype": check_datatype,
    "name": check_name,
    "copy": check_copy,
    "fault": check_fault,
    "object": check_object,
}


@pytest.mark.parametrize("kind", CHECKS)
def test_stored_pickles_load_and_are_right(kind):
    done = subprocess.run(
        [sys.executable, __file__, kind], capture_output=True, text=True, timeout=60, check=False
    )
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) > 0


def main(kind):
    stored = load(kind)
    import nuvec_mpi
    from nuvec_mpi import MPI

    CHECKS[kind](stored, nuvec_mpi, MPI)
    print(len(stored))


if __name__ == "__main__":
    main(sys.argv[1])
