"""Workers that the program starts itself."""

from collections.abc import Iterator

from launchcheck.model.report import Check
from launchcheck.model.words import count
from launchcheck.rules.case import Case
from launchcheck.rules.diagnosis import Diagnosis, incomplete


def probes_workers(case: Case) -> bool:
    """Whether the probe can start ranks as the program would."""
    plan = case.plan
    workers = plan.program.workers if plan.program else None
    is_alone = len(plan.ranks) == 1 and not (plan.task_of or plan.launcher_argv)
    return bool(workers and workers.one_a_gpu and is_alone and case.own_visible is None)


def checks(case: Case) -> Iterator[Check]:
    workers = case.plan.program.workers if case.plan.program else None
    if workers is None:
        return
    if not probes_workers(case):
        yield Check("workers", "skipped", f"{workers.call} starts them ({workers.place})", unfinished=True)
    elif case.trial is None:
        yield Check("workers", "skipped", f"{workers.call} starts them ({workers.place})")
    elif case.trial.purpose == "spawn" and case.trial.finished:
        yield Check("workers", "pass", f"{count(len(case.trial.ranks), 'rank')}, as {workers.place} starts them")


def findings(case: Case) -> Iterator[Diagnosis]:
    workers = case.plan.program.workers if case.plan.program else None
    if workers and not probes_workers(case):
        lines = [f"{workers.call} ({workers.place}) starts workers of its own, which were not checked"]
        yield incomplete(
            "workers", lines, "to try one rank a GPU: launchcheck check -- torchrun --nproc-per-node gpu PROGRAM"
        )
