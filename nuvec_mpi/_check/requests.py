"""Follows each request from its start until it is completed, freed or dropped."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

from .._api.request.generalized import Grequest
from .._api.request.partitioned import Partitioned
from .._api.request.pending import Pending, State, pending_of
from .._api.request.request import Request
from .._api.status import Status
from .._data.region import EMPTY
from .._engine.context import Context
from . import claims
from .calls import Call
from .claims import Claim
from .findings import Site, site_here, warn

_DROPPED = "A request was dropped before Wait or Test finished it, so its buffer was unprotected."
_UNFINISHED = "A request was never finished by Wait, Test or Free."

#: The site of each active request, and its context and that one's id, by the id of its state.
_active: dict[int, tuple[Site, Context, int]] = {}


class Tracked(Pending):
    """Stands in for a request's state. Since only handles refer to it, it dies with the last."""

    def __init__(self, inner: State, site: Site, owned: Sequence[Claim]) -> None:
        self._inner, self._view = inner, pending_of(inner)
        Pending.__init__(self, self._view.context, self._view.operation)
        self.persistent = inner.persistent
        self.site, self.claims = site, owned
        #: Is called when the program has completed it.
        self.on_complete: Callable[[], object] = lambda: None
        if self.active:
            _active[id(inner)] = site, self.context, self.context.id

    def __del__(self) -> None:
        if not sys.is_finalizing() and (entry := _active.get(id(self._inner))):
            if _is_live(entry) and self.operation is not None and self.operation.error is None:
                warn(_DROPPED, entry[0])
            self._forget()

    def _forget(self) -> None:
        _active.pop(id(self._inner), None)
        claims.release(self.claims)

    def _claims_at_start(self) -> Sequence[Claim]:
        return self.claims

    def start(self) -> None:
        site = site_here(f"Start (of {self.site.row.text})")
        claims.hold(site, self.context, self._claims_at_start())
        try:
            self._inner.start()
        except BaseException:
            self._forget()
            raise
        self._view = pending_of(self._inner)
        self.operation = self._view.operation
        _active[id(self._inner)] = site, self.context, self.context.id

    def describe(self, status: Status) -> None:
        self._view.describe(status)

    def result(self, status: Status | None) -> Any:
        result = self._view.result(status)
        self.on_complete()
        claims.settle(self.claims)
        return result

    def retire(self) -> None:
        self._view.retire()
        self.operation = None
        self._forget()
        if not self.persistent:
            self._drop_buffers()

    def _drop_buffers(self) -> None:
        """Let the program resize its buffers, though another thread may still refer to us."""
        for claim in self.claims:
            claim.region = EMPTY

    def interrupt(self, error: BaseException) -> None:
        self._view.interrupt(error)
        self._forget()

    def cancel(self) -> None:
        self._view.cancel()
        if self.operation is not None and self.operation.cancelled:
            claims.release(self.claims)

    def release(self) -> None:
        if self.operation is None:
            self._drop_buffers()
        self._inner.release()
        self._forget()  # the program may learn in other ways that the operation has ended


class TrackedPartitions(Tracked, Partitioned):
    """It has a claim for each partition. A send's is held only from `Pready` on."""

    def __init__(self, inner: Partitioned, site: Site, owned: Sequence[Claim]) -> None:
        self.transfer = inner.transfer
        Tracked.__init__(self, inner, site, owned)

    def _claims_at_start(self) -> Sequence[Claim]:
        return [claim for claim in self.claims if claim.writes]


def _is_live(entry: tuple[Site, Context, int]) -> bool:
    _, context, context_id = entry
    return context.id == context_id and not context.revoked


def track(request: Any, site: Site, owned: Sequence[Claim] = ()) -> Any:
    """Follow a request that a call has just made, unless that is being done. Return it."""
    state = request._state
    if not isinstance(state, Tracked):
        kind: Any = TrackedPartitions if isinstance(state, Partitioned) else Tracked
        request._state = kind(state, site, owned)
    return request


def track_any(result: object, name: str) -> None:
    """Follow the request that any call has returned, if it has."""
    made = result[-1] if type(result) is tuple and result else result
    if (
        isinstance(made, Request)
        and not isinstance(made, Grequest)
        and not isinstance(made._state, Tracked | None)
    ):
        track(made, site_here(name))


def start(call: Call, context: Context, owned: Sequence[Claim], make: Callable[[], Any]) -> Any:
    """Make a call on some memory, which is blocking, nonblocking or persistent as its name says."""
    if call.name.endswith("_init"):
        return track(make(), call.site, owned)
    if call.name[0] not in "Ii":
        if claims.any_held():
            claims.check_free(call.site, owned)
        return make()
    claims.hold(call.site, context, owned)
    try:
        return track(make(), call.site, owned)
    except BaseException:
        claims.release(owned)
        raise


def site_of(state: object) -> Site | None:
    """Return where the request with this state of the core was started, if it is active."""
    entry = _active.get(id(state))
    return entry[0] if entry else None


def get_status(call: Call) -> Any:
    """Check a `Get_status`, after which the buffers of complete requests are the program's."""
    given = [call["self"]] if "self" in call.arguments else call["requests"]
    result = call.run()
    for state in [request._state for request in given]:
        if isinstance(state, Tracked) and state.operation is not None and state.operation.done:
            claims.settle(state.claims)
    return result


def warn_of_unfinished() -> None:
    """At exit, add the requests that are still active to the summary."""
    for entry in list(_active.values()):
        if _is_live(entry):
            warn(_UNFINISHED, entry[0])
    _active.clear()
