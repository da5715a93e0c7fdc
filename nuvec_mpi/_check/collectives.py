"""The checks of collectives on buffers. The planner knows which blocks a call reads and writes."""

from __future__ import annotations

from _thread import _local
from typing import Any

from .._collectives.binding import Choice, Draft
from .._core.plan import Block, Plan, Rule
from .._data.region import Region
from .._data.sentinels import is_in_place
from . import claims, requests
from .calls import Call
from .claims import Claim, Landing


class _Thread(_local):
    #: The call that is about to be planned, and the list for its claims.
    planning: tuple[Call, list[Claim]] | None = None


_THREAD = _Thread()


class CheckedDraft(Draft):
    """Stands in for `Draft` in the planners."""

    def _rule(self, sizes: tuple[int, int] | None) -> Rule | None:
        # With a rule, the core would bind the next call's buffers without asking the planner.
        return None if any(side.regions for side in self._sides) else super()._rule(sizes)

    def bind(self, choice: Choice) -> Plan:
        planning, _THREAD.planning = _THREAD.planning, None
        #: For each source and then each target, its claim if it is used.
        self._claims: list[Claim | None] = []
        # A staging that is in use already copies from a target, which is then a scratch buffer.
        self._lands = planning is not None and not _blocks(planning[0]) and not self.staging
        is_scratch = bool(self.staging)
        plan = super().bind(choice)
        if planning is not None:
            (call, owned), count = planning, len(self._sides[0].regions)
            sent = list(filter(None, self._claims[:count]))
            received = [] if is_scratch else list(filter(None, self._claims[count:]))
            claims.check_apart(
                call.site, sent, received, is_in_place(call.arguments.get("sendbuf"))
            )
            owned += sent + received
            if _blocks(call):
                claims.check_free(call.site, owned)
            elif not call.name.endswith("_init"):
                claims.hold(call.site, self._context, owned)
        return plan

    def _block(self, region: Region, copied: bool, read: bool, written: bool) -> Block:
        claim = Claim(region, written) if region.nbytes and (read or written) else None
        self._claims.append(claim)
        if claim is not None and written and self._lands:
            region = Landing(claim)
        return super()._block(region, copied, read, written)


def _blocks(call: Call) -> bool:
    return call.name[0] != "I" and not call.name.endswith("_init")


def check(call: Call) -> Any:
    """Check any collective on buffers, of any form."""
    for name in call.arguments.keys() & ("buf", "sendbuf", "recvbuf"):
        call.check_array(name)
    owned: list[Claim] = []
    outer, _THREAD.planning = _THREAD.planning, (call, owned)
    try:
        request = call.run()
    except BaseException:
        claims.release(owned)
        raise
    finally:
        _THREAD.planning = outer
    return request and requests.track(request, call.site, owned)
