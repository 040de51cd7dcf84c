"""Decides from the evidence so far what to try next. A pure function."""

import sys
from dataclasses import replace

from launchcheck.analysis.case import Case
from launchcheck.analysis.rehearsal import is_due
from launchcheck.model.enums import Level
from launchcheck.model.evidence import Evidence
from launchcheck.model.node import ABSENT
from launchcheck.model.program import Program
from launchcheck.model.stages import Stage
from launchcheck.model.trial import Trial, TrialSpec
from launchcheck.rules.judge import stopping_codes
from launchcheck.strategy.isolation import isolating_trials
from launchcheck.strategy.load import load_trials
from launchcheck.strategy.specs import (
    import_trial,
    inspection,
    job_trial,
    rehearsal,
    should_ask_the_driver,
)

_SAME_ELSEWHERE = {"network-interface", "data-path-missing"}  # perhaps: the culprit is known once all hosts are asked
_DRIVER_KNOWS = {"no-visible-gpu", "device-ordinal-out-of-range", "driver-library-mismatch", "fabric-manager-down"}


def next_trials(evidence: Evidence) -> list[TrialSpec]:
    """One round. Empty when there is no more to learn."""
    program = evidence.plan.program
    if program is None or not _can_start(evidence):
        return []
    case = Case(evidence)
    if case.trial:
        return _after_the_jobs_trial(case, case.trial, program)
    if len(case.hosts) < len(evidence.plan.hosts) and not evidence.request.inventory:
        return []
    errors = stopping_codes(evidence)
    if evidence.copies > 1:  # each has had its own inspection
        return [] if errors else [job_trial(evidence)]
    if _is_ready_for_ranks(case, program, errors):
        return [job_trial(evidence)]
    return _inspections(case, program, errors)


def next_inspections(evidence: Evidence) -> list[TrialSpec]:
    """What one of several copies in a job can try before they have met."""
    program = evidence.plan.program
    if program is None or not _can_start(evidence):
        return []
    return _inspections(Case(evidence), program, stopping_codes(evidence))


def _is_ready_for_ranks(case: Case, program: Program, errors: set[str]) -> bool:
    if errors or not case.request.level.starts_ranks:
        return False
    if program.interpreter:
        return bool(case.evidence.trials)  # it has been inspected
    # launchcheck's own Python stands in for a program that has none.
    return not any(node.path_state(sys.executable) in ABSENT for node in case.evidence.nodes)


def _inspections(case: Case, program: Program, errors: set[str]) -> list[TrialSpec]:
    trials = case.evidence.trials
    if not trials:
        return [inspection(case, program)] if program.interpreter and _may_go_on(case, errors) else []
    if case.request.level.starts_ranks and not errors:
        return []
    # No rank will load torch. One process does, so that all that is wrong with the software is told at once.
    is_due_once = len(trials) == 1 and trials[0].finished and not errors & _DRIVER_KNOWS
    return [import_trial(case, program)] if is_due_once else []


def _after_the_jobs_trial(case: Case, trial: Trial, program: Program) -> list[TrialSpec]:
    may_isolate = case.can_pair_hosts or not trial.finished
    if may_isolate and (specs := isolating_trials(case, job_trial(case.evidence))):
        return specs
    if _may_load_the_gpus(case, trial) and (specs := load_trials(case, trial.hosts)):
        return specs
    return [rehearsal(case, program)] if is_due(case) and not stopping_codes(case.evidence) else []


def _may_load_the_gpus(case: Case, trial: Trial) -> bool:
    can_fork_ranks = case.can_pair_hosts or len(trial.hosts) == 1
    return trial.finished and trial.passed(Stage.DEVICE) and can_fork_ranks


def needs_agents(evidence: Evidence, is_a_task: bool) -> bool:
    """Copies inside a job must meet even to say that one of them has a mistake."""
    plan = evidence.plan
    if evidence.request.level == Level.PLAN:
        return False
    may_have_peers = is_a_task or (plan.group and plan.group.most_hosts > 1)
    return bool(may_have_peers or next_trials(evidence) or (plan.remote and wants_survey(evidence)))


def wants_survey(evidence: Evidence) -> bool:
    """Also when Slurm has started no step: a host that is down may be why."""
    plan = evidence.plan
    if evidence.request.inventory or plan.unnamed_hosts:
        return False
    can_start = _can_start(replace(evidence, plan=replace(plan, static_because=None)))
    return can_start and _may_go_on(Case(evidence), stopping_codes(evidence) - _SAME_ELSEWHERE)


def _may_go_on(case: Case, errors: set[str]) -> bool:
    """An error ends the check, unless it rests on a reading of the GPUs that the driver can confirm or refute."""
    return not errors or (errors <= _DRIVER_KNOWS and should_ask_the_driver(case))


def may_probe(evidence: Evidence) -> bool:
    return _can_start(evidence) and not stopping_codes(evidence)


def _can_start(evidence: Evidence) -> bool:
    plan, request = evidence.plan, evidence.request
    if request.level == Level.PLAN or request.passed_before:
        return False
    if evidence.interrupted or evidence.absences or evidence.absent:
        return False
    if plan.program is None or not plan.ranks:
        return False
    if plan.container and (not plan.is_inside_a_container or (evidence.visit and evidence.visit.failures)):
        return False
    missing = any(mistake.code == "program-not-found" for mistake in plan.mistakes)
    return not (missing or plan.not_understood or plan.static_because)
