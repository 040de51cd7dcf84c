"""From where each rank stands: who waits, and for whom."""

import re
import statistics
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from launchcheck.model.watch import Beat, Fold, RankState, Stall, Straggler

_GONE = (RankState.ENDED, RankState.LOST)
_SAVES = re.compile(r"(?i)sav(e|ing)|(write|dump)_?(checkpoint|ckpt)")
_LEAST_SAMPLES, _LEAST_MARGIN = 10, 0.15


def one_for_each_rank(beats: Sequence[Beat]) -> list[Beat]:
    """A rank's helpers have its number too, but not its group."""
    ranks: dict[int, Beat] = {}
    for beat in sorted(
        beats, key=lambda each: (not each.has_group, each.state in _GONE, not each.spot.is_a_collective)
    ):
        if beat.rank is not None:
            ranks.setdefault(beat.rank, beat)
    return [ranks[number] for number in sorted(ranks)]


def unseen_ranks(ranks: Sequence[Beat]) -> tuple[int, ...]:
    size = min(max((each.size for each in ranks), default=0), 10**6)
    return tuple(sorted(set(range(size)) - {each.rank for each in ranks}))


class Counts:
    """How the ranks' numbers of collectives compare. Gloo counts sends too, so a difference alone is no fault."""

    def __init__(self, ranks: Sequence[Beat]) -> None:
        self._least: dict[str, int] = {}
        self._most: dict[str, int] = {}
        for group, number in (entry for each in ranks for entry in each.collectives.items()):
            self._least[group] = min(number, self._least.get(group, number))
            self._most[group] = max(number, self._most.get(group, number))

    def is_ahead(self, rank: Beat) -> bool:
        return any(number > self._least[group] for group, number in rank.collectives.items())

    def is_behind(self, rank: Beat) -> bool:
        return any(number < self._most[group] for group, number in rank.collectives.items())


def stall_among(ranks: Sequence[Beat], seconds: float, writing: Collection[int | None] = ()) -> Stall | None:
    """For ranks that have begun no collective in that time. None if nobody waits: they have all paused."""
    counts = Counts(ranks)
    some_wait = any(each.spot.is_a_collective and each.state == RankState.LIVE for each in ranks)
    members: dict[Fold, list[Beat]] = {}
    for each in ranks:
        # A rank in backward may be at work. It waits if it has begun a collective that is not done.
        has_begun_one = counts.is_ahead(each) or (some_wait and not counts.is_behind(each))
        in_a_call = each.spot.is_a_collective or (bool(each.spot.call) and (has_begun_one or each.is_pending))
        waits = each.state == RankState.LIVE and (in_a_call or (each.is_pending and counts.is_ahead(each)))
        spot = replace(each.spot, inside="") if waits else each.spot
        is_writing = each.rank in writing and not waits
        members.setdefault(Fold((), (), spot, each.state, waits, counts.is_behind(each), is_writing), []).append(each)
    folds = [
        replace(fold, ranks=tuple(each.rank or 0 for each in alike), hosts=tuple({each.host: 0 for each in alike}))
        for fold, alike in members.items()
    ]
    return Stall(seconds, tuple(folds), unseen_ranks(ranks)) if any(fold.waits for fold in folds) else None


def late_folds(stall: Stall) -> list[Fold]:
    """Those outside every collective; of them, the ones that cannot come, or else that are behind."""
    outside = [fold for fold in stall.folds if not fold.waits]
    cannot_come = [fold for fold in outside if fold.state in (RankState.STOPPED, RankState.LOST)]
    alive = [fold for fold in outside if fold.state not in _GONE]
    return cannot_come or [fold for fold in alive if fold.is_behind] or alive or outside


def odd_folds(stall: Stall) -> list[Fold]:
    """Where all wait: those in another collective than most, and every fold where no majority agrees."""
    places: Counter[tuple[str, ...]] = Counter()
    for fold in stall.folds:
        places[(fold.spot.call, *fold.spot.stack[:1])] += len(fold.ranks)
    if len(places) == 1:
        is_one_sided = stall.folds[0].spot.call in ("send", "recv")  # all send, and nobody receives
        return [fold for fold in stall.folds if fold.is_behind or is_one_sided]
    (usual, most), (_, second) = places.most_common(2)
    return [fold for fold in stall.folds if most == second or (fold.spot.call, *fold.spot.stack[:1]) != usual]


def may_be_saving(fold: Fold) -> bool:
    by_name = _SAVES.search(" ".join([*(place.partition(" in ")[2] for place in fold.spot.stack), fold.spot.source, fold.spot.inside]))  # fmt: skip
    return fold.state in (RankState.LIVE, RankState.SILENT) and (fold.is_writing or bool(by_name))


def straggler_among(ranks: Sequence[Beat], earlier: Mapping[int | None, Beat]) -> Straggler | None:
    """The rank that has waited far less than the others since `earlier`, by more than sampling would explain."""
    shares, fewest = {}, 10**9
    for index, each in enumerate(ranks):
        before = earlier.get(each.rank, Beat())
        if (samples := each.samples - before.samples) >= _LEAST_SAMPLES and each.collectives != before.collectives:
            shares[index], fewest = (each.waiting_samples - before.waiting_samples) / samples, min(fewest, samples)
    if len(shares) < 2:
        return None
    index = min(shares, key=shares.__getitem__)
    own, slow = shares.pop(index), ranks[index]
    usual = statistics.median(shares.values())
    is_slow = usual - own >= max(_LEAST_MARGIN, 1.4 / fewest**0.5)
    return Straggler(slow.rank or 0, slow.host, slow.busiest, own, usual) if is_slow else None
