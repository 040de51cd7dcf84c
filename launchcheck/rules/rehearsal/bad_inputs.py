"""Bad values that the rehearsal's hook saw go into an operator, and data loaders with nothing in them."""

from collections.abc import Iterator, Sequence

from launchcheck.analysis.case import Case
from launchcheck.model.measurements import Sighting, SightingKind
from launchcheck.model.trial import Trial
from launchcheck.model.words import numbered
from launchcheck.rules.diagnosis import OBSERVED, Diagnosis, Impact, diagnosis

CODE_OF_SIGHTING = {
    SightingKind.INDEX: "index-out-of-range",
    SightingKind.DTYPE: "dtype-mismatch",
    SightingKind.SIZE: "int32-overflow",
    SightingKind.EMPTY: "data-path-missing",
}


def survived(case: Case, trial: Trial, trained_nothing: bool) -> Iterator[Diagnosis]:
    """Those that raised no exception. An empty loader is an error all the same if the program then made no step."""
    for kind in CODE_OF_SIGHTING:
        seen = [
            (rank.rank, each)
            for rank in trial.ranks
            for each in rank.sightings
            if each.kind == kind and not each.raised
        ]
        if seen:
            yield bad_input(case, seen, failed=kind == SightingKind.EMPTY and trained_nothing)


def bad_input(case: Case, seen: Sequence[tuple[int, Sighting]], failed: bool) -> Diagnosis:
    """`seen` holds ranks with their sightings, all of one kind. The first one's place is reported."""
    _, first = seen[0]
    ranks = sorted({rank for rank, each in seen if each.place == first.place})
    lines = [
        f"{first.operator} on {numbered('rank', ranks)}: {first.text}",
        first.place,
        first.raised and "| " + first.raised.partition("\n")[0][:300],
        None
        if failed or first.kind == SightingKind.EMPTY
        else "It did not fail this time, but a kernel may not check.",
    ]
    code, impact = CODE_OF_SIGHTING[first.kind], Impact.STOPS if failed else Impact.HARMS
    return diagnosis(code, "rehearsal", OBSERVED, lines, impact=impact, ranks=ranks, hosts=case.host_of(ranks))
