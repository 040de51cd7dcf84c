"""Ranks that were stuck or slow in the rehearsal. Either may only take long, so neither is an error."""

from collections.abc import Iterator

from launchcheck.analysis.case import Case
from launchcheck.analysis.stalls import one_for_each_rank, stall_among, straggler_among
from launchcheck.model.trial import Trial
from launchcheck.model.watch import Beat, Fold
from launchcheck.rules.diagnosis import OBSERVED, Diagnosis, diagnosis
from launchcheck.rules.watch import waiting
from launchcheck.rules.watch.phrases import line_of, spot_lines, who

_SHORTEST_S, _DOUBT = 3.0, "it may only take long"


def _ranks(trial: Trial) -> list[Beat]:
    return one_for_each_rank([each.beat for each in trial.ranks if each.beat])


def stuck(case: Case, trial: Trial) -> Iterator[Diagnosis]:
    ranks = _ranks(trial) or [each.beat for each in trial.ranks if each.beat][:1]
    still = [each for each in ranks if each.still_s >= _SHORTEST_S]
    if not still or any("importlib" in each.spot.inside for each in still):
        return
    seconds = min(each.still_s for each in still)
    if any(each.spot.call for each in still) and (stall := stall_among(ranks, seconds)):
        yield waiting.stalled(stall, "rehearsal", case.placements, _DOUBT)
        return
    alike = [each for each in still if each.spot == still[0].spot]
    fold = Fold(tuple(each.rank or 0 for each in alike), tuple({each.host: 0 for each in alike}), still[0].spot)
    headline = f"{who(fold.ranks, fold.hosts, case.placements)} stood on one line for {seconds:.0f} s"
    lines = [headline, line_of(fold.spot), *spot_lines(fold.spot)]
    yield diagnosis("rank-stuck", "rehearsal", OBSERVED, lines, waiting.fix_for(fold), doubt=_DOUBT, ranks=fold.ranks, hosts=fold.hosts)  # fmt: skip


def slow(case: Case, trial: Trial) -> Iterator[Diagnosis]:
    finished = one_for_each_rank([each.beat for each in trial.ranks if each.beat and each.finished])
    if straggler := straggler_among(finished, {}):
        yield waiting.slow(straggler, "rehearsal", case.placements)
