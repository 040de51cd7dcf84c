"""Crashes and hangs in other trials than the job's own: a burn, or a cluster's hosts alone and in pairs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from launchcheck.analysis.case import Case
from launchcheck.analysis.culprits import how_it_broke, root_causes
from launchcheck.analysis.hangs import progress_of
from launchcheck.model.enums import Purpose
from launchcheck.model.trial import Trial, merge_trials, with_the_jobs_numbers
from launchcheck.rules.devices.phrases import rank_table
from launchcheck.rules.diagnosis import Diagnosis
from launchcheck.rules.ranks import crashes, hangs

_MOST_RANKS_SHOWN = 8


def faults_in(case: Case, trials: Sequence[Trial]) -> Iterator[Diagnosis]:
    """As if each had been the job's trial. Those that broke alike count as one."""
    finished = [trial for trial in trials if trial.finished and trial.purpose == Purpose.ALONE][:1]
    absent = {each.host for each in case.evidence.absences}
    alike: dict[object, list[Trial]] = {}
    for position, trial in enumerate(trials):
        # A missing host has its own finding, and the other ranks of its group only waited for it.
        if trial.finished or not (trial.purpose.has_no_group or absent.isdisjoint(trial.hosts)):
            continue
        trial = with_the_jobs_numbers(trial)
        trial = replace(trial, ranks=tuple(rank for rank in trial.ranks if rank.host not in absent))
        if not trial.finished:
            alike.setdefault(frozenset(map(how_it_broke, root_causes(trial))) or position, []).append(trial)
    for group in alike.values():
        if group[0].timed_out and len({progress_of(rank) for rank in group[0].ranks}) == 1:
            group += map(with_the_jobs_numbers, finished)  # another host shows that there was time enough
        as_the_jobs = Case(replace(case.evidence, trials=(replace(merge_trials(group), purpose=Purpose.JOB),)))
        for found in (*crashes.findings(as_the_jobs), *hangs.findings(as_the_jobs)):
            yield _with_its_gpus(as_the_jobs, found)


def _with_its_gpus(case: Case, found: Diagnosis) -> Diagnosis:
    """Nobody knows these ranks by their numbers."""
    if not 0 < len(found.ranks) <= _MOST_RANKS_SHOWN:
        return found
    places = [place for place in case.confirmed_placements() if place.rank in found.ranks and place.index is not None]
    return replace(found, details=(*found.details, rank_table(places))) if places else found
