"""What a traced rank writes to its pipe: records of one size, each in a single write.

So a record is never torn, and a rank that is killed loses none.
"""

from struct import Struct

from .._base.stacks import Stack, one_line

#: Kind, thread, site, awaited rank or -1, nanoseconds on the launcher's clock, bytes, and the
#: call's collective: its context, its sequence number, and how many ranks make it.
RECORD = Struct("<BxxxIIiqqQII")
#: Kind, site, and the next piece of the site's text: the call's name, a space, and its place;
#: then a line for the summary, and one for each caller.
TEXT = Struct("<BxxxI40s")

#: A call begins. It ends: having taken part in a collective, having waited for one that an
#: earlier call began, or neither. A site gets its text.
BEGIN, END_TAKING_PART, END_WAITING, END, SITE = range(5)


def site_text(name: str, stack: Stack) -> bytes:
    """Return the text of a call's site."""
    callers = [f"{each.place} in {each.function}" for each in stack[1:]]
    lines = f"{name} {stack[0].place}", one_line(stack), *callers
    return "\n".join(lines).encode(errors="backslashreplace")


def site_records(number: int, text: bytes) -> list[bytes]:
    """Return the records that give a site its text."""
    return [TEXT.pack(SITE, number, text[at : at + 40]) for at in range(0, len(text), 40)]
