"""A short way to write schedules and plans by hand."""

from nuvec_mpi._core import codes
from nuvec_mpi._core.plan import NOTHING, Plan

CALL = 7
WAIT = (codes.STEP_WAIT, 0, 0, NOTHING, NOTHING, NOTHING)


def source(first=0, count=1, part=0, parts=1):
    return codes.SOURCE, first, count, part, parts


def target(first=0, count=1, part=0, parts=1):
    return codes.TARGET, first, count, part, parts


def scratch(first=0, count=1):
    return codes.SCRATCH, first, count, 0, 1


def send(member, blocks=NOTHING):
    return codes.STEP_SEND, member, 0, blocks, NOTHING, NOTHING


def receive(member, blocks=NOTHING, origin=None):
    return (
        codes.STEP_RECEIVE,
        member,
        member if origin is None else origin,
        blocks,
        NOTHING,
        NOTHING,
    )


def copy(into, blocks, origin=0):
    return codes.STEP_COPY, origin, origin, into, blocks, NOTHING


def combine(into, left, right):
    return codes.STEP_COMBINE, 0, 0, into, left, right


def plan(node, steps, sources=(), targets=(), like=(), synchronizing=False, call=CALL, **fields):
    """Return a plan. A block is a buffer, or a tuple of that, an element type and an order."""
    schedule = node.core.Schedule(steps, like, len(sources), len(targets), synchronizing, None)
    made = Plan(schedule, call, list(map(_block, sources)), list(map(_block, targets)))
    for name, value in fields.items():
        setattr(made, name, value)
    return made


def _block(block):
    buffer, element, order = block if isinstance(block, tuple) else (block, 0, 0)
    return memoryview(buffer), element, order


def start(node, *arguments, **fields):
    return node.context.run_plan(plan(node, *arguments, **fields), codes.NONBLOCKING)._state


def subtract(operands):
    """An operation whose operands can't be swapped."""
    return bytes((left - right) % 256 for left, right in zip(*operands, strict=True))
