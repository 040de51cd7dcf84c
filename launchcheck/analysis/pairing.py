"""Finds bad members of a group, hosts or GPUs, by trying them in pairs.

A member is good once it has passed with anyone. It is bad when it has failed with two good ones and passed with none,
so that one bad link convicts neither end. A link is bad when its two good ends fail together twice.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import Generic, TypeVar

Member = TypeVar("Member", bound=Hashable)
_ROUNDS_WITHOUT_A_PASS = 3


class Pairing(Generic[Member]):
    def __init__(self, members: Sequence[Member], outcomes: Sequence[tuple[Member, Member, bool]]) -> None:
        self._members = members
        self._tries = Counter(frozenset(outcome[:2]) for outcome in outcomes)
        self._turns = Counter(member for outcome in outcomes for member in outcome[:2])
        passed = {frozenset((one, other)) for one, other, ok in outcomes if ok}
        self.failed = list(
            {
                frozenset(pair): pair for pair in (outcome[:2] for outcome in outcomes) if frozenset(pair) not in passed
            }.values()
        )
        self.good = {member for pair in passed for member in pair}
        witnesses = Counter(one for pair in self.failed for one, other in (pair, pair[::-1]) if other in self.good)
        self.bad = [member for member in members if member not in self.good and witnesses[member] >= 2]
        self._between_good = [pair for pair in self.failed if self.good.issuperset(pair)]
        self.links = [pair for pair in self._between_good if self._tries[frozenset(pair)] > 1]

    @property
    def covers_every_pair(self) -> bool:
        return len(self._tries) == len(self._members) * (len(self._members) - 1) // 2

    def next_round(self, every_pair: bool = False) -> list[tuple[Member, Member]]:
        """Pairs with no member in common; none when there is no more to learn."""
        rounds = max(self._turns.values(), default=0)
        if every_pair and not self.covers_every_pair:
            return self._untried_round()
        if not self.good and rounds >= _ROUNDS_WITHOUT_A_PASS:
            return []
        if pairs := list(self._follow_ups()):
            return pairs
        return [] if self.failed or rounds > (len(self._members) - 1).bit_length() else self._untried_round()

    def _follow_ups(self) -> Iterator[tuple[Member, Member]]:
        busy: set[Member] = set()
        for pair in self._between_good:
            if pair not in self.links and busy.isdisjoint(pair):
                busy.update(pair)
                yield pair
        settled = self.good | set(self.bad)
        unsettled = sorted((each for each in self._members if each not in settled), key=lambda each: -self._turns[each])
        free = dict.fromkeys([*(each for each in self._members if each in self.good and each not in busy), *unsettled])
        for member in unsettled:
            if member in free:
                del free[member]
                for partner in free:
                    if frozenset((member, partner)) not in self._tries:
                        del free[partner]
                        yield member, partner
                        break

    def _untried_round(self) -> list[tuple[Member, Member]]:
        """The next round of a round-robin tournament."""
        members = self._members
        seats = len(members) + len(members) % 2 - 1
        for turn in range(seats):
            places = [
                (turn, seats),
                *(((turn + step) % seats, (turn - step) % seats) for step in range(1, seats // 2 + 1)),
            ]
            pairs = [(members[one], members[other]) for one, other in map(sorted, places) if other < len(members)]
            if untried := [pair for pair in pairs if frozenset(pair) not in self._tries]:
                return untried
        return []
