"""The C core reads the usual buffer arguments itself. It must read them as Python does.

The same seeded calls, right and wrong, are made on three ranks of each core. A right call comes
first, so that the C core has a schedule whose rule it can try on the next one's arguments.
"""

import array
import random
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
from core_network import Network, Owner

from nuvec_mpi import MPI
from nuvec_mpi._base.errors import MPIError
from nuvec_mpi._collectives import builder, plans
from nuvec_mpi._core.codes import NONBLOCKING
from nuvec_mpi._data.reduce import NAMES

SIZE, CASES = 3, 42
ONE, WHOLE, EQUAL, VECTOR = "BufSpec", "BufSpec for all ranks", "BufSpecB", "BufSpecV"
TYPED = "BufSpecW"
#: The forms of each planner's `sendbuf` and `recvbuf`.
FORMS = {
    "bcast": (ONE, ONE),
    "gather": (ONE, EQUAL),
    "gatherv": (ONE, VECTOR),
    "scatter": (EQUAL, ONE),
    "scatterv": (VECTOR, ONE),
    "allgather": (ONE, EQUAL),
    "allgatherv": (ONE, VECTOR),
    "alltoall": (EQUAL, EQUAL),
    "alltoallv": (VECTOR, VECTOR),
    "alltoallw": (TYPED, TYPED),
    "reduce": (ONE, ONE),
    "allreduce": (ONE, ONE),
    "scan": (ONE, ONE),
    "reduce_scatter_block": (EQUAL, ONE),
    "reduce_scatter": (WHOLE, ONE),
}
REDUCTIONS = ("reduce", "scan", "reduce_scatter", "reduce_scatter_block")
TYPES = {"i": MPI.INT, "d": MPI.DOUBLE, "B": MPI.UNSIGNED_CHAR, "h": MPI.SHORT, "q": MPI.LONG_LONG}


class Planning(Owner):
    """What planners need of a context."""

    engine = SimpleNamespace(clash=lambda sent, room: sent != room and sent and room)
    members = (SimpleNamespace(card=SimpleNamespace(host="", rings=True)),) * SIZE
    remote = local = range(SIZE)
    size, split, direct = SIZE, 0, True

    def __init__(self, rank):
        super().__init__(None)
        self.index = self.rank = rank
        self.schedules = {}

    def refuse(self, code, detail):
        return MPIError(code, detail)


@pytest.fixture(scope="module")
def odd_types():
    made = [
        MPI.INT.Create_contiguous(2).Commit(),
        MPI.BYTE.Create_vector(2, 1, 2).Commit(),
        MPI.SHORT.Create_resized(0, 4).Commit(),
        MPI.BYTE.Create_hindexed([1, 1], [2, -1]).Commit(),
        MPI.BYTE.Create_resized(0, -1).Commit(),
        MPI.INT.Create_contiguous(0).Commit(),
        MPI.INT.Create_contiguous(1),
    ]
    yield [*made, MPI.BYTE, MPI.FLOAT, MPI.DATATYPE_NULL, MPI.SUM, "i", "nonsense", 1.5]
    for datatype in made:
        datatype.Free()


class Arguments:
    """Makes specs. Each piece is an odd one, and perhaps wrong, with a given chance."""

    def __init__(self, seed, chance, odd_types, derived=False):
        self.rng, self.chance, self.odd_types = random.Random(seed), chance, odd_types
        self.code, self.count = self.rng.choice(list(TYPES)), self.rng.choice([0, 1, 2, 2, 4, 4])
        self.memories = []
        self.kind = TYPES[self.code]
        if derived and self.rng.random() < 0.7:  # an item has a gap, or lies beyond its extent
            size, shift = self.kind.size, self.rng.choice([0] * 7 + [1])
            item = MPI.BYTE.Create_hindexed([1, size // 4], [shift + size - 1, shift])
            self.kind = item.Create_resized(0, size).Commit()

    def pick(self, usual, odd):
        return self.rng.choice(odd if self.rng.random() < self.chance else usual)

    def buffer(self, items):
        items = self.pick([items], [items + 1, max(items - 1, 0), 2 * items, 0])
        code = self.pick([self.code], ["f", "B", "?", ">i4", "S2", "m8[s]"])
        values = [self.rng.randrange(100) for _ in range(2 * items)]
        self.memories.append(memory := np.array(values).astype(code))
        plain, frozen = memory[:items], memory[:items]
        frozen.flags.writeable = False
        self.memories.append(other := array.array(self.code, values[:items]))
        square = plain.reshape(2, -1) if items and not items % 2 else plain
        odd = [frozen, memory[::2], plain[::-1], square.T, plain.tobytes(), plain.view("B")]
        odd += [None, MPI.IN_PLACE, values, np.int32(1), self.memories[0]]
        return self.pick([plain, plain, square, other, memoryview(other)], odd)

    def number(self, value):
        odd = [value + 1, value - 1, -1, 0, 2**31, 2**62, 2**64, float(value), True, None, "1"]
        return self.pick([value, value, value, np.int64(value)], [*odd, np.array(value)])

    def numbers(self, values):
        usual = [values, values, np.array(values), np.array(values, "i")]
        wrong = [*values[:-1], self.rng.choice([-1, 99, 2**62, 2**64, 1.0, None])]
        odd = [wrong, wrong, tuple(values), values[1:], [*values, 0], values[::-1], values[1], None]
        odd += [np.array(values, code) for code in ("d", ">i4", "u1")]
        odd += [np.repeat(values, 2)[::2], np.array([values]), array.array("i", values)]
        return self.pick(usual, odd)

    def spec(self, form):
        count, gap = self.count * (SIZE if form == WHOLE else 1), self.rng.choice([0, 0, 1])
        if form == TYPED:
            step = (count + gap) * self.kind.extent
            counts = self.numbers([count] * SIZE)
            where = self.numbers([step * at for at in self.rng.sample(range(SIZE), SIZE)])
            obj = self.buffer((count + gap) * SIZE)
            kinds = [self.pick([self.kind], self.odd_types) for _ in range(SIZE)]
            kinds = self.pick([kinds, tuple(kinds)], [kinds[1:], self.kind, None])
            usual = [[obj, counts, where, kinds], (obj, [counts, where], kinds)]
            return self.pick(usual, [obj, [obj, counts, kinds], [obj, None, where, kinds]])
        if form == VECTOR:
            counts = self.numbers([count] * SIZE)
            where = self.numbers([(count + gap) * at for at in self.rng.sample(range(SIZE), SIZE)])
            obj = self.buffer((count + gap) * SIZE)
        else:
            counts, where = self.number(count), self.number(gap)
            obj = self.buffer(count * (SIZE if form == EQUAL else 1) + gap)
        derived = not self.kind.is_predefined
        kind = self.pick([self.kind] * 4 + [self.code] * (not derived), self.odd_types)
        usual = [[obj, counts, where, kind], [obj, (counts, where), kind], [obj, (counts, where)]]
        short = [obj, obj, [obj, kind], [obj, counts], [obj, counts, kind], [obj, None, kind]]
        odd = [*short, [], [obj], [obj, [counts, where], kind], [obj, counts, where, kind, 0]]
        usual = usual if gap else usual + short
        typed = [spec for spec in usual if spec is not obj and spec[-1] is kind]
        spec = self.pick(typed if derived else usual, odd)
        return tuple(spec) if type(spec) is list and self.rng.random() < 0.3 else spec

    def for_collective(self, name):
        sendbuf, recvbuf = map(self.spec, FORMS[name])
        op = self.pick([MPI.SUM, MPI.MAX], [MPI.BAND, MPI.REPLACE, MPI.OP_NULL, MPI.INT, None])
        if name == "reduce_scatter":
            return sendbuf, recvbuf, op, self.numbers([self.count] * SIZE)
        root = self.pick([0], [np.int64(0), 0.0, False, SIZE, None, [0]])
        return recvbuf if name == "bcast" else sendbuf, recvbuf, op, root

    def contents(self):
        return [memory.tobytes() for memory in self.memories]


def attempt(method, *args):
    """Return a call's request or None, and what it raised or warned of."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return method(*args, NONBLOCKING)._state, None
        except Exception as error:
            return None, (type(error), str(error))


class Job:
    """The ranks of one core."""

    def __init__(self, core, network):
        core.register("request", MPI.Request)
        core.register("operations", [getattr(MPI, name)._state for name in NAMES])
        self.core, self.network = core, network
        self.context_id = self.planned = 0
        self.planners = {name: self._counted(getattr(plans, name)) for name in FORMS}
        for node in network.nodes:
            node.owner = Planning(node.rank)
            node.context = node.open(4)

    def _counted(self, planner):
        def counted(*args):
            self.planned += 1
            return planner(*args)

        return counted

    def finish(self, requests):
        """Return whether all are done. What is left of them is kept from the next call."""
        self.network.settle()
        done = all(request and request.done for request in requests)
        for request in filter(None, requests):
            if done and request.staging is not None:
                request.staging.store(request.matched[2] if request.matched else None)
            request.fail(RuntimeError("given up"))
        self.network.settle()
        self.context_id += 2
        for node in self.network.nodes:
            node.context.renew(4 + self.context_id)
        return done

    def collective(self, name, makers):
        requests, outcome = [], []
        for node, maker in zip(self.network.nodes, makers, strict=True):
            arguments = maker.for_collective(name)
            for memory in filter(len, maker.memories):  # so that ranks have different data
                np.asarray(memory).view("B")[:] ^= node.rank
            request, error = attempt(node.context.collective, self.planners[name], *arguments)
            requests.append(request)
            outcome.append(error or request.signature)
        done = self.finish(requests)
        return outcome, done and [maker.contents() for maker in makers]

    def message(self, maker):
        sender, receiver = (node.context for node in self.network.nodes[:2])
        send, send_error = attempt(sender.send, maker.spec(ONE), 1, 0, False)
        receive, receive_error = attempt(receiver.receive, maker.spec(ONE), 0, 0, None)
        outcome = [each and (each.nbytes, each.element) for each in (send, receive)]
        done = self.finish([send, receive])
        return [*outcome, send_error, receive_error], done and (receive.scrambled, maker.contents())


@pytest.fixture
def jobs(load, closing):
    cores = map(load, ["c", "python"])
    return [Job(core, closing(Network([core], SIZE, 0, "socket"))) for core in cores]


@pytest.mark.parametrize("name", FORMS)
def test_a_kept_schedule_binds_arguments_as_its_planner_does(jobs, odd_types, monkeypatch, name):
    def call(job, seed, chance):
        derived = seed != name and not name.endswith(REDUCTIONS)
        monkeypatch.setattr(builder, "core", job.core)
        return job.collective(
            name, [Arguments(seed, chance, odd_types, derived) for _ in range(SIZE)]
        )

    assert call(jobs[0], name, 0)[1]
    completed = 0
    for case in range(CASES):
        in_c, in_python = (call(job, f"{name} {case}", case % 3 * 0.08) for job in jobs)
        assert in_c == in_python, case
        completed += bool(in_c[1])
    assert CASES / 3 < completed < CASES
    assert jobs[1].planned - jobs[0].planned > CASES / 4, "too few calls were bound by a rule"


def test_a_message_has_the_same_buffer_in_both_cores(jobs, odd_types):
    completed = 0
    for case in range(5 * CASES):
        in_c, in_python = (
            job.message(Arguments(case, case % 3 * 0.1, odd_types, case % 2)) for job in jobs
        )
        assert in_c == in_python, case
        completed += bool(in_c[1])
    assert 2 * CASES < completed < 5 * CASES
