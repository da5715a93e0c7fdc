"""The checks of a file's reads and writes."""

from __future__ import annotations

from typing import Any

from . import claims, requests
from .calls import Call


def check(call: Call) -> Any:
    """Check a read or a write of any form. Each is done with its buffer when its call returns."""
    state, fills = call["self"]._live(), "read" in call.name.lower()
    owned = claims.claims_on([call.region("buf", fills)], fills)
    if fills:
        claims.check_apart(call.site, (), owned)
    claims.check_free(call.site, owned)
    result = call.run()
    if request := state.split[1] if call.name.endswith("_begin") else result:
        claims.hold(call.site, state.opened, owned)
        requests.track(request, call.site, owned)
    return result
