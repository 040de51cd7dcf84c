"""Follows the beats of a watched job. What it keeps grows with the ranks, and not with time."""

from collections.abc import Hashable
from dataclasses import dataclass, replace

from launchcheck.analysis.stalls import late_folds, one_for_each_rank, stall_among, straggler_among, unseen_ranks
from launchcheck.logs.classify import is_follow_on
from launchcheck.model.watch import Beat, RankState, Stall, Straggler
from launchcheck.model.words import numbered

_SLOW_PERIODS = 3  # in a row
_MOST_GONE = 16
_WRITING_BYTES = 2**20


@dataclass
class _Process:
    beat: Beat
    written_bytes: int  # when it last began a collective
    silent_s: float = 0.0


def _progress(beat: Beat) -> object:
    return beat.collectives, beat.spot.call if beat.spot.is_a_collective else ""


class Tracker:
    def __init__(self, stall_s: float) -> None:
        self._stall_s, self._period_s = stall_s, min(20.0, max(2.0, stall_s / _SLOW_PERIODS))
        self._live: dict[Hashable, _Process] = {}
        self._ended: dict[int | None, Beat] = {}  # by rank
        self._in_period_s, self._has_moved = 0.0, False
        self._at_periods_start: dict[int | None, Beat] = {}
        self._suspects: list[Straggler] = []
        self.quiet_s = 0.0  # since any rank began a collective
        self.gone: list[Beat] = []
        self.most_ranks = 0
        self.has_a_group = False
        self._moved_since_the_stall: set[int | None] = set()

    def hear(self, who: Hashable, beat: Beat) -> None:
        process = self._live.get(who)
        is_joining = (beat.has_group or beat.spot.is_a_collective) and not (process and process.beat.has_group)
        if is_joining and beat.rank in self._ended:
            self._ended, self.gone = {}, []  # the launcher has started the ranks again
        written_bytes = process.written_bytes if process else beat.written_bytes
        if _progress(beat) != _progress(process.beat if process else Beat()):
            self.quiet_s, self._has_moved, written_bytes = 0.0, True, beat.written_bytes
            self._moved_since_the_stall |= {beat.rank}
        self._live[who] = _Process(beat, written_bytes)
        self.has_a_group |= beat.has_group
        if beat.state == RankState.ENDED:
            self.lose(who)

    def lose(self, who: Hashable) -> None:
        if process := self._live.pop(who, None):
            beat = (
                process.beat if process.beat.state == RankState.ENDED else replace(process.beat, state=RankState.LOST)
            )
            if beat.has_group:
                self._ended[beat.rank] = replace(beat, error="")
            is_telling = bool(beat.error) and (beat.rank is None or not is_follow_on(beat.error))
            if (beat.has_group or beat.error) and len(self.gone) < _MOST_GONE * (1 + is_telling):
                self.gone.append(beat)

    def tick(self, seconds: float) -> None:
        self.quiet_s += seconds
        self._in_period_s += seconds
        for process in self._live.values():
            process.silent_s += seconds
        self.most_ranks = max(self.most_ranks, len({each.beat.rank for each in self._live.values()} - {None}))
        if self._in_period_s >= self._period_s and self._has_moved:
            ranks = [each for each in self.ranks() if each.has_group and each.state == RankState.LIVE]
            slow = straggler_among(ranks, self._at_periods_start) if self._at_periods_start else None
            earlier = [each for each in self._suspects if slow and each.rank == slow.rank]
            self._suspects = [*earlier, slow][-_SLOW_PERIODS:] if slow else []
            self._at_periods_start = {each.rank: each for each in ranks}
            self._in_period_s, self._has_moved = 0.0, False

    def ranks(self) -> list[Beat]:
        live = [
            replace(each.beat, state=RankState.SILENT) if each.silent_s > 2.5 * max(1, each.beat.size / 1000) else each.beat
            for each in self._live.values()
        ]  # fmt: skip
        return one_for_each_rank([*live, *self._ended.values()])

    def is_quiet(self) -> bool:
        """Without numbers, many collectives on one line could not be told from one that lasts."""
        return self.quiet_s >= max(self._stall_s, 3) and not self._lacks_numbers()

    def _lacks_numbers(self) -> bool:
        return any(each.beat.has_group and not each.beat.collectives for each in self._live.values())

    def stall(self, ranks: list[Beat]) -> Stall | None:
        writing = [each.beat.rank for each in self._live.values() if each.beat.written_bytes - each.written_bytes > _WRITING_BYTES]  # fmt: skip
        self._moved_since_the_stall = set()
        return stall_among(ranks, self.quiet_s, writing)

    def has_gone_on(self, stall: Stall) -> bool:
        """Ranks that give up at torch's timeout move too. So the late one must have, and nobody may have failed."""
        late = {rank for fold in late_folds(stall) or stall.folds for rank in fold.ranks}
        return late <= self._moved_since_the_stall and not any(each.error and each.has_group for each in self.gone)

    def straggler(self) -> Straggler | None:
        return self._suspects[-1] if len(self._suspects) == _SLOW_PERIODS else None

    def limits(self) -> list[str]:
        """What is not watched, once the group has had time to form."""
        ranks = [each for each in self.ranks() if each.has_group]
        found = [
            "hangs are not watched: this torch or its back end does not number its collectives"
        ] * self._lacks_numbers()
        if unseen := unseen_ranks(ranks):
            found.append(f"nothing is heard from {numbered('rank', unseen)}; put launchcheck --watch inside the job, in front of each host's launch")  # fmt: skip
        return found
