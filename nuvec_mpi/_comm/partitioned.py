"""Persistent sends whose partitions become ready, and arrive, one by one.

The two sides are matched once, by a message that describes the sender's partitions. Each
of those then travels as a message of its own, straight into its place.
"""

from __future__ import annotations

import marshal
from collections.abc import Iterable, Sequence
from itertools import count
from typing import Any

from .._base.arguments import integer
from .._base.constants import ANY_TAG, ERR_ARG, ERR_COUNT, ERR_REQUEST, ERR_TRUNCATE, PROC_NULL
from .._base.errors import MismatchError, MPIError
from .._core import active
from .._data.region import EMPTY, allocate
from .._data.specs import blocks
from .._engine.operations import DONE, Operation
from .._engine.peers import Peer
from .._engine.signature import amount
from .._engine.task import Task, TaskSteps
from .._engine.transfers import Receive, Send
from .communicator import Communicator

#: A partition's tag is its index, above the number of its send.
_channels = count()
_CHANNEL_SHIFT = 32


class PartitionedTransfer:
    """What the two sides have in common."""

    def __init__(
        self, state: Communicator, buf: Any, partitions: int, null: bool, write: bool
    ) -> None:
        self.context = state
        if not 0 < (partitions := integer(partitions)) < 1 << _CHANNEL_SHIFT:
            raise state.refuse(ERR_COUNT, f"a buffer cannot have {partitions} partitions")
        self.partitions = partitions
        self.region = EMPTY if null else blocks(buf, write, partitions)
        self.share = self.region.count // partitions
        #: Where the sides are matched, and where partitions travel.
        self.matching = state.side_context("matching of partitions")
        self.traffic = state.side_context("partitions")
        state.check_usable()

    def start(self) -> Operation:
        """Start one round, and return what is done when that is."""
        raise NotImplementedError

    def _checked(self, partition: int) -> int:
        if not 0 <= integer(partition) < self.partitions:
            detail = f"there is no partition {partition}; they go from 0 to {self.partitions - 1}"
            raise self.context.refuse(ERR_ARG, detail)
        return integer(partition)

    def ready(self, partitions: Iterable[int], operation: Operation | None) -> None:
        """Do `Pready`. `operation` is what `start` returned, while that round is active."""
        raise self.context.refuse(ERR_REQUEST, "Pready needs a request from Psend_init")

    def arrived(self, partition: int, operation: Operation | None) -> bool:
        """Do `Parrived`. `operation` is as for `ready`."""
        raise self.context.refuse(ERR_REQUEST, "Parrived needs a request from Precv_init")

    def received(self) -> tuple[int, int, int] | None:
        """Return the source, tag and size for the status of a receive that is done."""
        return None


class _Readiness(Operation):
    """Done when the program has called `Pready` for every partition."""

    def __init__(self, me: Peer) -> None:
        self._me = me

    def needs(self) -> list[Sequence[Peer]]:
        return [(self._me,)]


def _each(operations: Iterable[Operation]) -> TaskSteps:
    for operation in operations:
        yield operation
        if operation.error is not None:
            raise operation.error


class PartitionedSend(PartitionedTransfer):
    """The sending side."""

    def __init__(self, state: Communicator, buf: Any, partitions: int, dest: int, tag: int) -> None:
        self._dest = dest
        super().__init__(state, buf, partitions, dest == PROC_NULL, False)
        self._first_tag = next(_channels) << _CHANNEL_SHIFT
        self._unready: set[int] = set()
        self._readiness = DONE
        self._sends: list[Operation] = []
        plan = (self._first_tag, self.partitions, self.region.nbytes, self.region.element)
        self._introduction = self._send(self.matching, tag, marshal.dumps(plan, 4))

    def _send(self, space: active.Context, tag: int, payload: bytes | memoryview) -> Operation:
        state = self.context
        if self._dest == PROC_NULL:
            return DONE
        state.check_usable(state.peers[self._dest].number)
        with state.engine.lock:
            if not (revoked := state.revoked):
                return Send(space.start_send(payload, self._dest, tag, 0, 0))
        raise state.raising(revoked.again())

    def start(self) -> Operation:
        self.context.check_usable()
        self._unready = set(range(self.partitions))
        self._readiness = _Readiness(self.context.engine.me)
        self._sends = [self._readiness, self._introduction]
        return Task(self.context.engine.progress, _each(self._sends)).start()

    def ready(self, partitions: Iterable[int], operation: Operation | None) -> None:
        state, engine = self.context, self.context.engine
        if operation is None:
            raise state.refuse(ERR_REQUEST, "Pready needs an active request: call Start first")
        for partition in [self._checked(partition) for partition in partitions]:
            if partition not in self._unready:
                raise state.refuse(ERR_ARG, f"partition {partition} was marked as ready already")
            data = self.region.part(partition * self.share, self.share).pack()
            try:
                self._sends.append(self._send(self.traffic, self._first_tag + partition, data))
            except MPIError as error:
                with engine.lock:
                    self._readiness.fail(error)
                raise
            with engine.lock:
                self._unready.discard(partition)
                if not self._unready:
                    self._readiness.finish()
                    engine.progress.wake()


class PartitionedReceive(PartitionedTransfer):
    """The receiving side."""

    def __init__(
        self, state: Communicator, buf: Any, partitions: int, source: int, tag: int
    ) -> None:
        super().__init__(state, buf, partitions, source == PROC_NULL, True)
        self._introduction: Receive | None = None
        self._described = b""
        if source != PROC_NULL:
            with state.engine.lock:
                self._introduction = Receive(self.matching.start_receive(None, source, tag))
                if state.revoked:
                    self._introduction.fail(state.revoked.again())
        view = self.region.view
        #: The buffer itself or, if that has gaps, where its packed bytes wait for `_store`.
        self._landing = allocate(self.region.nbytes) if view is None else view
        self._nbytes = 0
        #: One for each of the sender's partitions.
        self._receives: list[Receive] = []
        self._stored: set[int] = set()

    def start(self) -> Operation:
        self.context.check_usable()
        self._receives, self._stored = [], set()
        if self._introduction is None:
            return DONE
        return Task(self.context.engine.progress, self._receive(self._introduction)).start()

    def _receive(self, introduction: Receive) -> TaskSteps:
        state, engine = self.context, self.context.engine
        yield from _each([introduction])
        self._described = self._described or bytes(introduction.request.take_payload())  # type: ignore[arg-type]
        first_tag, partitions, nbytes, element = marshal.loads(self._described)
        self._nbytes, size = nbytes, nbytes // partitions
        sender = introduction.source
        assert sender is not None
        start, source = self.traffic.start_receive, state.rank_of[sender]
        with engine.lock:
            if state.revoked:
                raise state.revoked.again()
            self._receives = receives = [
                Receive(start(self._slice(at, size), source, first_tag + at))
                for at in range(partitions)
            ]
        try:
            yield from _each(receives)
        except MPIError as error:
            for receive in receives:
                receive.abandon(error)
            raise
        self._judge(sender, element)
        for partition in range(self.partitions):
            self._store(partition)

    def _slice(self, partition: int, size: int) -> memoryview:
        return self._landing[partition * size : min((partition + 1) * size, self._nbytes)]

    def _judge(self, sender: Peer, element: int) -> None:
        engine, region = self.context.engine, self.region
        detail = (
            f"{engine.peers.name(sender)} sent {amount(self._nbytes, element)} in partitions, "
            f"but the buffer holds {amount(region.nbytes, region.element)}"
        )
        if self._nbytes > region.nbytes:
            raise MPIError(ERR_TRUNCATE, detail)
        if self._nbytes and engine.clash(element, region.element):
            raise MismatchError(detail, [sender.card.rank, engine.me.card.rank])

    def _store(self, partition: int) -> None:
        if self.region.view is None and partition not in self._stored:
            part = self.region.part(partition * self.share, self.share)
            part.unpack(self._slice(partition, part.nbytes))
            self._stored.add(partition)

    def arrived(self, partition: int, operation: Operation | None) -> bool:
        partition = self._checked(partition)
        if operation is None or self.context.engine.waiter.test(operation):
            error = operation and operation.error
            if isinstance(error, MPIError):
                raise self.context.raising(error)
            return True
        receives = self._receives
        if not receives or self._nbytes != self.region.nbytes:
            return False
        first = partition * len(receives) // self.partitions
        end = -(-(partition + 1) * len(receives) // self.partitions)
        if not all(receive.done and receive.error is None for receive in receives[first:end]):
            return False
        self._store(partition)
        return True

    def received(self) -> tuple[int, int, int]:
        introduction = self._introduction
        matched = introduction.request.matched if introduction else None
        if introduction is None or introduction.source is None or matched is None:
            return PROC_NULL, ANY_TAG, 0
        source = self.context.rank_of[introduction.source]
        return source, matched[1], min(self._nbytes, self.region.nbytes)
