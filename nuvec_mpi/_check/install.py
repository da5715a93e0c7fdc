"""Puts the checks around the API's methods, and has the findings reported at exit."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import wraps
from types import FunctionType
from typing import Any

from .._api.comm.base import CommBase
from .._api.file import File
from .._api.handle import Handle
from .._api.message import Message
from .._api.request.request import Request
from .._api.win import Win
from .._base.errors import CheckError, Fault
from .._collectives import plans
from .._engine import completion
from .._engine.sites import is_ours
from .._runtime.world import PROCESS
from . import buffering, collectives, files, findings, handles, messages, requests, windows
from .calls import Call, Check
from .summary import Summary
from .window_log import note_communication, untold

#: The classes whose methods may communicate, and those that have lower-case ones which do.
_COMMUNICATING = (CommBase, Request, Message, File, Win)
_FOR_OBJECTS = (CommBase, Request, Message)
#: The starts of the names of methods that tell other ranks nothing.
_LOCAL = ("Get_", "Is_", "Set_name", "Shift", "Shared_query")


def _check_for(owner: type, name: str, parameters: tuple[str, ...]) -> Check | None:
    if issubclass(owner, CommBase):
        if name.lower() == "barrier":
            return windows.barrier
        has_buffers = "sendbuf" in parameters or {"buf", "root"}.issubset(parameters)
        return messages.COMM_CHECKS.get(name) or (collectives.check if has_buffers else None)
    if issubclass(owner, Request):
        is_look = name.lower().startswith("get_status")
        return requests.get_status if is_look else messages.REQUEST_CHECKS.get(name)
    if owner is File:
        return files.check if "buf" in parameters and not name.endswith("_end") else None
    return {Message: messages.MESSAGE_CHECKS, Win: windows.CHECKS}.get(owner, {}).get(name)


def _wrap(owner: type, name: str, function: FunctionType) -> Callable[..., Any]:
    """Return a method that is checked whenever the program itself calls it."""
    code = function.__code__
    parameters = code.co_varnames[: code.co_argcount]
    defaults = dict(zip(parameters[::-1], (function.__defaults__ or ())[::-1], strict=False))
    check, known = _check_for(owner, name, parameters), set(parameters)
    makes = name.startswith(handles.MAKERS) or name.endswith("_init")
    frees = name in handles.FREERS
    communicates = issubclass(owner, _COMMUNICATING) and not name.startswith(_LOCAL)
    if not (check or makes or frees or communicates):
        return function
    if check is windows.barrier or (check and owner is Win):
        communicates = False  # these know better

    def checked(*args: Any, **kwargs: Any) -> Any:
        frame = sys._getframe().f_back
        if frame is not None and frame.f_code.co_name == "_traced":
            frame = frame.f_back
        state_id = id(getattr(args[0], "_state", None)) if frees and args else 0
        # `free` only passes the program's call on.
        if frame is not None and is_ours(frame) and not frees:
            return function(*args, **kwargs)
        if communicates and untold:
            note_communication()
        given = dict(zip(parameters, args, strict=False), **kwargs) if check else {}
        arguments = defaults | given
        if check and len(given) == len(args) + len(kwargs) and arguments.keys() == known:
            result = check(Call(name, function, arguments))
        else:
            result = function(*args, **kwargs)
        if result is not None:
            requests.track_any(result, name)
            if makes:
                handles.note_made(result, name)
        elif frees:
            handles.note_freed(state_id)
        if buffering.let_go:
            buffering.check_let_go()
        return result

    # Reports take a call's name from the outermost of our frames.
    checked.__code__ = checked.__code__.replace(co_name=name)
    return wraps(function)(checked)


def _audit(is_clean: bool) -> Fault | None:
    """Give the summary, now that this rank has left the job. Return the error that fails it."""
    failure = findings.errors[0].again("\nThe program caught this.") if findings.errors else None
    try:
        buffering.check_let_go()
    except CheckError as error:
        failure = failure or error
    windows.warn_of_locks()
    if is_clean:  # or else much is left over for that reason alone
        requests.warn_of_unfinished()
        buffering.warn_of_unreceived()
        handles.warn_of_leaks()
    found = [
        [text, site.row._replace(note=f", {count:,} times" * (count > 1)).plain()]
        for (text, site), count in list(findings.warnings.items())
    ]
    findings.warnings.clear()
    if found and PROCESS.supervisor is not None:
        PROCESS.tell_launcher("warnings", found=found)
    elif found:
        (summary := Summary()).add(PROCESS.placement.rank, found)
        sys.stderr.write(f"nuvec-mpi: {summary}\n")
    return failure if is_clean else None


def install(namespace: dict[str, Any]) -> None:
    """Check the calls to the classes that `namespace` holds, from now on."""
    classes = [each for each in namespace.values() if isinstance(each, type)]
    for owner in {base for each in classes for base in each.__mro__ if issubclass(base, Handle)}:
        for name, member in list(vars(owner).items()):
            if name[0].isupper() or (issubclass(owner, _FOR_OBJECTS) and name[0] != "_"):
                if isinstance(member, FunctionType):
                    setattr(owner, name, _wrap(owner, name, member))
                elif isinstance(member, classmethod):
                    setattr(owner, name, classmethod(_wrap(owner, name, member.__func__)))  # type: ignore[arg-type]
    vars(plans)["Draft"] = collectives.CheckedDraft
    completion.judge = messages.judge
    PROCESS.audit = _audit
