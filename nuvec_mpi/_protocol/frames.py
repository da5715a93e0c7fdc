"""The frames that ranks exchange, and the limits on them."""

from __future__ import annotations

from struct import Struct
from typing import Final

#: kind, flags, context, tag, call, total, element, length. `length` bytes of body follow.
#: A collective's frames carry its sequence number as the tag, and its signature in `call`
#: and `total`. Point-to-point frames have 0 in both.
HEADER: Final = Struct("<BBQqQQIQ")
Header = tuple[int, int, int, int, int, int, int, int]
KIND, FLAGS, CONTEXT, TAG, CALL, TOTAL, ELEMENT, LENGTH = range(8)

EAGER: Final = 1  # an envelope with its payload
OFFER: Final = 2  # an envelope alone; the body is OFFER_HEAD, then a SPAN for each part
# In the next five, the tag is the number of an offer.
ACCEPT: Final = 3  # send the first `total` bytes
DATA: Final = 4  # those bytes
TAKEN: Final = 5  # the receiver has read the payload out of the sender's memory
RETRACT: Final = 6  # forget the offer, unless it has been matched
RETRACTED: Final = 7
CREDIT: Final = 8  # `total` more bytes may be sent eagerly
CONTROL: Final = 9  # a message between engines, outside all matching

OFFER_HEAD: Final = Struct("<QQ?")  # number, generation, whether the payload is a list of parts
SPAN: Final = Struct("<QQ")  # address in the sender's memory (or 0), size

#: The low bits of `flags` hold the memory order of the array that was sent.
ORDER: Final = 3
#: The sender waits for an answer before it sends more, so the frame needs no credit.
FREE: Final = 4

#: Larger messages wait for their receive.
EAGER_LIMIT: Final = 64 * 1024
#: Bytes of unreceived eager messages that one rank may keep for one peer.
WINDOW: Final = 32 * 1024 * 1024
#: What an envelope counts against the window, beside its payload.
ENVELOPE_COST: Final = 256
#: Unreceived offers that one rank may have out to one peer.
OFFER_LIMIT: Final = 1_000_000
#: The longest body of any frame but DATA, which the receiver has asked for.
BODY_LIMIT: Final = 64 * 1024 * 1024


class ProtocolError(Exception):
    """The peer sent something that no rank of this version would."""


def short(kind: int, number: int = 0, total: int = 0, length: int = 0) -> bytes:
    """Return the header of a frame that is not an envelope."""
    return HEADER.pack(kind, 0, 0, number, 0, total, 0, length)
