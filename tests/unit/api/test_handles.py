"""Handles and the small objects behind them: groups, infos, statuses, attributes, errors."""

import copy

import pytest

from nuvec_mpi._api import errhandler, errorcodes
from nuvec_mpi._api.datatype import predefined as T
from nuvec_mpi._api.datatype.datatype import Datatype
from nuvec_mpi._api.group import GROUP_EMPTY, GROUP_NULL, Group
from nuvec_mpi._api.info import INFO_NULL, Info
from nuvec_mpi._api.status import Status
from nuvec_mpi._base import constants as c
from nuvec_mpi._base.errorcodes import last_used
from nuvec_mpi._base.errors import MPIError


def error_class(call, *args):
    with pytest.raises(MPIError) as caught:
        call(*args)
    return caught.value.error_class


def test_handles_share_state_and_constants_survive_free():
    class Mine(Datatype):
        pass

    alias = Mine(T.INT)
    assert alias == T.INT != T.FLOAT
    assert type(alias.Create_contiguous(2)) is Mine
    assert copy.deepcopy(T.INT) is T.INT
    alias.free()
    T.INT.free()
    assert alias == T.DATATYPE_NULL != INFO_NULL
    assert T.INT.size == 4
    with pytest.raises(TypeError):
        Datatype(INFO_NULL)


def test_an_integer_names_an_object_while_it_lives():
    info = Info.Create()
    number = info.py2f()
    assert Info.f2py(number) == info
    assert error_class(Group.f2py, number) == c.ERR_GROUP
    info.Free()
    assert error_class(Info.f2py, number) == c.ERR_INFO


def test_group_algebra():
    five = Group._make(tuple("abcde"), "d")
    odd, back = five.Range_incl([(1, 4, 2)]), five.Range_incl([(4, 0, -1)])
    assert (odd._members(), odd.rank, five.Excl([3]).rank) == (("b", "d"), 1, c.UNDEFINED)
    assert Group.Union(odd, back)._members() == tuple("bdeca")
    assert Group.Union(GROUP_EMPTY, odd).rank == 1
    assert Group.Intersection(back, odd)._members() == ("d", "b")
    assert Group.Difference(odd, five) == GROUP_EMPTY
    assert [five.Compare(g) for g in (five.Dup(), back, odd)] == [c.IDENT, c.SIMILAR, c.UNEQUAL]
    assert five.Translate_ranks([3, 0, c.PROC_NULL], odd) == [1, c.UNDEFINED, c.PROC_NULL]
    assert error_class(five.Incl, [1, 1]) == error_class(five.Excl, [5]) == c.ERR_RANK
    assert error_class(GROUP_NULL.Get_size) == c.ERR_GROUP


def test_info_is_a_dictionary_of_strings():
    info = Info.Create({"a": "1"})
    info.update([("b", "2")], c="3")
    assert copy.copy(info).items() == [("a", "1"), ("b", "2"), ("c", "3")]
    assert (info.pop("a"), info.pop("a", "gone"), info.Get_nthkey(0)) == ("1", "gone", "b")
    assert error_class(info.Delete, "a") == c.ERR_INFO_NOKEY
    assert error_class(info.Set, "", "x") == c.ERR_INFO_KEY
    assert (len(INFO_NULL), INFO_NULL.get("a")) == (0, None)
    assert Info.Create_env(["prog", "-x", "1"])["argv"] == "-x 1"


def test_status_counts_beyond_two_gib():
    status = Status()
    status._fill(3, 4, 5 << 32, cancelled=True)
    for same in (Status(status), copy.copy(status), Status.f2py(status.py2f())):
        assert same == status
        assert (same.source, same.tag, same.cancelled) == (3, 4, True)
        assert same.Get_count(T.DOUBLE) == 5 << 29
    assert status.Get_count(T.BYTE.Create_contiguous(3)) == c.UNDEFINED
    status.tomemory()[c.F_TAG] = 9
    assert status.tag == 9


def test_attributes_are_copied_and_deleted_through_their_callbacks():
    deleted = []
    key = Datatype.Create_keyval(lambda _, k, v: v + 1, lambda _, k, v: deleted.append(v))
    private = Datatype.Create_keyval()
    first = T.INT.Dup()
    first.Set_attr(key, 0)
    first.Set_attr(key, 10)
    first.Set_attr(private, "x")
    second = first.Dup()
    assert (second.Get_attr(key), second.Get_attr(private)) == (11, None)
    second.decode()[0].Free()  # another handle on `first`, which lives on
    assert Datatype.Free_keyval(key) == c.KEYVAL_INVALID
    second.Free()
    first.Free()
    assert deleted == [0, 11, 10]
    assert error_class(T.INT.Set_attr, key, 1) == c.ERR_KEYVAL


def test_error_handlers():
    seen = []
    mine = errhandler.create("Win", lambda handle, code: seen.append((handle, code)))
    for handler in (mine, errhandler.ERRORS_RETURN, errhandler.ERRORS_ARE_FATAL):
        errhandler.invoke(handler, GROUP_EMPTY, 7, abort=seen.append)
    assert seen == [(GROUP_EMPTY, 7), 7]
    assert error_class(errhandler.accept, "Comm", mine) == c.ERR_ARG


def test_every_error_class_has_a_meaning_of_its_own():
    classes = {value for name, value in vars(c).items() if name.startswith("ERR_")}
    assert {errorcodes.Get_error_class(code) for code in classes} == classes
    assert len({errorcodes.Get_error_string(code) for code in classes}) == len(classes)


def test_added_error_codes():
    added = errorcodes.Add_error_class()
    code = errorcodes.Add_error_code(added)
    errorcodes.Add_error_string(code, "out of coffee")
    assert (MPIError(code).error_class, str(MPIError(code))) == (last_used(), "out of coffee")
    assert error_class(errorcodes.Remove_error_class, added) == c.ERR_ARG
    errorcodes.Remove_error_string(code)
    errorcodes.Remove_error_code(code)
    errorcodes.Remove_error_class(added)
    assert last_used() == c.ERR_LASTCODE
