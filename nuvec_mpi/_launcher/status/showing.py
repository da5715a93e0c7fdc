"""A job's states as text, and as JSON. No I/O."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from ..._base.rows import Row, tabulate
from ..._base.wording import name_ranks
from ..._status.state import ANY, State
from .jobs import RunningJob

_SILENT = {
    "holds_gil": "holds the GIL",
    "stopped": "stopped by a signal or a debugger",
    "unknown": "not answering; run --status on its host",
}
_BEFORE_CALL = {"called": "", "waiting": "waiting in ", "polling": "polling with "}
_WAITS = ("waiting", "polling")
_HOSTS_SHOWN, _COMMAND_SHOWN = 3, 100


def as_text(job: RunningJob) -> str:
    """Return a heading, a row for each group of ranks, and what follows from them."""
    states, hosts = _past_collectives(job.states), ", ".join(job.hosts[:_HOSTS_SHOWN])
    if job.host_count > _HOSTS_SHOWN:
        hosts += f" and {job.host_count - _HOSTS_SHOWN} more"
    command = " ".join(job.command.split())
    command = command if len(command) <= _COMMAND_SHOWN else f"...{command[-_COMMAND_SHOWN:]}"
    size = f"{job.size} rank{'s' * (job.size > 1)}"
    lines = [f"job {job.id[:8]}: {size} on {hosts}, for {_duration(job.seconds)}: {command}"]
    awaited = _held_up_by(states)
    first = {*awaited, *(rank for rank, state in states.items() if state.doing in _SILENT)}
    lines.append(tabulate(_rows(states, first), first=first))
    if verdict := _verdict(states):
        lines += [f"This is {each}." for each in verdict.splitlines()]
    elif awaited:
        lines.append(f"The waits lead to {name_ranks(awaited)}.")
    return "\n".join(lines)


def as_data(job: RunningJob) -> dict[str, Any]:
    """Return the same for `json`, with each rank by itself and nothing left out."""
    states = _past_collectives(job.states)
    ranks = [
        {"rank": rank, "host": state.host or None, "pid": state.pid or None}
        | _thread_data(state)
        | {"other_threads": list(map(_thread_data, state.also))}
        | {"last_call": state.last and _thread_data(state.last)}
        for rank, state in states.items()
    ]
    return {
        "id": job.id,
        "command": job.command,
        "size": job.size,
        "seconds": round(job.seconds, 1),
        "verdict": _verdict(states) or None,
        "held_up_by": _held_up_by(states),
        "ranks": ranks,
    }


def _thread_data(state: State) -> dict[str, Any]:
    return {
        "state": state.doing,
        "call": state.call or None,
        "stack": [
            {"file": at.path, "line": at.line, "function": at.function} for at in state.stack
        ],
        "seconds": round(state.seconds, 1) if state.call else None,
        "waits_for": ["any" if rank == ANY else rank for rank in state.waits_for],
        "detail": state.detail or None,
    }


def _past_collectives(states: Mapping[int, State]) -> dict[int, State]:
    """Have the ranks in one collective wait for those outside it, and not for each other."""
    inside: dict[str, set[int]] = {}
    needed: dict[str, set[int]] = {}
    for rank, state in states.items():
        for thread in (state, *state.also):
            inside.setdefault(thread.collective, set()).add(rank)
            needed.setdefault(thread.collective, set()).update(thread.waits_for)
    outside = {key: tuple(sorted(needed[key] - inside[key])) for key in inside if key}

    def passed(state: State) -> State:
        waits_for = outside.get(state.collective) or state.waits_for
        return state._replace(waits_for=waits_for, also=tuple(map(passed, state.also)))

    return {rank: passed(state) for rank, state in states.items()}


def _held_up_by(states: Mapping[int, State]) -> list[int]:
    """Return the ranks that are waited for, and don't wait themselves."""
    lists = {each.waits_for for state in states.values() for each in (state, *state.also)}
    awaited = set[int]().union(*lists) & states.keys()
    return sorted(rank for rank in awaited if states[rank].doing not in _WAITS)


def _verdict(states: Mapping[int, State]) -> str:
    return "\n".join(dict.fromkeys(state.verdict for state in states.values() if state.verdict))


def _rows(states: Mapping[int, State], located: set[int]) -> dict[int, Row]:
    """Return each rank's row. Ranks that differ only in their times get the same."""
    groups: dict[Row, list[int]] = {}
    for rank, state in states.items():
        groups.setdefault(_row(state), []).append(rank)
    rows: dict[int, Row] = {}
    for row, ranks in groups.items():
        one = states[ranks[0]]
        details = [f"{one.host}, pid {one.pid}"] if len(ranks) == 1 and one.pid else []
        details *= one.doing != "ended" and (ranks[0] in located or one.doing not in _WAITS)
        if timed := _timed(one):
            span = _span(each.seconds for rank in ranks if (each := _timed(states[rank])))
            details.insert(0, f"{span} ago" if timed.doing == "called" else f"{span} so far")
        note = row.note + f" ({'; '.join(details)})" * bool(details)
        rows |= dict.fromkeys(ranks, row._replace(note=note))
    return dict(sorted(rows.items()))


def _timed(state: State) -> State | None:
    """Return the part of a state that its row ends with, if that has a time."""
    last = state.last or (state, *state.also)[-1]
    return last if last.seconds else None


def _row(state: State) -> Row:
    if state.doing == "ended":
        return Row(state.detail)
    if state.doing in _SILENT:
        if state.last is None:
            return Row(_SILENT[state.doing])
        row = _row(state.last)
        return row._replace(text=f"{_SILENT[state.doing]}; last recorded: {row.text}")
    if state.doing == "running":
        row = Row.running(state.stack)
    else:
        doing = _BEFORE_CALL[state.doing] + state.call
        whom = [name_ranks(ranks)] if (ranks := set(state.waits_for) - {ANY}) else []
        whom += ["any rank"] * (ANY in state.waits_for) + [state.detail] * bool(state.detail)
        row = Row.at(doing, state.stack)._replace(note=f", for {' and '.join(whom)}" * bool(whom))
    if not state.also:
        return row
    threads = [row, *map(_row, state.also)]
    first, *others = (each._replace(text=each.text + each.note, note="") for each in threads)
    return first._replace(also=tuple(dict.fromkeys(others)))


def _span(times: Iterable[float]) -> str:
    ordered = sorted(times)
    least, most = _duration(ordered[0]), _duration(ordered[-1])
    return most if least == most or ordered[-1] - ordered[0] < 1 else f"{least} to {most}"


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
