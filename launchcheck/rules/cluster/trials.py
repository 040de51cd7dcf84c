"""What a cluster's hosts showed alone and in pairs."""

from collections.abc import Iterator

from launchcheck.analysis.case import Case
from launchcheck.analysis.cluster import next_pairs, trials_for
from launchcheck.analysis.isolation import Isolation, outcome
from launchcheck.analysis.speed import Speeds
from launchcheck.model.enums import CheckStatus, PairStatus, Purpose
from launchcheck.model.report import Check
from launchcheck.model.words import count, host_ranges
from launchcheck.rules.diagnosis import Diagnosis, Impact, incomplete
from launchcheck.rules.network.isolation import between_hosts, blamed_on
from launchcheck.rules.network.slow_links import slow_parts
from launchcheck.rules.ranks.side_trials import faults_in


def checks(case: Case) -> Iterator[Check]:
    if not (case.plan.cluster_hosts and trials_for(case, Purpose.ALONE)):
        return
    isolation, hosts = Isolation(case), len(case.plan.hosts)
    pairs = isolation.pairs()
    tried = f"{len(pairs)} of {count(hosts * (hosts - 1) // 2, 'pair')} of hosts"
    if case.trial is None and next_pairs(case):
        yield Check("pairs", CheckStatus.SKIPPED, f"time ran out after {tried}", unfinished=True)
    elif failed := sum(pair.status == PairStatus.FAIL for pair in pairs):
        yield Check("pairs", CheckStatus.SKIPPED, f"{tried} were tried, and {failed} failed", unfinished=True)
    elif pairs:
        yield Check("pairs", CheckStatus.PASS, f"{tried}, at about {isolation.usual_gbps:.3g} GB/s")


def findings(case: Case) -> Iterator[Diagnosis]:
    if not case.plan.cluster_hosts:
        return
    pairs = trials_for(case, Purpose.HOST_PAIR)
    yield from faults_in(case, trials_for(case, Purpose.ALONE))
    yield from faults_in(case, trials_for(case, Purpose.JOB)[:-1])
    yield from _second_timing(case)
    yield from faults_in(case, [trial for trial in pairs if outcome(trial) is None])
    failed = [trial for trial in pairs if outcome(trial) is False]
    for part in between_hosts(case, Isolation(case)) if failed else ():
        ends = set(part.hosts)
        own = [trial for trial in failed if (ends.issuperset if part.links else ends.intersection)(trial.hosts)]
        if symptom := next((found for trial in own for found in faults_in(case, [trial])), None):
            yield blamed_on(part, case, symptom, "one such pair")
    if pairs:
        yield from slow_parts(case, Impact.HARMS)


def _second_timing(case: Case) -> Iterator[Diagnosis]:
    faults = list(faults_in(case, trials_for(case, Purpose.SPEED)))
    yield from faults
    named = {*(host for found in faults for host in found.hosts), *(each.host for each in case.evidence.absences)}
    if hosts := list(dict.fromkeys(each.card.host for each in Speeds(case).unsettled() if each.card.host not in named)):
        yield incomplete("speed", [f"{host_ranges(hosts)} seemed slow, and could not be timed again"], hosts=hosts)
