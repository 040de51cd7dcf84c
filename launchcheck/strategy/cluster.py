"""The rounds of a cluster check. Hosts at fault drop out, and the rest go on.

Each host is tried alone, then under load, then in pairs, and last the good ones all together.
"""

from dataclasses import replace

from launchcheck.analysis.case import Case
from launchcheck.analysis.cluster import next_pairs, trials_for, working_hosts
from launchcheck.model.enums import Level, Purpose
from launchcheck.model.evidence import Evidence
from launchcheck.model.stages import Stage
from launchcheck.model.trial import TrialSpec
from launchcheck.rules.cluster.lists import Sorting
from launchcheck.rules.judge import diagnose
from launchcheck.strategy.load import load_trials
from launchcheck.strategy.specs import import_trial, inspection, job_trial
from launchcheck.strategy.subsets import Subsets

_ROUND_S = 90.0
_TRIES_TOGETHER = 4  # each without the hosts that the last has shown to be at fault


def next_cluster_trials(evidence: Evidence) -> list[TrialSpec]:
    case, program = Case(evidence), evidence.plan.program
    if program is None or evidence.interrupted or not case.hosts:
        return []
    if not evidence.trials:
        return [inspection(case, program)]
    if evidence.request.level == Level.STATIC:
        return [import_trial(case, program)] if len(evidence.trials) == 1 else []
    if len(evidence.trials) == 1:
        return _each_host(case)
    if not trials_for(case, Purpose.ALONE):
        return load_trials(case, working_hosts(case))
    if case.trial:
        may_try_again = not case.trial.finished and len(trials_for(case, Purpose.JOB)) < _TRIES_TOGETHER
        return _all_together(case) if may_try_again else []
    has_begun_pairs = trials_for(case, Purpose.HOST_PAIR)
    return (not has_begun_pairs and load_trials(case, working_hosts(case))) or _pairs(case) or _all_together(case)


def _each_host(case: Case) -> list[TrialSpec]:
    """One whose fault is certain, or whose GPUs are in use, gets no rank."""
    found = diagnose(case)
    sorting = Sorting(case, [each for each in found if each.stops_the_job or each.code == "gpu-busy"])
    left_out = sorting.bad | sorting.undecided | {each.host for each in case.evidence.absences}
    hosts, job = [host for host in case.plan.hosts if host not in left_out], job_trial(case.evidence)
    subsets, is_thorough = Subsets(case, job), job.config.thorough

    def alone(host: str, purpose: Purpose) -> TrialSpec:
        ranks = subsets.ranks[host]
        stages = tuple(stage for stage in job.config.stages if stage != Stage.COLLECTIVES or len(ranks) > 1)
        spec = subsets.trial(purpose, ranks, stages=stages, thorough=is_thorough and purpose == Purpose.JOB)
        return replace(
            spec, patience_s=job.patience_s, config=replace(spec.config, times_collectives=purpose == Purpose.JOB)
        )

    if len(hosts) == 1:
        return [alone(hosts[0], Purpose.JOB)]
    return [replace(alone(host, Purpose.ALONE), enough_s=_ROUND_S) for host in hosts]


def _pairs(case: Case) -> list[TrialSpec]:
    pairs = next_pairs(case)
    if not pairs:
        return []
    subsets = Subsets(case, job_trial(case.evidence))
    return [replace(subsets.trial(Purpose.HOST_PAIR, subsets.ranks_on(pair)), enough_s=_ROUND_S) for pair in pairs]


def _all_together(case: Case) -> list[TrialSpec]:
    sorting = Sorting(case, diagnose(case))
    left_out = sorting.bad | sorting.undecided | sorting.ends_to_leave_out()
    hosts, job = [host for host in working_hosts(case) if host not in left_out], job_trial(case.evidence)
    if not hosts or (case.trial and not set(hosts) < set(case.trial.hosts)):
        return []
    subsets = Subsets(case, job)
    ranks = subsets.ranks_on(hosts)
    done = (Stage.SPEED,) if len(ranks) > 1 else (Stage.SPEED, Stage.COLLECTIVES)
    stages = tuple(stage for stage in job.config.stages if stage not in done)
    spec = subsets.trial(Purpose.JOB, ranks, stages=stages, thorough=job.config.thorough)
    return [replace(spec, patience_s=job.patience_s)]
