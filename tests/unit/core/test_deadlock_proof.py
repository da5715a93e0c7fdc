"""The deadlock proof, on random programs over links with random delivery.

Ranks answer the prover at different moments while everything else goes on, as real ones do.
"""

import random
from contextlib import closing
from itertools import pairwise
from operator import attrgetter
from types import SimpleNamespace

import pytest
from core_network import Network

from nuvec_mpi._base.constants import ANY_SOURCE
from nuvec_mpi._core.frames import EAGER_LIMIT
from nuvec_mpi._engine.diagnosis.waitgraph import SAMPLE, Stuck, knots, prove, search, ways_out
from nuvec_mpi._engine.operations import AllOf, AnyOf, Operation
from nuvec_mpi._engine.peers import Card, Peer
from nuvec_mpi._engine.transfers import Receive, Send

BATCHES = [
    pytest.param(range(low, high), id=f"from {low}", marks=[pytest.mark.slow] if low else [])
    for low, high in pairwise([0, 24, 100, 200, 300, 400])
]


def sound_program(rng, size):
    """Return each rank's steps. They can finish: all ranks keep to one order of the messages."""
    steps = [[] for _ in range(size)]
    for tag in range(rng.randint(6, 20)):
        source, target = rng.sample(range(size), 2)
        steps[source].append(("send", target, tag, rng.choice(["small", "large", "synchronous"])))
        steps[target].append(("receive", rng.choice([source, source, ANY_SOURCE]), tag, None))
        for rank in (source, target):
            steps[rank] += rng.choice([[("all",)], [("all",)], [("any",)], []])
    return [[*each, ("all",)] for each in steps]


def broken_program(rng, size):
    """Return a program with some steps dropped or swapped. It may or may not finish."""
    program = sound_program(rng, size)
    for _ in range(rng.randint(1, 3)):
        steps = rng.choice(program)
        a, b = rng.randrange(len(steps)), rng.randrange(len(steps))
        if rng.random() < 0.3:
            steps[a] = ("any",)
        else:
            steps[a], steps[b] = steps[b], steps[a]
    return program


class Rank:
    def __init__(self, node, steps):
        self.node, self.steps = node, steps
        self.position, self.pending, self.awaited = 0, [], None
        self.peers = [
            Peer(Card("job", rank, "", "", 0, True, ()), number)
            for rank, number in enumerate(node.peers)
        ]
        known = SimpleNamespace(by_number={peer.number: peer for peer in self.peers})
        self.context = SimpleNamespace(peers=self.peers, table=SimpleNamespace(peers=known))

    @property
    def blocked(self):
        return self.awaited is not None and not self.awaited.done

    @property
    def can_step(self):
        return not self.blocked and self.position < len(self.steps)

    def step(self):
        node, (what, *details) = self.node, self.steps[self.position]
        self.position, self.awaited = self.position + 1, None
        self.pending = [operation for operation in self.pending if not operation.done]
        if what == "send":
            rank, tag, how = details
            data = bytes(EAGER_LIMIT + 1 if how == "large" else 10)
            send = node.send(data, rank, tag, synchronous=how == "synchronous")
            self.pending.append(Send(send, self.context))
        elif what == "receive":
            self.pending.append(Receive(node.receive(*details[:2]), self.context))
        elif self.pending:
            self.awaited = (AllOf if what == "all" else AnyOf)(self.pending[:])

    def answer(self):
        """Say how this rank is stuck. One that has finished waits for nothing, for ever."""
        if self.can_step:
            return None
        ways = tuple(ways_out([self.awaited], lambda peer: True)) if self.blocked else ()
        others = [peer for peer in self.peers if peer.number]
        counts = tuple((peer.id, *self.node.state(peer.card.rank)[:2]) for peer in others)
        return Stuck((self.position,), ways, counts)


class Simulation:
    def __init__(self, core, make_program, seed):
        size = 2 + seed % 4
        self.network = Network([core], size, seed, "relay")
        self.rng = random.Random(seed)
        self.ranks = list(map(Rank, self.network.nodes, make_program(self.rng, size)))
        #: Each rank that was accused, and how far its program had got.
        self.accused = set()
        self.heard = {}
        self.proofs = 0

    def close(self):
        self.network.close()

    def step(self):
        ready = [rank for rank in self.ranks if rank.can_step]
        if (not ready or self.rng.random() < 0.9) and self.network.advance():
            return True
        if ready:
            self.rng.choice(ready).step()
        return bool(ready)

    def question(self, rounds, part, pauses):
        """Answer each round with a part of the ranks' states, and return its result."""
        try:
            asked = next(rounds)
            while True:
                answers = {}
                for peer in self.rng.sample(sorted(asked), len(asked)):
                    for _ in range(self.rng.choice(pauses)):
                        self.step()
                    if stuck := self.ranks[peer[1]].answer():
                        answers[peer] = self.heard[peer] = stuck
                asked = rounds.send({peer: part(stuck) for peer, stuck in answers.items()})
        except StopIteration as end:
            return end.value

    def prove(self, *starts):
        self.proofs += 1
        everybody = [peer.id for peer in self.ranks[0].peers]
        suspects = self.question(
            search([("job", n) for n in starts], everybody), attrgetter("ways"), [0, 0, 0, 1, 4]
        )
        proven = self.question(prove(suspects), lambda stuck: stuck, [0, 0, 0, 1, 4, 40])
        waiting = [peer for peer in proven if self.heard[peer].ways]
        self.accused |= {(peer[1], self.heard[peer].waits[0]) for peer in waiting}
        return proven

    def blocked(self):
        return [number for number, rank in enumerate(self.ranks) if rank.blocked]

    def run(self):
        while self.step():
            if self.blocked() and self.rng.random() < 0.8:
                self.prove(*self.rng.choices(self.blocked(), k=2))
        return self


@pytest.mark.parametrize("seeds", BATCHES)
def test_a_program_that_can_finish_is_never_accused(core, seeds):
    proofs = 0
    for seed in seeds:
        with closing(Simulation(core, sound_program, seed)) as simulation:
            simulation.run()
            assert not simulation.accused, seed
            assert not simulation.blocked(), seed
        proofs += simulation.proofs
    assert proofs > 10 * len(seeds)


@pytest.mark.parametrize("seeds", BATCHES)
def test_exactly_the_ranks_that_never_go_on_are_accused(core, seeds):
    deadlocks = 0
    for seed in seeds:
        with closing(Simulation(core, broken_program, seed)) as simulation:
            simulation.run()
            for number, position in simulation.accused:
                rank = simulation.ranks[number]
                assert (rank.position, rank.can_step) == (position, False), seed
            for number in simulation.blocked():
                assert ("job", number) in simulation.prove(number), seed
            deadlocks += bool(simulation.blocked())
    assert 0.1 < deadlocks / len(seeds) < 0.9


def test_knots_are_the_ranks_that_wait_only_for_ranks_that_wait_for_them():
    rng = random.Random(0)
    for _ in range(300):
        ranks = range(rng.randint(2, 9))
        edges = {rank: set(rng.choices(ranks, k=rng.choice([0, 1, 1, 1, 2]))) for rank in ranks}
        reach = {rank: {rank} for rank in ranks}
        for _ in ranks:
            reach = {rank: reach[rank].union(*map(edges.get, reach[rank])) for rank in ranks}
        closed = {(*sorted(reach[r]),) for r in ranks if all(r in reach[o] for o in reach[r])}
        assert sorted((*sorted(knot),) for knot in knots(edges)) == sorted(closed), edges


def test_a_long_chain_of_waits_takes_few_rounds():
    size = 2000
    rounds, asked = search([0], range(size)), []
    with pytest.raises(StopIteration) as end:
        asked.append(next(rounds))
        while True:
            asked.append(rounds.send({rank: ((((rank + 1) % size,),),) for rank in asked[-1]}))
    assert end.value.value == set(range(size))
    assert list(map(len, asked)) == [1, 1, 1, 1, size - 4]


def test_a_long_waitall_is_described_by_a_sample_of_its_open_operations():
    asked = []

    class Noted(Operation):
        def __init__(self, tag):
            self.tag = tag

        def needs(self):
            asked.append(self.tag)
            return [()]

    receives = [Noted(tag) for tag in range(3 * SAMPLE)]
    receives[0].finish()
    assert list(ways_out([AllOf(receives)], bool)) == [((),)]
    assert asked == list(range(1, SAMPLE + 1))
