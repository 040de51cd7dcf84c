"""Turns the probe's progress through a stage into a check's status."""

from collections.abc import Callable

from launchcheck.analysis.case import Case
from launchcheck.analysis.culprits import is_jobs_fault
from launchcheck.analysis.group import NO_TORCH, does_without_torch
from launchcheck.model.enums import CheckStatus
from launchcheck.model.report import Check
from launchcheck.model.stages import Stage
from launchcheck.model.trial import Trial
from launchcheck.model.words import listed


def stage_check(case: Case, stage: Stage, detail: Callable[[Trial], str], unwanted: str = "") -> Check:
    """`detail` words a pass. `unwanted` says why a trial would leave this stage out."""
    name, trial = stage.info.check, case.trial
    if trial is None:
        return _without_a_trial(case, name)
    if stage not in trial.stages:
        no_python = not (case.plan.program and case.plan.program.interpreter)
        if stage.info.package == "torch" and does_without_torch(case.plan):
            unwanted = NO_TORCH
        return Check(name, CheckStatus.SKIPPED, "the program is not Python" if no_python else unwanted)
    if trial.passed(stage):
        return Check(name, CheckStatus.PASS, detail(trial))
    reasons = [rank.skipped[stage] for rank in trial.ranks if stage in rank.skipped]
    if reasons:
        return Check(name, CheckStatus.SKIPPED, reasons[0])
    failed = any(
        rank.broke and rank.stage and rank.stage.info.check == name and is_jobs_fault(rank) for rank in trial.ranks
    )
    return Check(name, CheckStatus.SKIPPED, "the ranks did not get through it", unfinished=not failed)


def _without_a_trial(case: Case, name: str) -> Check:
    if not case.starts_ranks:
        return Check(name, CheckStatus.SKIPPED, case.why_no_ranks or "a static check starts no rank")
    if case.plan.not_understood:
        return Check(name, CheckStatus.SKIPPED, f"not understood: {listed(case.plan.not_understood)}", unfinished=True)
    return Check(name, CheckStatus.SKIPPED, "no rank was started", unfinished=bool(case.plan.ranks))
