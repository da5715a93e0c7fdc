"""Finding the collective on which ranks disagree, though it may have returned long ago."""

from __future__ import annotations

import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import chain, islice

from ...._base.startup import NamedTuple
from ...._engine.diagnosis.disagreement import odd_ones
from ...._engine.signature import Signature, kind_of
from ..functions import UNEVEN
from .history import History, Made, cuts, points_below
from .host import Host
from .local_rank import LocalRank
from .questions import Watcher
from .shares import MODULUS, Misfit, Shares, misfits
from .states import Progress, Pulse, Sums

#: While no side has a majority, we wait this often and long for ranks that are on their way.
_TIE_BREAKS, _TIE_PAUSE = 4, 0.1
#: How many calls all ranks together may list, when their logs no longer reach back.
_LISTED = 20_000
#: How many calls are compared one by one at a pulse, where hashes don't help.
_NEW_CALLS = 32
#: How many counts all ranks together may list, if each has one for every other.
_COUNTS = 150_000


class Mismatch(NamedTuple):
    """How the members of a context disagree. `made` lacks those whose call is not known."""

    context: int
    subject: str
    odd: list[int]
    made: dict[int, Made]
    #: The seq of the call, or else one that is beyond it.
    seq: int
    #: A pair of ranks whose counts differ.
    misfit: Misfit | None = None


class Comparison:
    """Compares hashes of all calls so far, and searches the logs only if those differ."""

    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._compared: dict[int, Progress] = {}
        #: Contexts on which ranks have rightly used different types, so that those hashes stay
        #: apart; each with how many of its calls have been looked at since.
        self._mixed: dict[int, int] = {}

    def find(self, pulses: Iterable[Pulse]) -> Mismatch | None:
        """Return a mismatch among the calls that ranks had made at a pulse."""
        progress: dict[int, Progress] = {}
        for pulse in pulses:
            for id_, each in pulse.progress:
                progress[id_] = each.joined(progress.get(id_))
        news = {id_: each for id_, each in progress.items() if each != self._compared.get(id_)}
        points = {
            id_: points_below(each.least) | points_below(each.most)
            for id_, each in news.items()
            if each.most and each.members > 1
        }
        sums = [*chain(*self._watcher.ask_hosts(Host.sums, points))] if points else []
        kinds = Counter(each[:2] for each in {each[:3] for each in sums})
        for id_, point in sorted(key for key, count in kinds.items() if count > 1):
            return self._locate(id_, point, False) or Mismatch(id_, "a collective", [], {}, point)
        for id_, point in _unbalanced(sums, news):
            return self._locate_counts(id_, point)
        types = Counter(each[:2] for each in {each[:4] for each in sums})
        for id_, point in sorted(key for key, count in types.items() if count > 1):
            if id_ not in self._mixed and (found := self._locate(id_, point, True)):
                return found
            self._mixed.setdefault(id_, 0)
        for id_ in news.keys() & self._mixed.keys():
            if found := self._judge_new_calls(id_, news[id_].least):
                return found
        for id_, each in news.items():
            if each.closed and each.members == each.size and each.least < each.most:
                return self._surplus(id_, each.least)
        self._compared = progress
        return None

    def _judge_new_calls(self, id_: int, stop: int) -> Mismatch | None:
        """Compare the calls with which some rank has first used a signature at a site."""
        start, self._mixed[id_] = self._mixed[id_], stop
        answers = self._watcher.ask_ranks(History.first_seqs, id_, start, stop, _NEW_CALLS)
        if seqs := sorted(set[int]().union(*set(answers.values())))[:_NEW_CALLS]:
            self._capture(id_)
        return next(filter(None, (_judge(id_, self._made_at(seq), seq) for seq in seqs)), None)

    def _capture(self, id_: int) -> dict[int, tuple[int, int]]:
        spans = self._watcher.ask_ranks(History.capture, id_)
        return {rank: span for rank, span in spans.items() if span}

    def _made_at(self, seq: int) -> dict[int, Made]:
        made = self._watcher.ask_ranks(History.made_at, seq)
        return {rank: each for rank, each in made.items() if each}

    def _locate(self, id_: int, stop: int, with_elements: bool) -> Mismatch | None:
        spans = self._capture(id_)
        start = max((first for first, last in spans.values() if last >= stop), default=stop)
        seq = self._first_difference(start, stop, with_elements)
        if seq is None or start > 0:
            # An earlier difference than the logs show would be the cause of the later ones.
            made = _first_novelty(self._first_uses(stop), with_elements)
            if (found := _judge(id_, made, stop)) and (seq is None or found.seq < start):
                return found
        if seq is None:
            return None
        for _ in range(_TIE_BREAKS):
            found = _judge(id_, self._made_at(seq), seq)
            if not found or len(found.odd) < len(found.made) or len(found.made) == len(spans):
                break
            time.sleep(_TIE_PAUSE)
            spans = self._capture(id_)
        return found

    def _locate_counts(self, id_: int, stop: int) -> Mismatch:
        """Find a call before `stop` whose counts don't fit together."""
        ask = self._watcher.ask_ranks
        ask(Shares.capture, id_)
        members = self._capture(id_)
        start = max(filter(None, ask(Shares.earliest).values()), default=0)

        def total(seq: int) -> int:
            return sum(ask(Shares.balance_at, seq).values()) % MODULUS

        before = total(start)
        if start >= stop or total(stop) == before:
            return Mismatch(id_, "the counts", [], self._only_uneven_calls(stop), stop)
        seq = start + bisect_left(range(start, stop), True, key=lambda n: total(n + 1) != before)
        made = self._made_at(seq)
        if found := _judge(id_, made, stop):
            return found
        sides = ask(Shares.sides, seq, max(_COUNTS // len(members), 1))
        parts = ask(LocalRank.members, {id_})
        numbers = {rank: rank + each[0].offset for rank, each in parts.items() if each}
        known = {rank: each for rank, each in sides.items() if each}
        pairs = list(islice(misfits(known, numbers), _LISTED))
        # A rank that is in every pair is the odd one.
        common = set.intersection(*({*pair[:2]} for pair in pairs)) if pairs else set()
        first = next((pair for pair in pairs if pair.giver != pair.taker), next(iter(pairs), None))
        odd = sorted(common or (first[:2] if first else ()))
        return Mismatch(id_, "the counts", odd, made, seq, first)

    def _only_uneven_calls(self, stop: int) -> dict[int, Made]:
        """Return each rank's call with counts, if none has made such calls on several lines."""
        found = {}
        for rank, uses in self._first_uses(stop).items():
            calls = [each for each in uses if kind_of(each.signature.call) in UNEVEN]
            if len({each.stack[:1] for each in calls}) != 1:
                return {}
            found[rank] = calls[0]
        return found

    def _first_difference(self, start: int, stop: int, with_elements: bool) -> int | None:
        while start < stop:
            answers = self._watcher.ask_ranks(History.digests, start, stop, with_elements)
            digests, parts = set(filter(None, answers.values())), cuts(start, stop)
            differing = [at for at, *row in zip(parts, *digests, strict=False) if len(set(row)) > 1]
            if not differing or parts.step == 1:
                return differing[0] if differing else None
            start, stop = differing[0], min(differing[0] + parts.step, stop)
        return None

    def _first_uses(self, stop: int) -> dict[int, tuple[Made, ...]]:
        most = max(_LISTED // self._watcher.plan.size, 16)
        uses = self._watcher.ask_ranks(History.first_uses, stop, most)
        return {rank: each for rank, each in uses.items() if each and len(each) < most}

    def _surplus(self, id_: int, seq: int) -> Mismatch:
        spans = self._capture(id_)
        skipped = [rank for rank, span in spans.items() if span[1] == seq]
        return Mismatch(id_, "how many collectives to make", skipped, self._made_at(seq), seq)

    def members_of(self, mismatch: Mismatch) -> tuple[str, dict[int, bool]]:
        """Return the context's label, and whether each member has reached the call."""
        answers = self._watcher.ask_ranks(LocalRank.members, {mismatch.context})
        members = {rank: each[0] for rank, each in answers.items() if each}
        label = next((each.label for each in members.values()), "a communicator")
        return label, {rank: each.seq > mismatch.seq for rank, each in members.items()}


def _unbalanced(sums: Iterable[Sums], progress: Mapping[int, Progress]) -> list[tuple[int, int]]:
    """Return each context and point at which all members' balances are known, and don't cancel."""
    balances, members = Counter[tuple[int, int]](), Counter[tuple[int, int]]()
    for each in sums:
        balances[each[:2]] += each.balance
        members[each[:2]] += each.members
    whole = [key for key, count in members.items() if count == progress[key[0]].size]
    return sorted(key for key in whole if balances[key] % MODULUS)


def _judge(id_: int, made: dict[int, Made], stop: int) -> Mismatch | None:
    subject, odd = odd_ones({rank: each.signature for rank, each in made.items()}, True)
    seq = max((each.seq for each in made.values()), default=stop)
    return Mismatch(id_, subject, odd, made, seq) if subject else None


def _first_novelty(uses: Mapping[int, tuple[Made, ...]], with_elements: bool) -> dict[int, Made]:
    """Return the first call that only some ranks ever made, and the others' likeliest there."""

    def key(made: Made) -> Signature:
        return made.signature if with_elements else made.signature._replace(element=0)

    lists = set(uses.values())
    common = set.intersection(*({key(made) for made in each} for each in lists)) if lists else ()
    novel = [made for each in lists for made in each if key(made) not in common]
    if not novel:
        return {}
    first = min(novel, key=lambda made: made.seq)

    def likeness(made: Made) -> tuple[bool, bool, int]:
        is_alike = kind_of(made.signature.call) == kind_of(first.signature.call)
        return made.seq == first.seq, is_alike, made.seq

    earlier = {rank: [m for m in each if m.seq <= first.seq] for rank, each in uses.items()}
    return {rank: max(each, key=likeness) for rank, each in earlier.items() if each}
