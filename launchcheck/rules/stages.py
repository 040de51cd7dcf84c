"""Turns the probe's progress through a stage into a check's status."""

from collections.abc import Callable

from launchcheck.model.report import Check
from launchcheck.model.trial import Trial
from launchcheck.model.words import listed
from launchcheck.rules.blame import is_jobs_fault
from launchcheck.rules.case import Case

CHECK_OF_STAGE = {
    "start": "ranks", "packages": "imports", "driver": "devices", "import": "imports", "extensions": "imports", "device": "devices", "kernel": "kernels",
    "memory": "memory", "events": "events", "rendezvous": "allreduce", "allreduce": "allreduce", "async": "async",
    "bandwidth": "bandwidth", "horovod": "horovod", "mpi": "mpi", "teardown": "ranks",
}  # fmt: skip


def stage_check(case: Case, stage: str, detail: Callable[[Trial], str], unwanted: str = "") -> Check:
    """`unwanted` says why a trial would leave this stage out."""
    name, trial = CHECK_OF_STAGE[stage], case.trial
    if trial is None:
        if not case.starts_ranks:
            return Check(name, "skipped", case.why_no_ranks or "a static check starts no rank")
        if case.plan.not_understood:
            return Check(name, "skipped", f"not understood: {listed(case.plan.not_understood)}", unfinished=True)
        return Check(name, "skipped", "no rank was started", unfinished=bool(case.plan.ranks))
    if stage not in trial.stages:
        no_python = not (case.plan.program and case.plan.program.interpreter)
        return Check(name, "skipped", "the program is not Python" if no_python else unwanted)
    if trial.passed(stage):
        return Check(name, "pass", detail(trial))
    reasons = [rank.skipped[stage] for rank in trial.ranks if stage in rank.skipped]
    if reasons:
        return Check(name, "skipped", reasons[0])
    failed = any(
        rank.broke and CHECK_OF_STAGE.get(rank.stage or "") == name and is_jobs_fault(rank) for rank in trial.ranks
    )
    return Check(name, "skipped", "the ranks did not get through it", unfinished=not failed)
