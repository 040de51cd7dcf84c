"""The part of a check that starts processes: the survey, and then trials until no more are wanted."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

from launchcheck.engines.engine import Engine
from launchcheck.engines.fallback import WithFallback
from launchcheck.engines.in_process import InProcess
from launchcheck.engines.runner import run_trials
from launchcheck.model.activity import Activity
from launchcheck.model.enums import Level, Purpose
from launchcheck.model.evidence import Evidence
from launchcheck.model.stages import Stage
from launchcheck.model.trial import TrialSpec
from launchcheck.model.words import count
from launchcheck.strategy.next_trials import may_probe, next_trials, wants_survey
from launchcheck.workflows.steps.survey import survey_hosts

_SHORTEST_ROUND_S = 9.0  # with less, a slow start could pass for a hang
_INSPECTIONS_SHARE = 0.3  # of the time, where ranks are to follow
_DOING = {
    Purpose.INSPECT: "looking at the job's Python",
    Purpose.REHEARSAL: "rehearsing the program",
    Purpose.RETRY: "trying a workaround",
    Purpose.HOST: "trying each host",
    Purpose.HOST_PAIR: "trying pairs of hosts",
    Purpose.GPU_PAIR: "trying pairs of GPUs",
    Purpose.ALONE: "trying each host",
    Purpose.SPEED: "timing the slow ones again",
    Purpose.BURN: "holding the load",
}


def gather_from_outside(evidence: Evidence, engine: Engine) -> Evidence:
    """Where this is the job's only copy of launchcheck."""
    with WithFallback(engine) as engines:
        if evidence.plan.remote and wants_survey(evidence):
            evidence = add_survey(engines, evidence)
        elif evidence.request.level.starts_ranks and len(evidence.plan.hosts) == 1 and may_probe(evidence):
            engines.engine.warm_up()
        return add_trials(engines, evidence)


def add_survey(engines: WithFallback, evidence: Evidence) -> Evidence:
    evidence = engines.attempt(lambda engine, known: engine.reach_other_hosts(known), evidence)
    return evidence if evidence.interrupted else engines.attempt(survey_hosts, evidence)


def add_trials(
    engines: WithFallback, evidence: Evidence, next_round: Callable[[Evidence], list[TrialSpec]] = next_trials
) -> Evidence:
    job = engines.engine.job
    while specs := next_round(evidence):
        if specs[0].members and job.left_s() < _SHORTEST_ROUND_S:
            break
        run = functools.partial(_run_round, specs)
        if specs[0].purpose == Purpose.INSPECT and len(engines.engine.environments) == 1 and job.agent is None:
            with WithFallback(InProcess(job)) as local:  # at once, while the engine may still be starting
                evidence = local.attempt(run, evidence)
        else:
            evidence = engines.attempt(run, evidence)
    return evidence


def _run_round(specs: Sequence[TrialSpec], engine: Engine, evidence: Evidence) -> Evidence:
    purpose, share = specs[0].purpose, 1.0
    if purpose != Purpose.INSPECT:
        engine.before_ranks(evidence, specs[0])
        evidence = replace(evidence, engine=evidence.engine or engine.name)
    elif evidence.request.level != Level.STATIC:
        share = _INSPECTIONS_SHARE
    doing = _DOING.get(purpose, f"probing {count(specs[0].config.size, 'rank')}")
    if purpose == Purpose.HOST_PAIR and evidence.plan.cluster_hosts:
        doing += f" ({sum(trial.purpose == purpose for trial in evidence.trials)} done)"
    timeout_s = engine.job.left_s() * share
    if enough_s := specs[0].enough_s:
        burn_s = min(timeout_s, specs[0].config.burn_s) if purpose == Purpose.BURN else 0
        spare_s = timeout_s - burn_s
        timeout_s = burn_s + min(max(enough_s, spare_s / 3), spare_s / 2)

    def show(stage: Stage) -> None:
        has_stages = purpose != Purpose.REHEARSAL
        engine.job.show(Activity(doing, stage if has_stages else None, starts_ranks=purpose != Purpose.INSPECT))

    trials = run_trials(engine, specs, timeout_s, show)
    return engine.with_losses(replace(evidence, trials=(*evidence.trials, *trials)))
