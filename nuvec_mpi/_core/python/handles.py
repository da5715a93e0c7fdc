"""Waiting for the program's handles, in the cases where Python has nothing to add."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from ..._base.constants import ANY_SOURCE, ANY_TAG, F_ERROR, SUCCESS
from .registry import ROLES, fill_status, is_status
from .request import Request

if TYPE_CHECKING:
    from ..._data.pickling import Payload


def _active(handles: Any) -> dict[int, Request] | None:
    """Return the active requests by place, or None unless all are the core's, on one endpoint."""
    if not isinstance(handles, (list, tuple)):
        return None
    active = {}
    for place, handle in enumerate(handles):
        if not isinstance(handle, ROLES["request"]):
            return None
        if (state := handle._state) is not None:
            if not isinstance(state, Request):
                return None
            if state.active:
                active[place] = state
    return active if len({request.scope.endpoint for request in active.values()}) < 2 else None


def _advance(
    requests: list[Request], enough: Callable[[Iterable[bool]], bool], blocking: bool
) -> bool | None:
    """Poll or wait briefly until `any` or `all` are done.

    Return True if they are, False if that is the whole answer, and None if Python must look.
    """

    def reached() -> bool:
        return enough(request.done for request in requests)

    def needs_no_progress() -> bool:
        return reached() or any(request.paused or request.halted for request in collectives)

    endpoint = requests[0].scope.endpoint
    collectives = [request for request in requests if request.collective is not None]
    if blocking:
        endpoint.wait_briefly(needs_no_progress)
    elif not reached():
        endpoint.poll_for(reached)
    endpoint.dispatch_pending()
    if reached():
        return True
    return None if blocking or endpoint.watchful else False


def _retire(handle: Any, request: Request, status: Any) -> bool:
    if not request.deactivate():
        return False
    if status is not None:
        request.describe(status)
    if not request.persistent:
        handle._state = None
    request.observe(True)
    return True


def finish(handle: Any, status: Any, blocking: bool, /) -> Payload | bool | None:
    """See `interface.Module`."""
    if not (active := _active([handle])) or not is_status(status):
        return None
    request = active[0]
    if not (outcome := _advance([request], all, blocking)):
        return outcome
    if not (request.regular and _retire(handle, request, status)):
        return None
    return request.take_payload() if request.has_payload else True


def finish_all(handles: Any, statuses: Any, blocking: bool, /) -> bool | None:
    """See `interface.Module`."""
    if (active := _active(handles)) is None:
        return None
    handles = tuple(handles)
    if statuses is not None:
        if not isinstance(statuses, list) or len(statuses) < len(handles):
            return None
        statuses = statuses[: len(handles)]
        if not all(isinstance(status, ROLES["status"]) for status in statuses):
            return None
    requests = list(active.values())
    outcome = _advance(requests, all, blocking) if requests else True
    if outcome is False and not any(each.fault or each.error is not None for each in requests):
        return False
    if not all(each.regular and not each.has_payload for each in requests):
        return None
    for place, handle in enumerate(handles):
        status = None if statuses is None else statuses[place]
        retired = place in active and _retire(handle, active[place], status)
        if status is not None:
            status._fields[F_ERROR] = SUCCESS
            if not retired:
                fill_status(status, ANY_SOURCE, ANY_TAG, 0)
    return True


def find_done(handles: Any, blocking: bool, /) -> list[int] | None:
    """See `interface.Module`."""
    if not (active := _active(handles)) or _advance([*active.values()], any, blocking) is None:
        return None
    return [place for place, request in active.items() if request.done]


def start_all(handles: Any, /) -> bool:
    """See `interface.Module`."""
    if _active(handles) != {}:
        return False
    requests = [handle._state for handle in handles]
    if len(set(requests)) < len(requests) or not all(r and r.startable for r in requests):
        return False
    for request in requests:
        request.start()
    return True
