"""Words for where a running rank stands."""

from collections.abc import Iterator, Sequence

from launchcheck.model.report import Placement
from launchcheck.model.watch import Fold, RankState, Spot
from launchcheck.model.words import host_ranges, numbered

_MOST_FOLDS = 6
_STATES = {
    RankState.LIVE: "at",
    RankState.SILENT: "silent (stopped, frozen, or keeping Python's lock), last seen at",
    RankState.STOPPED: "stopped by a signal, at",
    RankState.ENDED: "ended, last seen at",
    RankState.LOST: "killed, last seen at",
}


def who(ranks: Sequence[int], hosts: Sequence[str], placements: Sequence[Placement]) -> str:
    own = set(ranks)
    gpus = [each.index for each in placements if each.rank in own and each.index is not None]
    on_gpus = f" ({numbered('GPU', gpus)})" if gpus and len(set(hosts)) == 1 else ""
    return f"{numbered('rank', ranks)} on {host_ranges(hosts)}{on_gpus}"


def line_of(spot: Spot) -> str:
    return ": ".join(filter(None, [*spot.stack[:1], spot.source])) or "an unknown line"


def spot_lines(spot: Spot) -> Iterator[str]:
    """What there is to say besides the line itself."""
    if spot.inside:
        yield f"  inside {spot.inside}"
    if spot.stack[1:]:
        yield f"  called from {', '.join(spot.stack[1:4])}"


def fold_lines(folds: Sequence[Fold], culprits: Sequence[Fold]) -> Iterator[str]:
    """The culprits first."""
    ordered = [*culprits, *(fold for fold in folds if fold not in culprits)]
    for fold in ordered[:_MOST_FOLDS]:
        doing = f"in {fold.spot.call or 'a collective'}, at" if fold.waits else _STATES[fold.state]
        yield f"{numbered('rank', fold.ranks)} {doing} {line_of(fold.spot)}"
        yield from spot_lines(fold.spot) if fold in culprits else ()
    if ordered[_MOST_FOLDS:]:
        yield f"{numbered('rank', (rank for fold in ordered[_MOST_FOLDS:] for rank in fold.ranks))} elsewhere"
