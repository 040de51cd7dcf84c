"""Finds bad members of a group, hosts or GPUs, by trying them in pairs.

A member is good once it has passed with anyone. It is bad when it has failed with two good ones and passed with none,
so that one bad link blames neither end. A link is bad when its two good ends fail together twice.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Generic, TypeVar

Member = TypeVar("Member", bound=Hashable)
_ROUNDS_WITHOUT_A_PASS = 3


class Pairing(Generic[Member]):
    def __init__(
        self,
        members: Sequence[Member],
        outcomes: Sequence[tuple[Member, Member, bool]],
        closed: Iterable[Iterable[Member]] = (),
    ) -> None:
        """Each outcome is two members, and whether they passed together. `closed` are pairs that are not to be tried."""
        self._members = members
        self._closed = set(map(frozenset, closed))
        tried = [(one, other) for one, other, _ in outcomes]
        passed = {frozenset((one, other)) for one, other, ok in outcomes if ok}
        self._tries = Counter(map(frozenset, tried))
        self._turns = Counter(member for pair in tried for member in pair)
        self.good = {member for pair in passed for member in pair}
        self.failed = list({frozenset(pair): pair for pair in tried if frozenset(pair) not in passed}.values())

    @cached_property
    def bad(self) -> list[Member]:
        failures = Counter(one for pair in self.failed for one, other in (pair, pair[::-1]) if other in self.good)
        return [member for member in self._members if member not in self.good and failures[member] >= 2]

    @cached_property
    def _between_good(self) -> list[tuple[Member, Member]]:
        return [pair for pair in self.failed if self.good.issuperset(pair)]

    @cached_property
    def links(self) -> list[tuple[Member, Member]]:
        """The bad ones."""
        return [pair for pair in self._between_good if self._tries[frozenset(pair)] > 1]

    @property
    def covers_every_pair(self) -> bool:
        return len(self._tries) == len(self._members) * (len(self._members) - 1) // 2

    def next_round(self, every_pair: bool = False) -> list[tuple[Member, Member]]:
        """Pairs with no member in common; none when there is no more to learn."""
        rounds = max(self._turns.values(), default=0)
        if every_pair and not self.covers_every_pair:
            return self.untried_round()
        if not self.good and rounds >= _ROUNDS_WITHOUT_A_PASS:
            return []
        if pairs := list(self.follow_ups()):
            return pairs
        return [] if self.failed or rounds > (len(self._members) - 1).bit_length() else self.untried_round()

    def follow_ups(self) -> Iterator[tuple[Member, Member]]:
        """Repeats each link that failed once, and gives each undecided member a new partner, a good one if possible."""
        members, busy = set(self._members), set[Member]()
        for pair in self._between_good:
            is_open = self._tries[frozenset(pair)] == 1 and frozenset(pair) not in self._closed
            if is_open and members.issuperset(pair) and busy.isdisjoint(pair):
                busy.update(pair)
                yield pair
        settled = self.good | set(self.bad)
        unsettled = sorted((each for each in self._members if each not in settled), key=lambda each: -self._turns[each])
        free = dict.fromkeys([*(each for each in self._members if each in self.good and each not in busy), *unsettled])
        for member in unsettled:
            if member in free:
                del free[member]
                for partner in free:
                    if self._is_untried((member, partner)):
                        del free[partner]
                        yield member, partner
                        break

    def _is_untried(self, pair: tuple[Member, Member]) -> bool:
        return frozenset(pair) not in self._tries and frozenset(pair) not in self._closed

    def untried_round(self) -> list[tuple[Member, Member]]:
        for pairs in _round_robin(self._members):
            if untried := [pair for pair in pairs if self._is_untried(pair)]:
                return untried
        return []


def _round_robin(members: Sequence[Member]) -> Iterator[list[tuple[Member, Member]]]:
    """Rounds in which each member meets each other once, by the circle method.

    An odd number of members stand in a circle. Each in turn meets the one outside it, or sits out if there is none,
    and the rest pair off across the circle.
    """
    circle = len(members) if len(members) % 2 else len(members) - 1
    for turn in range(circle):
        across = [((turn + step) % circle, (turn - step) % circle) for step in range(1, circle // 2 + 1)]
        indexes = map(sorted, [(turn, circle), *across])
        yield [(members[one], members[other]) for one, other in indexes if other < len(members)]
