"""The numbers that cross the core's interface. The C headers have enums in the same order."""

from __future__ import annotations

from typing import Final

# Request.kind
SEND: Final = 0
RECEIVE: Final = 1
PROBE: Final = 2
COLLECTIVE: Final = 3

# How a call is made: it returns when it is complete, or returns a request that has started, or
# one that has not.
BLOCKING: Final = 0
NONBLOCKING: Final = 1
PERSISTENT: Final = 2

# Request.fault: why the core itself has ended a request.
NO_FAULT: Final = 0
NO_MEMORY: Final = 1  # this rank could not allocate the payload
PEER_NO_MEMORY: Final = 2  # the receiver could not
TOO_MANY_SENDS: Final = 3  # RTS_LIMIT
CLOSED: Final = 4  # the endpoint has been closed

# Events. Each is a tuple that starts with its kind; `Endpoint.next_event` gives the rest.
ON_CONTROL: Final = 0
ON_LINK_END: Final = 1
ON_NO_LINK: Final = 2
ON_STRAY: Final = 3
ON_RETIRED: Final = 4
ON_READY: Final = 5
ON_ALARM: Final = 6
ON_NO_MEMORY: Final = 7
ON_DONE: Final = 8
ON_PAUSED: Final = 9
ON_HALTED: Final = 10

# The first item of Request.problem: why a collective has halted.
OTHER_SIGNATURE: Final = 0
MISFIT: Final = 1
OUT_OF_MEMORY: Final = 2

# The kinds of a schedule's steps.
STEP_SEND: Final = 0
STEP_RECEIVE: Final = 1
STEP_COPY: Final = 2
STEP_COMBINE: Final = 3
STEP_WAIT: Final = 4

# The areas that a collective's blocks lie in.
SOURCE: Final = 0
TARGET: Final = 1
SCRATCH: Final = 2

# How a buffer argument is cut into blocks.
IGNORED: Final = 0  # it is not looked at
EQUAL: Final = 1  # a BufSpec or BufSpecB
VECTOR: Final = 2  # a BufSpecV
COUNTED: Final = 3  # a BufSpec, cut by the counts that stand in place of the root
TYPED: Final = 4  # a BufSpecW

# What the size in a collective's signature is.
UNSIZED: Final = 0
BLOCK_SIZE: Final = 1
AREA_SIZE: Final = 2
