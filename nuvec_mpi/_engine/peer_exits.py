"""Ranks that have ended: how we learn of it, and whom we tell."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from time import monotonic

from .._base.errors import Fault, RankFailedError, RankTimeoutError
from .._base.wording import name_ranks
from .._bootstrap.supervisor import Supervisor
from .control import Control
from .exit_states import PeerExit
from .peers import Peer, PeerId, Peers
from .progress import Progress

#: Seconds that an error waits for the launcher or rank 0 to say why a rank has gone.
_WAIT_FOR_CAUSE = 0.4
#: A rank that ends within so many seconds of an error is taken to end because of it.
_AFTERMATH = 5.0


class PeerExits:
    """The ranks that will start nothing more. Methods need the lock."""

    def __init__(
        self,
        progress: Progress,
        peers: Peers,
        control: Control,
        known: dict[Peer, PeerExit],
        supervisor: Supervisor | None,
    ) -> None:
        self._progress = progress
        self._peers = peers
        self._control = control
        self._supervisor = supervisor
        self.known = known
        #: This rank's own, once it is leaving.
        self.own: PeerExit | None = None
        #: Whether a call of another rank has failed for want of this one, which fails by choice.
        self.needed = False
        #: Whether a rank in `Finalize` has seen all ranks of the job end.
        self.all_ended = False
        #: Goes up with every change, so that waiters know when to look again.
        self.changes = 0
        #: Each is called with a peer and how it ended, whenever we learn more.
        self.on_exit: list[Callable[[Peer, PeerExit], None]] = []
        #: Each is called with a peer whose link has been closed for good.
        self.on_lost: list[Callable[[Peer], None]] = []
        self._cause_due: dict[Peer, float] = {}
        self._blamed: tuple[int, ...] = ()
        self._blamed_at = 0.0
        self._missed: set[int] = set()
        control.handlers["goodbye"] = self._record
        control.handlers["exit"] = self._on_hearsay
        control.handlers["needed"] = lambda sender: setattr(self, "needed", True)
        control.handlers["all ended"] = lambda sender: setattr(self, "all_ended", True)
        control.on_undeliverable = self.pass_on

    # Learning

    def _record(self, peer: Peer, news: PeerExit) -> None:
        old, rank0, core = self.known.get(peer), self._peers.rank0, self._progress.core
        if old is not None:
            if not news.outweighs(old):
                return
            if old.own and not news.own:
                news = news._replace(
                    made=old.made, recent_collectives=old.recent_collectives, blames=old.blames
                )
        self.known[peer] = news
        core.watchful = True
        if not news.clean:
            core.mark_failed(peer.number)
        self._cause_due.pop(peer, None)
        informed = self._supervisor is not None or not (news.clean or peer is rank0)
        if news.vague and informed and old is None:
            self._cause_due[peer] = monotonic() + _WAIT_FOR_CAUSE
            self._progress.after(_WAIT_FOR_CAUSE, self._changed)
        for listener in self.on_exit:
            listener(peer, news)
        # After our goodbye, a peer may close its link without one of its own.
        if self._peers.me is rank0 and not (news.clean or (news.vague and self.own)):
            for other in list(self._progress.links):
                self.pass_on(other, [peer])
        if peer.link is None:
            self.drop_output(peer)
        self._changed()

    def _changed(self) -> None:
        self.changes += 1
        self._progress.wake()

    def _on_hearsay(self, sender: Peer, peer_id: PeerId, news: PeerExit) -> None:
        peer, me = self._peers.by_id.get(peer_id), self._peers.me
        if peer is None or peer is me:
            return
        if sender.card.job not in (peer.card.job, me.card.job) and not news.own:
            return  # another job's view of a third, or of ours, is no better than our own
        if peer is sender or (peer.link is None and me.id not in news.owes):
            self._record(peer, news)
        elif not news.clean:
            # A rank that finished will tell us in turn. Not now: we are amid a peer's frames.
            self._progress.after(0, partial(self._believe, peer, news))

    def _believe(self, peer: Peer, news: PeerExit) -> None:
        self._progress.drain(peer)
        if peer.link is None or not news.own:
            self._record(peer, news)

    def exited(self, peer: Peer, text: str) -> None:
        """Take the launcher's word that a process is gone."""
        self._progress.drain(peer)
        self.lose(peer, PeerExit(text))

    def lose(self, peer: Peer, news: PeerExit) -> None:
        """Close what is left of the connection to a peer, and note why."""
        self._progress.detach(peer)
        for listener in self.on_lost:
            listener(peer)
        if peer not in self.known or not news.vague:
            self._record(peer, news)
        self.drop_output(peer)
        self._changed()

    def drop_output(self, peer: Peer) -> None:
        """Give up on writing to a lost peer. Small messages need no receiver if it finished."""
        self._progress.core.drop_output(peer.number, self.known[peer].clean)

    # Telling

    def pass_on(self, listener: Peer, peers: Iterable[Peer]) -> None:
        """Tell `listener` what we know of any of `peers`."""
        for peer in peers:
            news = self.own if peer is self._peers.me else self.known.get(peer)
            if news is not None and peer is not listener:
                self._control.tell(listener, "exit", peer.id, news)

    def note(self, error: Fault) -> Fault:
        """Remember whom an error blames, in case it makes this rank leave."""
        if isinstance(error, RankFailedError | RankTimeoutError):
            self._blamed, self._blamed_at = error.ranks, monotonic()
        supervisor = self._supervisor
        if supervisor and isinstance(error, RankFailedError) and {*error.ranks} - self._missed:
            # However this rank ends now, the launcher must not take that for the first cause.
            self._missed.update(error.ranks)
            supervisor.send({"event": "lost peer", "ranks": list(error.ranks)})
        return error

    def miss(self, peers: Iterable[Peer]) -> None:
        """Tell the ranks that linger after a failing exit that a call has needed them."""
        for peer in peers:
            if self.known[peer].by_choice:
                self._control.tell(peer, "needed")

    def recent_blame(self) -> tuple[int, ...]:
        """Return the ranks that an error has just blamed."""
        return self._blamed if monotonic() - self._blamed_at < _AFTERMATH else ()

    def with_blame(self, own: PeerExit) -> PeerExit:
        """Return how this rank ends, saying so if it leaves over an error that it has caught."""
        if own.blames or own.traceback:
            return own  # a traceback tells the story itself
        if not self.recent_blame() or self._peers.me.card.rank in self._blamed:
            return own
        text = f"{own.text}, after an error that {name_ranks(self._blamed)} had caused"
        return own._replace(text=text, blames=self._blamed)

    # Asking

    def dead(self, peers: Iterable[Peer]) -> list[Peer]:
        """Return those of `peers` that have failed."""
        return [peer for peer in peers if peer in self.known and not self.known[peer].clean]

    def unsettled(self) -> bool:
        """Return whether the cause of some rank's end may still come in."""
        return max(self._cause_due.values(), default=0.0) > monotonic()

    def is_silenced(self, peer: Peer) -> bool:
        """Return whether nothing more can come from a peer."""
        if peer not in self.known:
            return False
        return peer.link is None or not self._progress.traffic(peer).arriving

    def is_lost(self, peer: Peer) -> bool:
        """Return whether a peer has ended, and the time for learning why is over."""
        return peer in self.known and self._cause_due.get(peer, 0.0) <= monotonic()
