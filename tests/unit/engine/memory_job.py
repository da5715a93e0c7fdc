"""Many engines in one process, whose frames go through a queue."""

from collections import Counter, deque
from heapq import heappop, heappush
from itertools import count
from threading import RLock

from nuvec_mpi._core.codes import ON_CONTROL
from nuvec_mpi._engine import control
from nuvec_mpi._engine.diagnosis.leader import Leader
from nuvec_mpi._engine.diagnosis.surveys import Surveys
from nuvec_mpi._engine.exit_states import Ending, PeerExit
from nuvec_mpi._engine.peer_exits import PeerExits
from nuvec_mpi._engine.peers import Card, Peers

FINISHED = PeerExit("has finished", Ending.FINISHED)


class Node:
    """A rank whose frames and timers are its job's. It stands for its `progress` and `core` too."""

    def __init__(self, job, cards, number):
        self.job, self.number, self.lock = job, number, RLock()
        self.progress = self.core = self
        self.handlers, self.links, self.after = {}, {}, job.after
        self.peers = Peers(cards, number, count(1).__next__)
        self.me, ended = self.peers.me, {}
        self.control = control.Control(self, self.peers, ended)
        self.exits = PeerExits(self, self.peers, self.control, ended, None)
        self.surveys, self.leader = Surveys(self), Leader(self)
        self.leader.handlers["note"] = lambda _, peers: job.led.append((number, peers))

    def send_control(self, peer, body, counted):
        self.job.send(self.number, self.peers.by_number[peer].card.rank, body)

    def after_events(self, action):
        action()

    def ignore(self, *arguments):
        pass

    resume = wake = drop_output = detach = ignore


class Job:
    """Frames take no time. A `silent` rank leaves them unread, and a `gone` one refuses links."""

    def __init__(self, size, silent=(), gone=(), direct=True, node=Node, star=True):
        self.now, self.timers, self.numbers, self.frames = 0.0, [], count(), deque()
        self.silent, self.gone, self.unread = set(silent), set(gone), []
        self.handled, self.sizes, self.links, self.led = Counter(), [], set(), []
        cards = [Card("job", rank, f"host {rank}", "", 0, direct, ()) for rank in range(size)]
        self.nodes = [node(self, cards, rank) for rank in range(size)]
        for rank in set(range(1, size)) - self.gone if star else ():
            self.link(0, rank)

    def link(self, one, other):
        self.links.add(frozenset((one, other)))
        self.nodes[one].peers.world[other].link = self.nodes[other].peers.world[one].link = True

    def after(self, seconds, action):
        heappush(self.timers, (self.now + seconds, next(self.numbers), action))

    def send(self, source, target, body):
        if source not in self.silent:
            self.frames.append((source, target, body))

    def deliver(self):
        source, target, body = frame = self.frames.popleft()
        if target in self.gone:
            peer = self.nodes[source].peers.world[target]
            peer.link = None
            self.nodes[source].exits.lose(peer, FINISHED)
        elif target in self.silent:
            self.unread.append(frame)
        else:
            self.link(source, target)
            self.handled.update((source, target))
            self.sizes.append(len(body))
            node = self.nodes[target]
            node.handlers[ON_CONTROL](node.peers.world[source].number, body)

    def run(self, until=lambda: False):
        while not until() and (self.frames or self.timers):
            if self.frames:
                self.deliver()
            else:
                self.now, _, action = heappop(self.timers)
                self.now += 1e-9
                action()
