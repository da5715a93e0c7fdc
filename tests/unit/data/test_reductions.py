"""Predefined and user-defined operations on buffers and on objects."""

import pickle

import numpy as np
import pytest

from nuvec_mpi._api import op
from nuvec_mpi._api.datatype import predefined as T
from nuvec_mpi._base.constants import ERR_OP
from nuvec_mpi._base.errors import MPIError
from nuvec_mpi._data import specs


@pytest.mark.parametrize(
    "name", ["MAX", "MIN", "SUM", "PROD", "LAND", "LOR", "LXOR", "BAND", "BOR", "BXOR"]
)
def test_buffers_reduce_as_objects_do(name):
    operation = getattr(op, name)
    left, right = [0, 0, 3, 5, 6], [0, 2, 0, 5, 3]
    for dtype in ["i1", "u2", ">i4", "i8"] + ([] if name[0] == "B" else ["f2", ">f4", "g"]):
        result = np.repeat(np.array(right, dtype), 2)[::2]
        operation.Reduce_local(np.array(left, dtype), result)
        assert result.tolist() == list(map(operation, left, right))


def matrix_product(inbuf, inoutbuf, datatype):
    """Multiply 2 x 2 matrices, each followed by a gap."""
    a, b = (np.frombuffer(buf).reshape(-1, 5)[:, :4].reshape(-1, 2, 2) for buf in (inbuf, inoutbuf))
    assert datatype.extent == 40
    b[...] = a @ b


@pytest.mark.parametrize("out", [0, 1, 2])
def test_a_user_function_sees_the_memory_layout_and_any_output_works(out):
    padded = T.DOUBLE.Create_contiguous(4).Create_resized(0, 40).Commit()
    operation = pickle.loads(pickle.dumps(op.Op.Create(matrix_product)))
    combine = operation._reduction().bind(specs.single([np.zeros(10), padded], False))
    operands = np.arange(24.0).reshape(3, 2, 2, 2)
    want = operands[0] @ operands[1]
    views = [operand.data.cast("B") for operand in operands]
    combine(views[0], views[1], views[out])
    assert (operands[out] == want).all()
    assert not operation.is_commutative


@pytest.mark.parametrize("typed", [True, False])
def test_minloc_and_maxloc_give_ties_to_the_lower_location(typed):
    pair = np.dtype([("value", "f8"), ("where", "i4")], align=True)
    left, right = [(1.0, 5), (2.0, 5), (2.0, 1), (3.0, 5)], [(2.0, 3)] * 4
    for operation, want in (
        (op.MINLOC, [(1.0, 5), (2.0, 3), (2.0, 1), (2.0, 3)]),
        (op.MAXLOC, [(2.0, 3), (2.0, 3), (2.0, 1), (3.0, 5)]),
    ):
        a, b = np.array(left, pair), np.array(right, pair)
        operation.Reduce_local(*([x, T.DOUBLE_INT] if typed else x for x in (a, b)))
        assert b.tolist() == list(map(operation, left, right)) == want


def test_bfloat16_rounds_to_nearest_even():
    def bits(*values):
        return (np.array(values, "f4").view("u4") >> 16).astype("u2")

    result = bits(1.5, 256, 256)
    op.SUM.Reduce_local([bits(2, 1, 3), T.BFLOAT16_T], [result, T.BFLOAT16_T])
    assert result.tolist() == bits(3.5, 256, 260).tolist()


def test_times_can_be_compared():
    latest = np.array(["2001-01-01", "2003-01-01"], "M8[D]")
    op.MAX.Reduce_local(np.array(["2002-01-01"] * 2, "M8[D]"), latest)
    assert latest.astype(str).tolist() == ["2002-01-01", "2003-01-01"]


def test_overflow_is_silent_whatever_numpy_was_told():
    total = np.array([6e4], "f2")
    with np.errstate(all="raise"):
        op.SUM.Reduce_local(total.copy(), total)
    assert np.isinf(total[0])


@pytest.mark.parametrize(
    ("operation", "dtype"),
    [
        (op.BAND, "f8"),
        (op.MAX, "c16"),
        (op.SUM, "?"),
        (op.SUM, "M8[s]"),
        (op.SUM, "i4,f8"),
        (op.SUM, "S3"),
        (op.MAX, "U3"),
        (op.MINLOC, "f8"),
        (op.OP_NULL, "f8"),
    ],
)
def test_undefined_operations_are_refused(operation, dtype):
    with pytest.raises(MPIError) as caught:
        operation.Reduce_local(np.zeros(2, dtype), np.zeros(2, dtype))
    assert caught.value.error_class == ERR_OP
