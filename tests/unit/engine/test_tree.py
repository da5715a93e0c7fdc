"""Surveys and referrals among many ranks in one process, with a clock that the test moves."""

import pickle
from itertools import count

import memory_job
import pytest

from nuvec_mpi._engine import control
from nuvec_mpi._engine.diagnosis import tree
from nuvec_mpi._engine.diagnosis.surveys import Question
from nuvec_mpi._engine.peers import Card, Peers


class Half(Question):
    def answer(self, rank):
        return 2 * rank.me.card.rank // len(rank.peers.world)


class Job(memory_job.Job):
    def ask(self, asker=0, **options):
        node = self.nodes[asker]
        return node.surveys.ask(node.peers.world, Half(), **options)

    def answered(self, survey):
        self.run(until=lambda: survey.done)
        size = len(self.nodes)
        assert all(half == 2 * peer.card.rank // size for peer, half in survey.answers.items())
        return {peer.card.rank for peer in survey.answers}


@pytest.fixture
def make_job(monkeypatch):
    def make(*arguments, **options):
        job = Job(*arguments, **options)
        monkeypatch.setattr(control, "monotonic", lambda: job.now)
        return job

    return make


@pytest.mark.parametrize("size", [8, 100, 300])
def test_a_survey_takes_few_short_messages_of_each_rank(make_job, size):
    job = make_job(size)
    assert job.answered(job.ask()) == set(range(size))
    assert job.now == 0
    assert len(job.sizes) < 2.2 * size
    assert max(job.handled.values()) <= min(2 * size, 5 * tree.FAN_OUT)
    assert max(job.sizes) < 200
    assert len(job.links) < 2 * size


@pytest.mark.parametrize(
    ("asker", "silent", "gone"),
    [
        (0, [16], []),
        (0, [16, 17, 32, 40], [48, 49]),
        (0, range(16, 48), []),
        (37, [0], []),
        (37, [0, 1, 16], [48]),
        (37, [], [0, 16]),
    ],
)
def test_a_survey_goes_round_heads_that_are_silent_or_gone(make_job, asker, silent, gone):
    job = make_job(70, silent, gone)
    assert job.answered(job.ask(asker)) == set(range(70)) - {*silent, *gone}
    assert job.now < (0.81 if silent else 0.21)
    assert {peer.card.rank for peer in job.nodes[asker].exits.known} == set(gone)


def test_a_survey_goes_round_a_head_that_stops_midway(make_job):
    job = make_job(70)
    survey = job.ask()
    job.run(until=lambda: job.nodes[0].peers.world[16] in survey.answers)
    job.silent.add(16)
    assert job.answered(survey) == set(range(70))


def test_an_answer_that_comes_late_is_still_passed_up(make_job):
    job = make_job(70, silent=[20])
    survey = job.ask()
    assert 20 not in job.answered(survey)
    job.silent.clear()
    job.frames += job.unread
    job.run()
    assert 20 in job.answered(survey)


def test_an_impatient_survey_waits_for_a_silent_rank_only_once(make_job):
    job = make_job(70, silent=[3, 16, 40])
    for _ in range(2):
        began = job.now
        assert job.answered(job.ask(patient=False)) == set(range(70)) - job.silent
    assert job.now == began


def test_ranks_that_keep_to_the_star_make_no_links(make_job):
    job = make_job(40, direct=False)
    assert job.answered(job.ask(21)) == set(range(40))
    job.nodes[21].leader.refer(("note",))
    job.run()
    assert [leader for leader, _ in job.led] == [0]
    assert len(job.links) == 39


@pytest.mark.parametrize(
    ("size", "silent", "gone", "leader"),
    [(300, [], [], 0), (70, [16], [32], 0), (70, [0], [], 1), (70, [], [0, 1], 2)],
)
def test_referrals_merge_on_their_way_to_one_leader(make_job, size, silent, gone, leader):
    job = make_job(size, silent, gone)
    waiting = set(range(size)) - {*silent, *gone}
    for rank in waiting:
        job.nodes[rank].leader.refer(("note",))
    job.run()
    assert {rank for rank, _ in job.led} == {leader}
    assert {peer.card.rank for _, peers in job.led for peer in peers} == waiting
    assert max(job.handled.values()) <= 8 * tree.FAN_OUT


@pytest.mark.parametrize("silent", [[], [0], [16]])
def test_one_of_many_claims_is_granted(make_job, silent):
    job = make_job(70, silent)
    turns = [node.leader.claim("report", 60) for node in job.nodes[20:]]
    job.run()
    assert all(turn.done for turn in turns)
    assert sum(turn.granted for turn in turns) == 1


def test_a_set_of_ranks_travels_as_runs():
    cards = [Card("job", rank, "", "", 0, True, ()) for rank in range(9)]
    peers = Peers(cards, 0, count(1).__next__)
    group = [*peers.world[1:4], peers.world[8], peers.meet(Card("other", 9, "", "", 0, True, ()))]
    runs = pickle.loads(pickle.dumps(tree.pack(reversed(group))))
    assert runs == [("job", 1, 4), ("job", 8, 9), ("other", 9, 10)]
    assert tree.unpack(peers, runs) == group
