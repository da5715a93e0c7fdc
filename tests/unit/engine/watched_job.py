"""A delegated job of simulated ranks, with real records and real watchers in one process.

Run it to print, as JSON, what finding each fault costs among 10,000 ranks. Its time is that of
the whole inquiry, except that hosts are taken to read their own ranks' records side by side.
"""

import json
import mmap
import os
import socket
import time
from collections import Counter
from unittest import mock

import memory_job

from nuvec_mpi._base.settings import Settings
from nuvec_mpi._compat.delegation import record, side_channel
from nuvec_mpi._compat.delegation.functions import FUNCTIONS, KINDS
from nuvec_mpi._compat.delegation.watcher import leader, questions
from nuvec_mpi._compat.delegation.watcher.host import Host
from nuvec_mpi._compat.delegation.watcher.local_rank import LocalRank
from nuvec_mpi._engine.signature import encode

WORLD, ALLREDUCE = 1, encode(KINDS.index("Allreduce"), 1)
#: No process has an id from this on.
NOBODY = 2**23
FUNCTION_NAMES = [each.name for each in FUNCTIONS]


class Rank:
    """What a rank writes in its record. It is the socket to its native thread, too."""

    def __init__(self, number, size):
        self.number, self.pid = number, NOBODY + number
        self.shared = record.Shared.from_buffer(mmap.mmap(-1, record.SIZE, mmap.MAP_PRIVATE))
        self.calls = calls = self.shared.record
        calls.tids[0], calls.ids[0] = self.pid, WORLD
        self.thread, self.context = calls.threads[0], calls.contexts[0]
        self.context.size, self.context.rank, self.context.name = size, number, b"COMM_WORLD"
        self.shared.threads.put((False, [(self.pid, "MainThread", [("app.py", 7, "main")], False)]))

    def send(self, request):
        self.calls.censuses += request == record.CENSUS

    def count(self, call):
        seq, entry = self.context.seq, hash((call, 8)) % 2**23 << 41
        self.calls.signatures[call % 7] = record.SignatureRecord(entry, WORLD, seq, call, 8)
        self.calls.log[seq] = entry | seq << 37
        self.context.sums[0] = hash((self.context.sums[0], entry))
        self.context.checkpoints[0][seq + 1] = self.context.sums
        self.calls.logged = self.context.seq = seq + 1

    def wait(self, name, *transfer, limit=0.0):
        self.thread.awaited[0] = record.TransferRecord(*transfer)
        self.thread.number, self.thread.count, self.thread.limit = 1, 1, limit
        self.thread.call = FUNCTION_NAMES.index(name) + 1


def late(rank, culprit, size):
    if rank.number != culprit:
        rank.count(ALLREDUCE)
        rank.wait("Allreduce", record.COLLECTING, WORLD, ALLREDUCE, 0, 8, limit=1e-9)


def mismatch(rank, culprit, size):
    for seq in range(5):
        rank.count(ALLREDUCE + encode(0, (rank.number, seq) == (culprit, 2)))


def cycle(rank, culprit, size):
    rank.wait("Recv", record.RECEIVING, WORLD, (rank.number + 1) % size, 0, 0)
    for at in range(6):  # it has exchanged messages with its neighbours in a grid
        peer = (rank.number + (1, -1, 20, -20, 400, -400)[at]) % size
        rank.calls.channels[at] = record.ChannelRecord(WORLD, 0, peer, 0, 5, 5)


class Watcher(memory_job.Node, questions.Watcher):
    def _ask(self, question):
        job, answer = self.job, type(question).answer
        spent = []

        def timed(question, watcher):
            started = time.perf_counter()
            for rank in watcher.ranks:  # their Python threads answer at once
                rank.shared.answered = rank.shared.asked
            try:
                return answer(question, watcher)
            finally:
                spent.append(time.perf_counter() - started)

        with mock.patch.object(type(question), "answer", timed):
            survey = self.surveys.ask(self.peers.world, question)
            job.run(until=lambda: survey.done)
        job.overlap += sum(spent) - max(spent)
        return [survey.answers[peer] for peer in self.peers.world]


class Job(memory_job.Job):
    def __init__(self, size, per_host, fault):
        groups = [range(size)[at : at + per_host] for at in range(0, size, per_host)]
        super().__init__(len(groups), node=Watcher, star=False)
        self.bytes, self.overlap = Counter(), 0.0
        hosts = [side_channel.Host("", f"node{n}", tuple(each)) for n, each in enumerate(groups)]
        plan = side_channel.Plan("job", b"", tuple(hosts), False, "", True)
        for index, watcher in enumerate(self.nodes):
            with socket.socket(socket.AF_UNIX) as unused:
                watcher.host = Host(plan, index, unused)
            watcher.plan, watcher.settings, watcher._places = plan, Settings({}), {}
            watcher.ranks = [Rank(number, size) for number in groups[index]]
            for rank in watcher.ranks:
                fault(rank, size * 3 // 4, size)
                watcher.host.ranks[rank.number] = _watched(rank)

    def send(self, source, target, body):
        self.bytes.update({source: len(body), target: len(body)})
        super().send(source, target, body)

    def diagnose(self):
        """Return the busiest watcher's bytes, the seconds, the most connections, and the error."""
        first, started = self.nodes[0], time.perf_counter()
        # The hosts take turns here, so a real clock would cut short the wait for all of them.
        with mock.patch.object(leader, "_ANSWER_TIME", 60):
            error = leader.Leader(first, print).inquire(first.ask_hosts(Host.pulse))
        seconds = time.perf_counter() - started - self.overlap
        links = Counter(end for link in self.links for end in link)
        return max(self.bytes.values()), seconds, max(links.values()), error


def _watched(rank):
    """Return the watcher's view of a rank that has been as it is for two seconds."""
    memory = os.open(os.devnull, os.O_RDONLY)
    with mock.patch.object(record, "map_shared", lambda _: rank.shared):
        watched = LocalRank(rank.number, rank.pid, rank, [memory, -1], False)
    watched.look()
    watched.look()
    watched._steady.elapsed = 2.0
    return watched


if __name__ == "__main__":
    found = {fault.__name__: Job(10_000, 64, fault).diagnose() for fault in (late, mismatch, cycle)}
    assert all(each[3] for each in found.values())
    print(json.dumps({name: (*each[:3], str(each[3])) for name, each in found.items()}))
