"""Making links: dialling a peer on first need, and answering those who dial us."""

from __future__ import annotations

import errno
import marshal
import os
import socket
from collections.abc import Callable
from functools import partial
from select import POLLIN, POLLOUT
from time import monotonic
from typing import Any

from .._bootstrap import addresses, sockets
from .._bootstrap.handshake import (
    Exchange,
    HandshakeError,
    HandshakeSteps,
    HungUpError,
    as_acceptor,
    as_connector,
)
from .._bootstrap.link import Link
from .._core.codes import ON_LINK_END, ON_NO_LINK
from .control import encode
from .diagnosis.surveys import Ping, Surveys
from .exit_states import Ending, PeerExit
from .keepalive import Keepalive
from .peers import Card, Peer
from .rings import Offer, Rings, link_size, ring_in
from .task import Task, TaskSteps

_MAGIC = b"nuvecLNK"
#: Connections that have yet to prove themselves. One more pushes out the oldest.
PENDING_HANDSHAKES = 128
_HELLO_LIMIT = 1 << 16
#: Seconds before the next address is tried as well.
_STAGGER = 0.25
#: A peer that hangs up in the handshake may only have been crowded; so many times, it is gone.
_REDIALS, _REDIAL_PAUSE = 40, 0.02
#: Seconds for one attempt to connect to another host, and between two rounds of attempts.
_ATTEMPT_TIME, _ROUND_PAUSE = 3.5, 0.25
#: A network that is down for a while gives these.
_OUTAGE = {errno.ETIMEDOUT, errno.EHOSTUNREACH, errno.EHOSTDOWN, errno.ENETUNREACH, errno.ENETDOWN}
#: Any other answer to a greeting is the binary logarithm of the size of the link's rings.
_REFUSE, _ON_SOCKET = b"-", b"s"
_GONE = PeerExit("has exited", Ending.SEEMS_FINISHED)
_CRASHED = PeerExit("ended without finalizing: it was killed, or it crashed", Ending.VANISHED)


class _Dial:
    """The attempts to make one connection. A `watch` carries no data: see `Keepalive`."""

    def __init__(self, peer: Peer, watch: bool, redials: int) -> None:
        self.peer = peer
        self.watch = watch
        self.redials = redials
        self.untried = list(peer.card.addresses)
        self.sockets: set[socket.socket] = set()
        #: The attempt that has authenticated, and has asked the peer to take it as the link.
        self.proposed: socket.socket | None = None
        self.refused = False
        self.began = monotonic()
        #: Whether an attempt has failed in a way that may pass.
        self.met_outage = False
        self.trouble = "it has no address"
        self.offer: Offer | None = None


class Connections:
    """Gives each pair of ranks at most one link. Every method needs the lock."""

    def __init__(self, surveys: Surveys, key: bytes) -> None:
        self._surveys = surveys
        self._rank = rank = surveys.rank
        self._progress = rank.progress
        #: The key to each job's listeners.
        self.keys = {rank.me.card.job: key}
        self._listeners: list[socket.socket] = []
        self._dials: dict[tuple[Peer, bool], _Dial] = {}
        self._callers: dict[socket.socket, None] = {}
        self._keepalive = Keepalive(rank)
        self._rings = Rings(rank)
        rank.exits.on_lost.append(self._forget)
        self._progress.handlers[ON_NO_LINK] = self._on_no_link
        self._progress.handlers[ON_LINK_END] = self._on_link_end

    def need_link(self, peer: Peer) -> None:
        """Start to connect to a peer that has no link, or drop our output if it has ended."""
        if peer.link is not None or self._progress.closed:
            return
        if peer in self._rank.exits.known:
            self._rank.exits.drop_output(peer)
        else:
            self.dial(peer)

    def _on_no_link(self, number: int) -> None:
        self.need_link(self._rank.peers.by_number[number])

    def _on_link_end(self, number: int, code: int, fault: str) -> None:
        peer, exits = self._rank.peers.by_number[number], self._rank.exits
        error = OSError(code, os.strerror(code))
        if peer.link is None:
            return
        if fault:
            advice = "do all ranks run the same version of nuvec-mpi?"
            exits.lose(peer, PeerExit(f"sent {fault}; {advice}"))
        elif not code or isinstance(error, ConnectionError):
            exits.lose(peer, _CRASHED)
        else:
            self._keepalive.broken(peer, error)

    def listen(self, listener: socket.socket) -> None:
        """Answer on a listening socket from now on."""
        self._listeners.append(listener)
        listener.setblocking(False)
        self._progress.watch(listener.fileno(), POLLIN, partial(self._on_knock, listener))
        self._progress.stand_by()

    def _drop(self, sock: socket.socket) -> None:
        self._progress.unwatch(sock.fileno())
        sock.close()

    def _open(self, make: Callable[[], socket.socket]) -> socket.socket:
        """Return a new socket, making room for its descriptor if that can be done."""
        while True:
            try:
                return make()
            except OSError as error:
                if not sockets.lacks_descriptors(error):
                    raise
                needed = 2 * (len(self._rank.peers.by_id) - len(self._progress.links))
                if self._callers:
                    self._dismiss(next(iter(self._callers)))
                    continue
                sockets.reserve_descriptors(needed)
                try:
                    return make()
                except OSError as again:
                    if sockets.lacks_descriptors(again):
                        fault = sockets.out_of_descriptors(self._rank.me.card.rank, needed)
                        self._progress.break_down(fault)  # its peers must not wait for a link
                        raise fault from None
                    raise

    def _exchange(
        self,
        exchange: Exchange[Any],
        done: Callable[[Any], None],
        failed: Callable[[Exception], None],
        events: int = 0,
    ) -> None:
        """Advance a handshake now, and again whenever its socket is ready."""
        try:
            finished = exchange.advance()
        except HandshakeError as error:
            failed(error)
            return
        if finished:
            self._progress.unwatch(exchange.sock.fileno())
            done(exchange.result)
        else:
            handler = partial(self._exchange, exchange, done, failed)
            self._progress.watch(exchange.sock.fileno(), exchange.events, handler)

    def _establish(self, peer: Peer, link: Link) -> None:
        rank = self._rank
        self._cancel(self._dials.get((peer, False)))
        self._rings.hold(peer, link.rings)
        self._progress.attach(peer, link)
        if rank.exits.own is not None:
            rank.control.tell(peer, "goodbye", rank.exits.own)
        if peer.card.host != rank.me.card.host:
            self._keepalive.look_after(peer, link.sock)

    # Dialling

    def dial(
        self, peer: Peer, watch: bool = False, redials: int = 0, sock: socket.socket | None = None
    ) -> None:
        """Start to connect to a peer, unless that is under way; over `sock` if it is given."""
        rank = self._rank
        wanted = peer.link is not None if watch else peer.link is None
        if (peer, watch) in self._dials or not wanted or peer in rank.exits.known:
            return
        self._dials[peer, watch] = dial = _Dial(peer, watch, redials)
        if sock is None:
            self._try_next(dial)
        else:
            dial.sockets.add(sock)
            self._greet(dial, sock)

    def _is_current(self, dial: _Dial) -> bool:
        return self._dials.get((dial.peer, dial.watch)) is dial

    def _try_next(self, dial: _Dial) -> None:
        if not self._is_current(dial) or dial.proposed:
            return
        if not dial.untried:
            if not dial.sockets:
                self._give_up(dial)
            return
        address = dial.untried.pop(0)
        try:
            sock = self._open(partial(socket.socket, addresses.family_of(address[0])))
        except OSError as error:
            dial.trouble = str(error.strerror)
            self._try_next(dial)
            return
        dial.sockets.add(sock)
        sockets.tune(sock)
        code = sock.connect_ex(addresses.endpoint(address))
        if code not in (0, errno.EINPROGRESS):
            self._attempt_failed(dial, sock, OSError(code, os.strerror(code)))
            return
        self._progress.watch(sock.fileno(), POLLOUT, partial(self._on_connect, dial, sock))
        if dial.peer.card.host != self._rank.me.card.host:
            self._progress.after(
                min(_ATTEMPT_TIME, self._rank.settings.host_timeout),
                partial(self._on_overdue, dial, sock),
            )
        if dial.untried:
            self._progress.after(_STAGGER, partial(self._try_next, dial))

    def _on_overdue(self, dial: _Dial, sock: socket.socket) -> None:
        if sock in dial.sockets:
            try:
                sock.getpeername()  # once connected, a silent peer may just hold the GIL
            except OSError:
                self._attempt_failed(dial, sock, TimeoutError(errno.ETIMEDOUT, "no answer"))

    def _on_connect(self, dial: _Dial, sock: socket.socket, events: int) -> None:
        if code := sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            self._attempt_failed(dial, sock, OSError(code, os.strerror(code)))
        else:
            self._greet(dial, sock)

    def _greet(self, dial: _Dial, sock: socket.socket) -> None:
        self._exchange(
            Exchange(sock, self._introduce(dial, sock)),
            partial(self._on_answer, dial, sock),
            partial(self._attempt_failed, dial, sock),
        )

    def _introduce(self, dial: _Dial, sock: socket.socket) -> HandshakeSteps[bytes]:
        rank, theirs = self._rank, dial.peer.card
        ours = rank.me.card
        key = self.keys.get(theirs.job, self.keys[ours.job])
        yield from as_connector(key, ours.rank, theirs.rank, _MAGIC)
        if dial.proposed:
            raise HandshakeError("answers at another address too")
        dial.proposed = sock
        if not dial.watch:
            dial.offer = dial.offer or self._rings.offer(dial.peer)
        hello = marshal.dumps((tuple(ours), dial.watch, dial.offer and dial.offer.ticket), 4)
        yield len(hello).to_bytes(4, "little") + hello
        return (yield 1)

    def _on_answer(self, dial: _Dial, sock: socket.socket, answer: bytes) -> None:
        peer = dial.peer
        if answer == _REFUSE:  # it is dialling us, and its call has precedence
            self._redial(dial, 0, 10 * _REDIAL_PAUSE)
            return
        dial.sockets.remove(sock)
        if dial.watch:
            self._cancel(dial)
            self._keepalive.keep(peer, sock)
        elif answer != _ON_SOCKET and dial.offer is not None:
            self._establish(peer, Link(sock, dial.offer.memory[: link_size(1 << answer[0])], 0))
        else:
            self._establish(peer, Link(sock))
            if peer.card.host != self._rank.me.card.host:
                self.dial(peer, watch=True)

    def _attempt_failed(self, dial: _Dial, sock: socket.socket, error: Exception) -> None:
        dial.sockets.remove(sock)
        self._drop(sock)
        if isinstance(error, HungUpError | ConnectionResetError) and dial.redials < _REDIALS:
            if dial.proposed or not (dial.sockets or dial.untried):
                self._redial(dial, dial.redials + 1, _REDIAL_PAUSE)
                return
        elif isinstance(error, ConnectionError | HandshakeError):
            dial.refused = True
        elif isinstance(error, OSError) and error.errno in _OUTAGE:
            dial.met_outage = dial.peer.card.host != self._rank.me.card.host
        dial.trouble = str(error.strerror) if isinstance(error, OSError) else f"it {error}"
        if not dial.sockets:
            dial.proposed = None
        self._try_next(dial)

    def _redial(self, dial: _Dial, redials: int, pause: float) -> None:
        self._cancel(dial)
        self._progress.after(pause, partial(self.dial, dial.peer, dial.watch, redials))

    def _cancel(self, dial: _Dial | None) -> None:
        if dial is not None:
            del self._dials[dial.peer, dial.watch]
            while dial.sockets:
                self._drop(dial.sockets.pop())
            if dial.offer is not None:
                os.close(dial.offer.ticket[1])
                self._rings.hold(dial.peer, None)

    def _give_up(self, dial: _Dial) -> None:
        rank, peer = self._rank, dial.peer
        has_time = monotonic() - dial.began < rank.settings.host_timeout
        if dial.met_outage and has_time and not dial.refused:
            dial.untried, dial.met_outage = list(peer.card.addresses), False
            self._progress.after(_ROUND_PAUSE, partial(self._try_next, dial))
            return
        self._cancel(dial)
        if dial.watch and (dial.refused or self._keepalive.is_heard(peer)):
            return  # if it has finished, the link will say so
        if dial.refused and peer.card.host == rank.me.card.host:
            rank.exits.lose(peer, _GONE)
        elif dial.refused:
            Task(self._progress, self._ask_after(dial)).schedule()
        else:
            self._unreachable(dial)

    def _ask_after(self, dial: _Dial) -> TaskSteps:
        """Tell a rank that has finished from one behind a firewall: both refuse us."""
        rank, peer = self._rank, dial.peer
        with rank.lock:
            asked = [peer, rank.peers.rank0] * rank.control.can_relay(peer)
        yield (survey := self._surveys.ask(asked, Ping(), may_dial=False))
        with rank.lock:
            if peer.link is not None or peer in rank.exits.known:
                return
            if not (asked and rank.control.can_relay(peer)):
                rank.exits.lose(peer, _GONE)
            elif survey.answers:
                self._unreachable(dial)
            elif self._progress.traffic(peer).sent:
                self.dial(peer)  # rank 0 is busy, and may yet say that it has finished

    def _unreachable(self, dial: _Dial) -> None:
        rank, peer, card = self._rank, dial.peer, dial.peer.card
        watched = rank.control.can_relay(peer)
        if watched and not (self._progress.traffic(peer).sent or peer.link):
            # Only questions are waiting. If it has ended, rank 0 will say so.
            self._progress.core.drop_output(peer.number, False)
            return
        text = (
            f"cannot be reached from {rank.me.card.hostname} at "
            f"{', '.join(map(addresses.show, card.addresses))} ({dial.trouble}). If its host, "
            f"{card.hostname}, is up, see NUVEC_MPI_INTERFACE and NUVEC_MPI_PORTS"
        )
        rank.exits.lose(peer, PeerExit(text))

    # Answering

    def _on_knock(self, listener: socket.socket, events: int) -> None:
        try:
            sock = self._open(lambda: listener.accept()[0])
        except OSError:
            return  # it has gone again
        sockets.tune(sock)
        if len(self._callers) >= PENDING_HANDSHAKES:
            self._dismiss(next(iter(self._callers)))
        self.answer(sock)

    def answer(self, sock: socket.socket) -> None:
        """Let a connection prove that it is a peer's."""
        self._callers[sock] = None
        self._exchange(
            Exchange(sock, self._admit(sock)),
            partial(self._on_admitted, sock),
            lambda error: self._dismiss(sock),
        )

    def _dismiss(self, sock: socket.socket) -> None:
        del self._callers[sock]
        self._drop(sock)

    def _admit(self, sock: socket.socket) -> HandshakeSteps[tuple[Peer, Link | None]]:
        rank = self._rank
        ours = rank.me.card
        yield from as_acceptor(self.keys[ours.job], ours.rank, _MAGIC)
        length = int.from_bytes((yield 4), "little")
        if not 0 < length <= _HELLO_LIMIT:
            raise HandshakeError(f"sent a greeting of {length} bytes")
        card, watch, ticket = marshal.loads((yield length))
        peer = rank.peers.meet(Card(*card))
        if watch:
            yield _ON_SOCKET
            return peer, None
        rival = self._dials.get((peer, False))
        if peer.link is not None or (rival and rival.proposed and rank.me.id < peer.id):
            yield _REFUSE
            raise HandshakeError("has a link already")
        memory = self._rings.accept(peer, ticket) if ticket else None
        if memory is None:
            yield _ON_SOCKET
            return peer, Link(sock)
        yield bytes([ring_in(memory).bit_length() - 1])
        return peer, Link(sock, memory, 1)

    def _on_admitted(self, sock: socket.socket, result: tuple[Peer, Link | None]) -> None:
        del self._callers[sock]
        peer, link = result
        if link is None:
            self._keepalive.keep(peer, sock)
        else:
            self._establish(peer, link)

    # Ending

    def _forget(self, peer: Peer) -> None:
        self._cancel(self._dials.get((peer, False)))
        self._cancel(self._dials.get((peer, True)))
        self._rings.hold(peer, None)

    def close(self) -> None:
        """Close everything but the links."""
        self.stop_connecting()
        self._keepalive.close()

    def leave_word(self) -> None:
        """Write our goodbye to the links that we have proposed, in both forms that they may take.

        A peer may still accept one after we have gone, and would take a silent end for a crash.
        """
        endpoint, goodbye = self._progress.core, encode("goodbye", self._rank.exits.own)
        for dial in self._dials.values():
            if dial.proposed and not dial.watch:
                for rings in (None, dial.offer.memory) if dial.offer else (None,):
                    number = endpoint.add_peer()
                    self._rank.peers.by_number[number] = dial.peer
                    endpoint.attach(number, dial.proposed.fileno(), rings, 0, 0)
                    endpoint.send_control(number, goodbye, False)
                    endpoint.detach(number)

    def stop_connecting(self) -> None:
        """Make no more links, but go on watching the hosts of those that there are."""
        for dial in list(self._dials.values()):
            self._cancel(dial)
        for sock in list(self._callers):
            self._dismiss(sock)
        self.stop_listening()

    def stop_listening(self) -> None:
        """Refuse those who dial us from now on."""
        while self._listeners:
            self._drop(self._listeners.pop())
