"""The checks of point-to-point calls."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from .._api.request.pending import Pending
from .._api.request.persistent import Prequest
from .._api.request.request import Request
from .._api.send_buffer import PROCESS_BUFFER
from .._api.status import Status
from .._base.constants import ANY_SOURCE, ANY_TAG, PROC_NULL
from .._base.errors import MPIError
from .._base.rows import Row
from .._core import active
from .._core.codes import RECEIVE
from .._data.predefined import BYTE
from .._data.region import Region, element_name
from .._engine.completion import judge as usual_judge
from .._engine.context import TAG_UB, Context
from .._engine.operations import AllOf
from .._engine.rank import Rank
from .._engine.transfers import Send
from . import buffering, claims, findings, requests
from .calls import Call, Check, plain_rank
from .claims import Claim, Landing, claims_on

#: The element type that marks a message as a pickle. It clashes with all but bytes.
_PICKLE = ord("P") << 8 | 1
#: What mpi4py's `irecv` has room for unless it is given a buffer.
_IRECV_ROOM = 32 * 1024
_LARGE_IRECV = "irecv got a pickle of more than 32 KiB, for which mpi4py needs a buffer."
_NO_BUFFER = "A buffered send had no attached buffer with room for it, which a real MPI refuses."


class _PendingSend(Pending):
    def cancel(self) -> None:
        if isinstance(self.operation, Send):
            self.operation.request.cancel()


def _pickled(obj: Any) -> Region:
    payload = active.dump(obj)
    data = b"".join(payload) if isinstance(payload, list) else payload
    region = Region(memoryview(data), len(data), BYTE)
    region.element = _PICKLE
    return region


def _address(call: Call, context: Context, tag_name: str) -> tuple[int, int] | None:
    """Return the destination and the tag, unless one is PROC_NULL or wrong."""
    dest, tag = plain_rank(call["dest"], len(context.peers)), plain_rank(call[tag_name], TAG_UB + 1)
    return None if dest is None or tag is None else (dest, tag)


def _is_source(call: Call, context: Context, tag_name: str) -> bool:
    """Return whether the source and the tag are right, and a message is meant."""
    return all(
        (type(value) is int and value == wildcard) or plain_rank(value, size) is not None
        for value, wildcard, size in (
            (call["source"], ANY_SOURCE, len(context.peers)),
            (call[tag_name], ANY_TAG, TAG_UB + 1),
        )
    )


def _check_room(call: Call, nbytes: int) -> None:
    own = call["self"]._live().send_buffer.attached
    attached = PROCESS_BUFFER.attached if own is None else own
    try:
        room = memoryview(attached).nbytes
    except TypeError:
        room = 0
    if attached is None or 0 < room < nbytes:  # BUFFER_AUTOMATIC has no size
        findings.warn(_NO_BUFFER, call.site)


def _send(mode: int, call: Call) -> Any:
    context = call["self"]._live()
    if (address := _address(call, context, "tag")) is None:
        return call.run()
    is_object = "obj" in call.arguments
    if (region := _pickled(call["obj"]) if is_object else call.region("buf", False)) is None:
        return call.run()
    start = partial(buffering.start_send, call.site, context, region, *address, mode)
    is_persistent, is_blocking = call.name.endswith("_init"), call.name[0] not in "Ii"

    def make() -> Any:
        if is_persistent:
            context.check_usable()
            return Prequest._of(_PendingSend(context, None, start))
        if mode == buffering.BUFFERED:
            _check_room(call, region.nbytes)
        if is_blocking:
            return context.finish(start())
        return Request._of(_PendingSend(context, start()))

    needs_claim = not is_object and (is_persistent or not is_blocking or claims.any_held())
    return requests.start(call, context, claims_on([region], False) if needs_claim else (), make)


def _receive_into(call: Call, name: str, sent: Sequence[Claim] = ()) -> tuple[list[Claim], Any]:
    """Return the claim on a receive buffer if it has any bytes, and the argument to pass on."""
    received = claims_on([call.region(name, True)], True)
    if received and (sent or received[0].footprint.repeats):
        claims.check_apart(call.site, sent, received, in_place=name == "buf")
    is_blocking = call.name[0] != "I" and not call.name.endswith("_init")
    return received, call[name] if is_blocking or not received else Landing(received[0])


def _receive(call: Call) -> Any:
    state = call["self"]._live()
    if isinstance(state, Context):
        context = state if _is_source(call, state, "tag") else None
    else:  # a matched message
        context = state.probe and state.probe.context.owner
    if context is None:
        return call.run()
    received, buf = _receive_into(call, "buf")
    return requests.start(call, context, received, lambda: call.run(buf=buf))


def _receive_object(call: Call) -> Any:
    request = call.run()
    inner, site = request._state, call.site

    def check_size() -> None:
        if inner.matched and inner.matched[2] > _IRECV_ROOM:
            findings.warn(_LARGE_IRECV, site)

    requests.track(request, site)
    if call["buf"] is None:
        request._state.on_complete = check_size
    return request


def _exchange(call: Call) -> Any:
    """Check a `Sendrecv` of any form. The method itself then makes only the receive."""
    context, arguments = call["self"]._live(), call.arguments
    address, receives = _address(call, context, "sendtag"), _is_source(call, context, "recvtag")
    is_right = (receives or call["source"] == PROC_NULL) and (address or call["dest"] == PROC_NULL)
    if not (is_right and isinstance(arguments.get("status"), Status | None)):
        return call.run()
    send_name, name = ("buf", "buf") if "buf" in arguments else ("sendbuf", "recvbuf")
    region: Region | None = None
    owned: list[Claim] = []
    replaced: dict[str, Any] = {"dest": PROC_NULL}
    if "sendobj" in arguments:
        region = _pickled(call["sendobj"]) if address else None
    else:
        region = call.region(send_name, False) if address else None
        if (address and region is None) or (receives and call.region(name, True) is None):
            return call.run()
        owned = claims_on([region], False)
        if receives:
            received, replaced[name] = _receive_into(call, name, owned)
            owned += received
        if region is not None and owned and not owned[0].is_sealed:
            region = buffering.copy_of(region)

    def make() -> Any:
        if address is None or region is None:
            return call.run(**replaced)
        send = buffering.start_send(call.site, context, region, *address, buffering.STANDARD)
        try:
            result = call.run(**replaced)
        except BaseException as error:
            if not send.gives_way:
                send.abandon(error)
            raise
        if call.name[0] == "I":
            state = result._state
            state.operation = AllOf([state.operation, send])
        else:
            context.finish(send)
        return result

    return requests.start(call, context, owned, make)


class _Partitions(Region):
    """Stands for a buffer whose partitions each have a `Landing`."""

    __slots__ = ("_landings",)

    def __init__(self, whole: Region, parts: Sequence[Claim]) -> None:
        super().__init__(memoryview(b""), whole.count, whole.datatype)
        self.view, self._landings = None, [Landing(part) for part in parts]

    def part(self, first: int, count: int) -> Region:
        return self._landings[first // count]


def _partitioned(writes: bool, call: Call) -> Any:
    context, count = call["self"]._live(), plain_rank(call["partitions"], 2**32)
    is_used = _is_source(call, context, "tag") if writes else _address(call, context, "tag")
    whole = call.region("buf", writes, count) if count and is_used else None
    if not count or whole is None or not whole.nbytes:
        return call.run()
    share = whole.count // count
    parts = claims_on((whole.part(at * share, share) for at in range(count)), writes)
    if writes:
        claims.check_apart(call.site, (), parts)
    request = call.run(buf=_Partitions(whole, parts) if writes else whole)
    return requests.track(request, call.site, parts)


def _claims_of(call: Call, partitions: Any) -> list[Claim]:
    state = call["self"]._state
    owned = state.claims if isinstance(state, requests.TrackedPartitions) else ()
    return [owned[partition] for partition in partitions] if owned else []


def _ready(partitions: Callable[[Call], Any], call: Call) -> None:
    call.run()
    claims.hold(call.site, call["self"]._state.context, _claims_of(call, partitions(call)))


def _arrived(call: Call) -> Any:
    if arrived := call.run():
        claims.settle(_claims_of(call, [call["partition"]]))
    return arrived


def judge(rank: Rank, request: active.Request) -> MPIError | None:
    """Stand in for `completion.judge`, to refuse a pickle that arrives in a typed buffer."""
    matched = request.matched if request.kind == RECEIVE and request.nbytes >= 0 else None
    if matched is None or matched[3] != _PICKLE:
        return usual_judge(rank, request)
    if request.element & 0xFF <= 1 or not rank.settings.type_check:  # the program may unpickle it
        return usual_judge(rank, request) if matched[2] > request.nbytes else None
    sender = rank.peers.by_number[matched[0]]
    site = requests.site_of(request) or findings.site_here("Recv")
    sent = Row(f"{rank.peers.name(sender)}, with tag {matched[1]}")
    return findings.error(
        f"a pickled object was received into a buffer of {element_name(request.element)}",
        findings.labelled({"sender": sent, "receiver": site.row}),
        "Pair send with recv, and Send with Recv.",
        [sender.card.rank, rank.me.card.rank],
    )


def _checks() -> dict[str, Check]:
    names: dict[str, Check] = {
        "Send Rsend Isend Irsend Send_init Rsend_init send isend": partial(
            _send, buffering.STANDARD
        ),
        "Bsend Ibsend Bsend_init bsend ibsend": partial(_send, buffering.BUFFERED),
        "Ssend Issend Ssend_init ssend issend": partial(_send, buffering.SYNCHRONOUS),
        "Recv Irecv Recv_init": _receive,
        "irecv": _receive_object,
        "Sendrecv Sendrecv_replace Isendrecv Isendrecv_replace sendrecv": _exchange,
        "Psend_init": partial(_partitioned, False),
        "Precv_init": partial(_partitioned, True),
    }
    return {name: check for each, check in names.items() for name in each.split()}


#: By the name of a communicator's method, of a message's, and of a request's.
COMM_CHECKS = _checks()
MESSAGE_CHECKS: dict[str, Check] = {"Recv": _receive, "Irecv": _receive}
REQUEST_CHECKS: dict[str, Check] = {
    "Pready": partial(_ready, lambda call: [call["partition"]]),
    "Pready_range": partial(
        _ready, lambda call: range(call["partition_low"], call["partition_high"] + 1)
    ),
    "Pready_list": partial(_ready, lambda call: call["partitions"]),
    "Parrived": _arrived,
}
