"""The checks of a window's calls.

An origin finds the conflicts among its own accesses as it makes them. Those between origins are
found by the target, which is sent their accesses: at the end of an epoch of `Fence` or `Start`,
and for shared locks also at a barrier of the window's communicator.
"""

from __future__ import annotations

from _pickle import dumps, loads  # the pickle module would slow start-up
from collections.abc import Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from .._base.arguments import integer
from .._base.constants import LOCK_EXCLUSIVE
from .._base.errors import CheckError
from .._collectives.internal import exchange, trade
from .._data.reduce import reduction_of
from .._data.region import Region
from .._engine import signature as kinds
from .._engine.context import Context
from .._engine.transfers import Receive
from .._rma.verbatim import unswapped
from .._rma.window import NO_OP, Window
from . import claims, findings, requests, stores
from .accesses import Access, Effect
from .calls import Call, Check, plain_rank
from .claims import Landing
from .footprints import of_first_bytes
from .window_log import Log, Target, note_communication, untold

_STILL_LOCKED = "A window was locked and never unlocked."


_logs: dict[Window, Log] = {}
#: The windows that each communicator has made, by their numbers, until they are freed.
_made: WeakKeyDictionary[Context, dict[int, Log]] = WeakKeyDictionary()


def _log_of(call: Call) -> Log | None:
    log = _logs.get(call["self"]._live().rma)
    if log is not None and log.context_id != log.window.context.id:  # it has been reset
        claims.release(claim for target in log.targets.values() for claim in target.claims)
        log.start_over()
    return log


def _compare_all(context: Context, kind: int, logs: dict[int, Log]) -> list[Access]:
    """With all ranks, send each target the accesses to it, and compare those that come.

    Return those of an active epoch, for which there is only one log.
    """
    news = {number: log.news(kind != kinds.BARRIER) for number, log in logs.items()}
    any_looked = any(log.has_looked for log in logs.values())
    for log in logs.values():
        log.has_looked = any(exclusive for exclusive, _ in log.locks.values())
    flags = exchange(context, kind, bytes([any(news.values()), any_looked]))
    if not any(has_news for has_news, _ in flags):
        return []
    parts = [
        dumps({number: each[rank] for number, each in news.items() if rank in each}, 4)
        for rank in range(context.size)
    ]
    heard = [loads(_joined(part)) for part in trade(context, kind, parts)]
    active: list[Access] = []
    for number, log in logs.items():
        told = [each[number] for each in heard if number in each]
        active, shared = ([access for each in told for access in each[at]] for at in (0, 1))
        log.compare(active, shared, any(looked for _, looked in flags))
    return active


def _joined(payload: Any) -> Any:
    return b"".join(payload) if isinstance(payload, list) else payload


def barrier(call: Call) -> None:
    """Check a barrier: nothing else has ordered the accesses that are still untold."""
    context = call["self"]._live()
    made = _made.get(context)
    logs = {number: log for number, log in (made or {}).items() if log.window in _logs}
    note_communication(logs.values())
    call.run()
    for log in logs.values():
        log.opening = None
    if made is not None:  # all ranks agree on this, even while a thread frees a window
        _made[context] = logs
        _compare_all(context, kinds.BARRIER, logs)


def _create(call: Call) -> Any:
    note_communication()
    number = getattr(call["comm"]._state, "next_seq", 0) if hasattr(call["comm"], "_state") else 0
    win = call.run()
    window = win._state.rma
    log = _logs[window] = Log(window)
    made = _made.get(parent := call["comm"]._state, {})
    _made[parent] = {at: each for at, each in made.items() if each.window in _logs} | {number: log}
    return win


def _access(log: Log, call: Call) -> Any:
    window, arguments, name = log.window, call.arguments, call.name.removeprefix("R").lower()
    rank = plain_rank(call["target_rank"], window.size)
    note_communication([log] if name == "get" or rank not in log.locks else ())
    if rank is None:
        return call.run()
    filled = "origin" if name == "get" else "result"
    buffers: list[str] = [each for each in ("origin", "compare", "result") if each in arguments]
    if window._swapped[rank]:
        arguments.update({each: unswapped(call[each]) for each in buffers})
    regions = {each: call.region(each, each == filled) for each in buffers}
    if (origin := regions["origin"]) is None:
        return call.run()
    op = reduction_of(call["op"]).code if "op" in arguments else None
    used = [regions[each] for each in buffers if each != filled and op != NO_OP]
    sent, received = claims.claims_on(used, False), claims.claims_on([regions.get(filled)], True)
    access = _describe(log, call, rank, origin, op)
    claims.check_apart(call.site, sent, received)
    claims.hold(call.site, window.context, owned := sent + received)
    try:
        request = call.run(**({filled: Landing(received[0])} if received else {}))
    except BaseException:
        claims.release(owned)
        raise
    target = log.targets.get(rank) or log.targets.setdefault(rank, Target())
    target.claims += owned
    log.has_looked |= "result" in arguments
    if request is not None:
        requests.track(request, call.site, owned)
    if access is not None:
        if received:
            target.fetches.append(access)
            if request is not None:
                request._state.on_complete = partial(log.complete_one, target, access)
        _record(log, rank, target, access)
    return request


def _describe(log: Log, call: Call, rank: int, origin: Region, op: int | None) -> Access | None:
    """Return the access that a call is about to make, unless it is empty. Raise as it would."""
    window, arguments, name = log.window, call.arguments, call.name.removeprefix("R").lower()
    where = integer(call["target_disp"]) if "target_disp" in arguments else call["target"]
    aim = offset, count, datatype = window._aim(origin, rank, where)
    layout = datatype.layout
    nbytes = count * layout.size
    if name in ("put", "accumulate"):
        nbytes = min(nbytes, origin.nbytes)
    if not nbytes:
        return None
    is_atomic = name not in ("put", "get")
    effect = Effect(op != NO_OP, layout.element, None if op == NO_OP else op)
    effect = effect if is_atomic else Effect(name == "put")
    access = Access(window.rank, effect, of_first_bytes(layout, nbytes, offset), call.site.row)
    if name == "get" and count * layout.elements == 1:  # that is how programs poll a counter
        access.shared_effect = Effect(False, layout.element)
    if not is_atomic and rank not in log.locks and stores.is_watched(window, rank):
        if name == "get":
            access.witness = stores.Witness(layout, count, offset)
        elif origin.nbytes == count * layout.size:
            access.witness = stores.Witness(layout, count, offset)
            access.witness.precede_put(window, rank, aim, origin)
    return access


def _record(log: Log, rank: int, target: Target, access: Access) -> None:
    rival = target.index.rival_of(access, own=True)
    target.index.add(access)
    target.accesses.append(access)
    if rank not in log.locks:
        log.active.setdefault(rank, []).append(access)
    elif not log.locks[rank][0]:
        log.shared.append((rank, access))
    if rival or (access.effect.writes and access.footprint.repeats):
        raise log.error(rank, rival or access, access)


def _fence(log: Log, call: Call) -> None:
    note_communication([log])
    opening, closing = log.opening, stores.snapshot(log.window) if log.opening else None
    call.run()
    log.open_epoch(call.site)  # no access can come before all ranks have met again
    try:
        log.check_stores(opening, closing, _compare_all(log.window.context, kinds.FENCE, {0: log}))
    finally:
        log.complete(None, True)


def _free(log: Log, call: Call) -> None:
    note_communication([log])
    found = None
    if not log.locks and log.started is None and log.posted is None:  # or the call is refused
        try:
            _compare_all(log.window.context, kinds.WIN_FREE, {0: log})
        except CheckError as error:
            found = error
    call.run()
    del _logs[log.window]
    untold.pop(log, None)
    log.complete(None, True)
    if found is not None:
        raise found


def _open_epoch(log: Log, call: Call) -> None:
    note_communication([log])
    if call.name == "Post" and log.posted is None:
        log.open_epoch(call.site)
    call.run()
    ranks = [log.window.context.rank_of[member] for member in call["group"]._members()]
    setattr(log, "started" if call.name == "Start" else "posted", ranks)


def _complete(log: Log, call: Call) -> None:
    note_communication([log])
    call.run()
    side = log.window.context.side_context("checker")
    ranks, log.started = log.started or [], None
    for rank in ranks:
        side.start_send(dumps(log.active.pop(rank, []), 4), rank, 0, 0, 0)
    log.complete(None, True)


def _end_exposure(log: Log, call: Call) -> Any:
    note_communication([log])
    closing = stores.snapshot(log.window) if log.opening and call.name == "Wait" else None
    if ended := call.run():
        opening, log.opening = log.opening, None
        context, ranks, log.posted = log.window.context, log.posted or [], None
        side, accesses = context.side_context("checker"), []
        for rank in ranks:
            context.finish(receive := Receive(side.start_receive(None, rank, 0)))
            accesses += loads(_joined(receive.request.take_payload()))
        log.compare(accesses, (), False)
        log.check_stores(opening, closing or stores.snapshot(log.window), accesses)
    return ended


def _ranks_of(log: Log, call: Call) -> Sequence[int]:
    if "rank" not in call.arguments:
        return range(log.window.size)
    return [] if (rank := plain_rank(call["rank"], log.window.size)) is None else [rank]


def _lock(log: Log, call: Call) -> None:
    note_communication([log])
    call.run()
    exclusive = bool(call.arguments.get("lock_type") == LOCK_EXCLUSIVE)
    log.has_looked |= exclusive
    log.locks |= dict.fromkeys(_ranks_of(log, call), (exclusive, call.site))


def _flush(log: Log, call: Call) -> None:
    """Check a flush or an unlock."""
    note_communication([log])
    ranks = _ranks_of(log, call)
    call.run()
    for rank in ranks if call.name.startswith("Unlock") else ():
        log.locks.pop(rank, None)
    log.complete(ranks if "rank" in call.arguments else None, "local" not in call.name)


def _sync(log: Log, call: Call) -> None:
    note_communication()
    log.has_looked = True
    call.run()


def _on_window(check: Any, call: Call) -> Any:
    log = _log_of(call)
    return call.run() if log is None else check(log, call)


def warn_of_locks() -> None:
    """At exit, add the locks that are still held to the summary."""
    for log in list(_logs.values()):
        for site in {site for _, site in log.locks.values()}:
            findings.warn(_STILL_LOCKED, site)
        log.locks = {}


#: By the name of a window's method.
CHECKS: dict[str, Check] = {
    name: partial(_on_window, check)
    for names, check in {
        "Put Get Accumulate Get_accumulate Fetch_and_op Compare_and_swap": _access,
        "Rput Rget Raccumulate Rget_accumulate": _access,
        "Fence": _fence,
        "Sync": _sync,
        "Free": _free,
        "Start Post": _open_epoch,
        "Complete": _complete,
        "Wait Test": _end_exposure,
        "Lock Lock_all": _lock,
        "Unlock Unlock_all Flush Flush_all Flush_local Flush_local_all": _flush,
    }.items()
    for name in names.split()
}
CHECKS |= dict.fromkeys(("Create", "Allocate", "Allocate_shared", "Create_dynamic"), _create)
