"""The frames that ranks exchange, and the limits on them. `c/frame.h` says the same in C."""

from __future__ import annotations

from struct import Struct
from typing import Final

#: kind, flags, element, context, tag, call, total, length. `length` bytes of body follow.
#: A collective's messages go to its context's id plus one. They carry its sequence number as
#: the tag, and its signature in `call` and `total`. A point-to-point message has 0 in `call`,
#: and its sender's rank in `total`.
HEADER: Final = Struct("<BBxxIQqQQQ")

EAGER: Final = 1  # an envelope with its payload
RTS: Final = 2  # ready to send: an envelope alone. The body is RTS_HEAD, then a SPAN for each part
# In the next six, the tag is the number of an RTS.
CTS: Final = 3  # clear to send: the receiver wants the whole payload, even if it won't all fit
DATA: Final = 4  # that payload
FIN: Final = 5  # the send is complete without DATA: its payload was pulled, or is not wanted
RETRACT: Final = 6  # forget the RTS, unless it has been matched, claimed or answered
RETRACTED: Final = 7
REFUSED: Final = 8  # the receiver has no memory for the payload, so both sides fail
CREDIT: Final = 9  # `total` more bytes may be sent eagerly
CONTROL: Final = 10  # a message between engines, outside all matching

RTS_HEAD: Final = Struct("<QQ")  # number (from 1), and generation (0 if nothing can be pulled)
SPAN: Final = Struct("<QQ")  # address in the sender's memory (or 0), size
#: Several blocks of a collective travel as a bundle: each one's size, then their bytes.
BUNDLE_SIZE: Final = Struct("<Q")

#: The low bits of `flags` hold the memory order of the array that was sent.
ORDER: Final = 3
#: The sender waits for an answer before it sends more, so the EAGER frame needs no credit.
NO_CREDIT: Final = 4
#: The RTS would have been an EAGER frame, had its sender had the credit.
STARVED: Final = 8
#: The payload of the RTS is a list of parts.
LISTED: Final = 16
#: The CONTROL frame counts for the deadlock proof, as all other frames do.
COUNTED: Final = 32
#: The sender of the RTS has nothing else to do, and a core on which to copy into a ring.
IDLE: Final = 64

#: Larger messages wait for their receive.
EAGER_LIMIT: Final = 64 * 1024
#: The credit that a sender starts with: bytes of unreceived eager messages at one receiver.
WINDOW: Final = 32 * 1024 * 1024
#: What an envelope counts against the credit, beside its payload.
ENVELOPE_COST: Final = 256
#: A receiver returns credit when it owes this much.
REPAYMENT: Final = WINDOW // 4
#: While a receiver waits or polls in vain, it fetches STARVED messages. It pays for them with
#: what it owes their sender, and lends more in steps, up to a limit for all senders together.
#: What it then receives repays the loan first.
LOAN: Final = 4 * 1024 * 1024
LOAN_LIMIT: Final = 1024 * 1024 * 1024
#: Unanswered RTS frames that one rank may have out to one peer.
RTS_LIMIT: Final = 1_000_000
#: The longest body of an RTS or a CONTROL frame.
BODY_LIMIT: Final = 64 * 1024 * 1024
#: Seconds without a collective after which the peers may have given up on a rank's next one.
ABSENCE: Final = 0.1
