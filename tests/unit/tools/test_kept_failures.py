"""Whose exception the report of a cell or a call shows."""

from nuvec_mpi import RankFailedError
from nuvec_mpi._tools.kept.failures import cause_of, describe


def failure(error):
    try:
        raise error
    except Exception as caught:
        return describe(caught)


def bystander(rank, what):
    return failure(RankFailedError(f"barrier() can't finish, because rank {rank} {what}", [rank]))


def test_a_bystander_that_names_the_cause_is_shown_before_one_that_names_it():
    assert cause_of({2: bystander(0, "has finished this cell"), 1: bystander(2, "failed")}) == 2


def test_of_failures_that_are_alike_the_lowest_rank_is_shown():
    assert cause_of(dict.fromkeys([2, 1], bystander(0, "has finished this cell"))) == 1
    assert cause_of({2: failure(ValueError(2)), 1: failure(ValueError(1))}) == 1


def test_a_ranks_own_error_is_shown_before_a_bystanders():
    assert cause_of({0: bystander(2, "failed"), 2: failure(ValueError())}) == 2
