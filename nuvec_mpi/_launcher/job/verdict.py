"""Which failure was the cause, and which merely followed from it. No I/O.

Ranks are ordered by when they began to leave, not by when they were reaped: a bystander
is often gone before the rank whose exit it noticed. And as each rank's news has a connection
of its own, one that has met with another's end comes after it, whichever is heard of first.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from enum import Enum, auto
from signal import SIGKILL

from ..._base.wording import name_ranks
from ..processes import describe_exit


class _Kind(Enum):
    """How a rank has failed."""

    EXIT = auto()
    ABORT = auto()
    #: A call failed because of another rank's end.
    RANK_FAILED = auto()
    INTERRUPT = auto()
    TIMEOUT = auto()
    MISMATCH = auto()
    DEADLOCK = auto()
    OTHER_EXCEPTION = auto()


#: By the name of the exception's class, which is what a rank sends.
_EXCEPTION_KINDS = {
    "RankFailedError": _Kind.RANK_FAILED,
    "KeyboardInterrupt": _Kind.INTERRUPT,
    "RankTimeoutError": _Kind.TIMEOUT,
    "MismatchError": _Kind.MISMATCH,
    "DeadlockError": _Kind.DEADLOCK,
}
#: Errors that every rank of a failed operation raises, each in its own words.
_SHARED = (_Kind.TIMEOUT, _Kind.MISMATCH, _Kind.DEADLOCK, _Kind.INTERRUPT)


class _Failure:
    """What one rank did wrong."""

    def __init__(self, kind: _Kind, text: str, code: int, blamed: Iterable[int] = ()) -> None:
        self.kind = kind
        self.text = text
        self.code = code
        self.blamed = set(blamed)
        #: Whether a signal killed it.
        self.signalled = False
        #: The rest of a sentence that starts with the rank.
        self.told = text if kind in (_Kind.EXIT, _Kind.ABORT) else f"raised an exception:\n{text}"


class Verdict:
    """Hears how each rank ends, reports each cause once, and chooses the exit code."""

    def __init__(self, say: Callable[[str], object], name: Callable[[int], str]) -> None:
        #: The code of the first cause, once there is one.
        self.code: int | None = None
        #: Set once the ranks have been sent a signal: dying of it is no news.
        self.interrupted_by: int | None = None
        #: The rank whose failure was the first cause, if it was a rank's.
        self.cause: int | None = None
        #: Exit codes that ranks have explained in their own output, and that are no news.
        self.accounted_for: dict[int, int] = {}
        self._say = say
        self._name = name
        self._left: dict[int, int] = {}  # the order in which ranks began to leave
        self._details: dict[int, str] = {}
        self._promised: dict[int, int] = {}  # the codes that ranks are about to exit with
        self._missed: dict[int, set[int]] = {}  # whom each rank's RankFailedErrors have named
        self._exited: set[int] = set()
        self._by_choice: set[int] = set()  # the ranks that end in good order, with whatever code
        self._broken = False  # by something that is no rank's failure
        self._killed: dict[int, str] = {}
        self._failures: dict[int, _Failure] = {}
        self._unreported: set[int] = set()
        self._shown: list[_Failure] = []
        self._explained: set[int] = set()
        self._summary: dict[str, list[int]] = {}  # by sentence, with {} for the ranks

    @property
    def failed(self) -> bool:
        """Whether anything has gone wrong."""
        return bool(self._failures) or self.code is not None

    @property
    def has_missed(self) -> bool:
        """Whether any call has failed for want of a rank."""
        return bool(self._missed)

    def must_end(self, terminated: bool) -> bool:
        """Return whether the job can't go on. If it is `terminated`, ranks are expected to go."""
        return self._broken or any(
            self._is_fatal(rank, failure, terminated) for rank, failure in self._failures.items()
        )

    def _is_fatal(self, rank: int, failure: _Failure, terminated: bool) -> bool:
        if terminated and self._is_interruption(failure):
            return False
        if failure.kind is _Kind.EXIT and rank in self._by_choice and not failure.signalled:
            return not terminated and self._is_needed(rank)
        return True

    def _is_needed(self, rank: int) -> bool:
        # An error names the first cause: this rank, or one that it had missed itself.
        names = {rank, *self._missed.get(rank, ())}
        return any(other != rank and names & missed for other, missed in self._missed.items())

    def set_by_choice(self, rank: int, by_choice: bool) -> None:
        """Note whether `rank` ends in good order, so that only its exit code can be bad."""
        (self._by_choice.add if by_choice else self._by_choice.discard)(rank)

    def leaving(self, rank: int, detail: str = "", code: int = 0) -> None:
        """Note that `rank` is on its way out, for better or worse."""
        self._left.setdefault(rank, max(self._left.values(), default=0) + 1)
        if detail:
            self._details[rank], self._promised[rank] = detail, code

    def lost_peers(self, rank: int, missed: Iterable[int]) -> None:
        """Note that a call of `rank` has failed for want of these ranks."""
        self._missed.setdefault(rank, set()).update(missed)

    def hold_to_promises(self) -> None:
        """Take the exit codes of ranks that are needed as given: they may take long to end."""
        for rank in self._undecided(self._promised if self._missed else ()):
            if self._promised[rank] and self._is_needed(rank):
                self._judge_code(rank, self._promised.pop(rank))

    def returned(self, rank: int) -> None:
        """Note that `rank` is a script that has gone on to its next program."""
        if rank not in self._failures:
            for notes in (self._left, self._details, self._promised, self._missed):
                notes.pop(rank, None)
            self._by_choice.discard(rank)

    def raised(self, rank: int, class_name: str, text: str, blamed: Collection[int]) -> None:
        """Note an uncaught exception."""
        kind = _EXCEPTION_KINDS.get(class_name, _Kind.OTHER_EXCEPTION)
        if kind is _Kind.RANK_FAILED:
            self.lost_peers(rank, blamed)
        self._fail(rank, _Failure(kind, text, 130 if kind is _Kind.INTERRUPT else 1, blamed))

    def aborted(self, rank: int, code: int, text: str) -> None:
        """Note a call of Abort. Only 0 itself becomes the exit code 0."""
        self._fail(rank, _Failure(_Kind.ABORT, text, code % 256 or int(code != 0)))

    def own_failure(self, rank: int) -> str:
        """Return the Abort or the exception, other than a bystander's, that ended a rank."""
        failure = self._failures.get(rank)
        if failure is None or failure.kind in (_Kind.EXIT, _Kind.RANK_FAILED):
            return ""
        return failure.told

    def killing(self, ranks: Iterable[int], why: str) -> None:
        """Note that the launcher itself is ending these ranks."""
        self._killed = dict.fromkeys(ranks, why) | self._killed

    def exited(self, rank: int, code: int) -> None:
        """Note the end of a process, given its exit code or its negated signal."""
        self._exited.add(rank)
        if code == -SIGKILL and rank in self._killed:
            if why := self._killed[rank]:
                self._summary.setdefault(f"killed {{}}, {why}", []).append(rank)
        else:
            self._judge_code(rank, code)

    def _judge_code(self, rank: int, code: int) -> None:
        if code and code == self.accounted_for.get(rank):
            self.code = code if self.code is None else self.code
            self._broken = True
        elif code:
            text = describe_exit(code)
            if code > 0 and rank in self._details:
                text += f": it {self._details[rank]}"
            failure = _Failure(_Kind.EXIT, text, code if code > 0 else 128 - code)
            failure.signalled = code < 0
            self._fail(rank, failure)

    def job_failed(self, text: str, code: int) -> None:
        """Report a failure that no rank's end explains."""
        self.report(patient=False)
        self._broken = True
        if text:
            self._say(text)
        if self.code is None:
            self.code = code

    def _fail(self, rank: int, failure: _Failure) -> None:
        self.leaving(rank)
        if rank not in self._failures:
            self._failures[rank] = failure
            self._unreported.add(rank)

    def report(self, patient: bool) -> bool:
        """Report new failures. If `patient`, hold back those whose cause may yet turn up.

        Return whether any was held back.
        """
        while self._unreported:
            rank = min(self._unreported, key=self._precedence)
            missed = self._undecided(self._missed.get(rank, ()))
            if promised := [other for other in missed if self._promised.get(other)]:
                # It has broken this rank already, and may take long to end, or never do so.
                self._judge_code(promised[0], self._promised.pop(promised[0]))
                continue
            earlier = (other for other, order in self._left.items() if order < self._left[rank])
            if patient and (missed or self._undecided(earlier)):
                return True
            self._unreported.remove(rank)
            self._report(rank, self._failures[rank])
        return False

    def awaits_code(self) -> bool:
        """Return whether a report is held back for a rank that is missed, and about to exit."""
        missed = (other for rank in self._unreported for other in self._missed.get(rank, ()))
        return not self._undecided(missed).isdisjoint(self._left)

    def _undecided(self, ranks: Iterable[int]) -> set[int]:
        return set(ranks) - self._exited - self._failures.keys()

    def _precedence(self, rank: int) -> tuple[bool, bool, int]:
        missed = self._missed.get(rank, set())
        return bool(missed), bool(missed & self._unreported), self._left[rank]

    def _report(self, rank: int, failure: _Failure) -> None:
        if self._is_interruption(failure) or self._misses_only_the_killed(rank):
            pass
        elif consequence := self._consequence(failure):
            self._summary.setdefault(consequence, []).append(rank)
        else:
            self._say(f"{self._name(rank)} {failure.told}")
            self._shown.append(failure)
            self._explained |= failure.blamed
            if self.code is None or self._precedes_cause(rank):
                self.code, self.cause = failure.code, rank
        self._explained.add(rank)

    def _precedes_cause(self, rank: int) -> bool:
        """Return whether what was taken for the cause followed from this rank's slow exit."""
        if self.cause is None or rank not in self._missed.get(self.cause, ()):
            return False
        return self._left[rank] < self._left[self.cause]

    def _is_interruption(self, failure: _Failure) -> bool:
        if self.interrupted_by is None or failure.kind is _Kind.INTERRUPT:
            return False  # one traceback is worth seeing: it shows where the job was
        return failure.kind is _Kind.RANK_FAILED or failure.code == 128 + self.interrupted_by

    def _misses_only_the_killed(self, rank: int) -> bool:
        """Return whether a rank that we are killing has outlived another, as on a farther host."""
        missed = self._missed.get(rank, set())
        return bool(missed) and {rank, *missed} <= self._killed.keys() - self._explained

    def _consequence(self, failure: _Failure) -> str:
        """Return the summary's sentence for a failure that is no news, or else nothing."""
        if not self._shown:
            return ""
        if failure.kind is _Kind.RANK_FAILED and failure.blamed <= self._explained:
            return "{} then raised RankFailedError"
        for shown in self._shown:
            if shown.kind == failure.kind and (shown.kind in _SHARED or shown.text == failure.text):
                return "{} failed in the same way"
        return ""

    def close(self) -> int:
        """Sum up the failures that were not shown, and return the job's exit code."""
        self.report(patient=False)
        for sentence, ranks in self._summary.items():
            self._say(sentence.format(name_ranks(ranks)))
        if self.code is not None:
            return self.code
        return 0 if self.interrupted_by is None else 128 + self.interrupted_by
