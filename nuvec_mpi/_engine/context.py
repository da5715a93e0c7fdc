"""A context as its calls use it: the core's `Owner`, for all that is not the same each time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from .._base.arguments import integer
from .._base.constants import ANY_SOURCE, ANY_TAG, ERR_RANK, ERR_TAG, PROC_NULL
from .._base.errors import Fault, MPIError
from .._core import active
from .._core.active import Request
from .._core.codes import COLLECTIVE, SEND
from . import completion, interrupts
from .context_state import ContextState, child_id, derive_id
from .diagnosis import lost_peers
from .engine import Engine
from .failure import revocation
from .failure.collectives import fail_call, give_up
from .operations import AllOf, Operation
from .peers import Peer
from .transfers import Call, Receive, open_calls, operation_of

__all__ = ["TAG_UB", "Context", "child_id", "derive_id"]

#: The largest tag.
TAG_UB = 2**31 - 1


class Context(ContextState):
    """A communicator, a window or a file, on one engine."""

    #: Called with each request that Python concludes, which the core's observer may not hear of.
    observer: ClassVar[Callable[[Request], None] | None] = None
    #: The ranks that may yet ask something of its window or file.
    clients: Sequence[Peer] = ()

    def __init__(
        self, engine: Engine, context_id: int, members: tuple[Peer, ...], split: int = 0
    ) -> None:
        self.engine = engine
        ContextState.__init__(self, engine.contexts, context_id, members, split)
        #: Where the program's calls enter the core. A freed communicator puts a refusal here,
        #: so no call needs a check, and what is pending goes on through `core`.
        self.entry = self.core
        # In this order, news of a failure that comes meanwhile is not overwritten.
        self.core.troubled = False
        engine.contexts.add(self)
        if engine.exits.known:
            self.core.troubled = True

    def raising(self, error: MPIError) -> MPIError:
        """Return the error to raise. A communicator runs its error handler first."""
        if isinstance(self.owner, Context):
            return self.owner.raising(error)
        interrupts.give_way(error)
        return error

    def refuse(self, code: int, detail: str) -> MPIError:
        """Return the error for a wrong argument, after running the error handler."""
        return self.raising(MPIError(code, detail))

    # Its life

    def renew(self, context_id: int) -> None:
        """Start afresh under a new id, which leaves every old message and failure behind."""
        engine, reset = self.engine, Fault(f"{self.label} was reset")
        with engine.lock:
            for call in open_calls(self):
                fail_call(engine, call, reset.again())
            for request in self.core.requests():
                if request.kind == SEND and request.rendezvous:
                    request.fail(reset.again())
            engine.contexts.remove(self.id)
            self.core.renew(context_id)
            self.start_over(context_id)
            engine.contexts.add(self)

    def belong_to(self, owner: Context) -> None:
        """Take another context's name, and be revoked with it. Hold the lock."""
        self.name, self.owner = owner.name, owner
        if owner.revoked:
            revocation.stop(self.engine, self, owner.revoked)

    def side_context(self, purpose: str) -> active.Context:
        """Return a space for messages of our own, which the program can't touch."""
        context_id = derive_id(self.id, purpose)
        with self.engine.lock:
            if context_id not in self.side_contexts:
                self.side_contexts = {**self.side_contexts, context_id: self.make_core(context_id)}
            return self.side_contexts[context_id]

    def free(self) -> None:
        """Let the engine forget this context, when its requests have ended."""
        self.freed = True
        if self.core.free():
            self.table.retire(self.id)

    # Checks before a call

    def check_address(self, rank: Any, tag: Any, receiving: bool) -> tuple[int, int]:
        """Return a message's rank and tag as ints, if they are in range."""
        tag, rank = integer(tag), integer(rank)
        if rank == PROC_NULL:
            return rank, 0
        if not (0 <= rank < len(self.peers) or (receiving and rank == ANY_SOURCE)):
            role, last = "source" if receiving else "destination", len(self.peers) - 1
            raise self.refuse(ERR_RANK, f"the {role} is {rank}, but the ranks go from 0 to {last}")
        if not (ANY_TAG if receiving else 0) <= tag <= TAG_UB:
            raise self.refuse(ERR_TAG, f"the tag is {tag}, but tags go from 0 to {TAG_UB}")
        return rank, tag

    def check_status(self, status: Any) -> None:
        """Refuse what is no status."""
        raise TypeError(f"expected Status, got {type(status).__name__}")

    def check_usable(self, peer: int = -1) -> None:
        """Raise if no call can work here, or a message to the peer of this number is of no use."""
        engine = self.engine
        if engine.progress.broken is not None:
            raise self.raising(engine.progress.broken())
        if self.revoked:
            raise self.raising(self.revoked.again())
        if engine.exits.known and (target := engine.peers.by_number.get(peer)):
            with engine.lock:
                if not (engine.exits.dead([target]) and engine.exits.is_lost(target)):
                    return
                error = lost_peers.error_for(engine, self, [target])
            raise self.raising(error)

    def admit(self, request: Request) -> None:
        """Fail a collective that begins after something has gone wrong."""
        engine, call = self.engine, Call(request)
        if not engine.lock.is_held():
            engine.progress.catch_up()  # the others may have given up on this call
        with engine.lock:
            if error := self.revoked or self.refusal or self.failed.get(call.seq):
                fail_call(engine, call, error.again())
            elif self.overdue:
                seq = min(self.overdue)
                fail_call(engine, call, self.overdue.pop(seq), announce=True, about=seq)
            elif engine.exits.known:
                lost_peers.fail_doomed(engine, engine.mismatches, call, patient=True)
            self.core.troubled = bool(
                self.revoked
                or self.refusal
                or self.overdue
                or max(self.failed, default=-1) > call.seq
                or not engine.exits.known.keys().isdisjoint(self.members)
            )

    # Finishing a call

    def finish(self, operation: Operation) -> None:
        """Wait for an operation of a blocking call, or abandon it and raise why."""
        try:
            if not operation.done:
                self.engine.waiter.wait(operation, final=True)
            if (error := operation.error) is not None:
                raise error
        except BaseException as error:
            with self.engine.lock:
                for leaf in list(operation.leaves()):
                    if isinstance(leaf, Call):
                        give_up(self.engine, leaf, error)
                    leaf.abandon(error)
            if isinstance(error, MPIError):
                self.raising(error)
            raise

    def complete(self, status: Any, *requests: Request) -> None:
        """Finish the requests of a blocking call."""
        operations = list(map(operation_of, requests))
        if len(operations) > 1:
            self.finish(AllOf(operations))
        for operation in operations:
            self.finish(operation)
        while requests[0].kind == COLLECTIVE and not requests[0].done:
            completion.combine(requests[0])
            self.finish(operations[0])
        self.conclude(requests[0], status)

    def conclude(self, request: Request, status: Any) -> None:
        """Do what is left for a request that is done and has not failed."""
        if Context.observer is not None:
            Context.observer(request)
        completion.deliver(self.engine, request)
        if status is not None:
            request.describe(status)
        if (error := completion.judge(self.engine, request)) is not None:
            raise self.raising(error)

    def abandon(self, request: Request, error: BaseException) -> None:
        """Fail a collective on the ranks that would wait for us in it."""
        with self.engine.lock:
            give_up(self.engine, Call(request), error)

    def poll_failed(self, probe: Request) -> None:
        """Raise if a probe that has found nothing never will."""
        wish = _PolledProbe(probe)
        self.engine.waiter.review_poll(wish)
        if not isinstance(wish.failure, MPIError):
            return
        # The message may have come together with the news of its sender's end.
        if not any(
            wish.fits(*each) for each in self.engine.progress.core.unexpected(self.id, TAG_UB)
        ):
            raise self.raising(wish.failure)


class _PolledProbe(Receive):
    """A probe that is not posted, and so is never done."""

    done = False
    failure: BaseException | None = None

    def fail(self, error: BaseException) -> None:
        self.failure = error

    def fits(self, peer: int, tag: int) -> bool:
        """Return whether it would find such a message."""
        return self.request.peer in (peer, ANY_SOURCE) and self.request.tag in (tag, ANY_TAG)
