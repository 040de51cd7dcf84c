"""Workers that the program starts itself."""

from collections.abc import Iterator

from launchcheck.analysis.case import Case
from launchcheck.analysis.workers import probes_workers
from launchcheck.model.enums import CheckStatus, Purpose
from launchcheck.model.report import Check
from launchcheck.model.words import count
from launchcheck.rules.diagnosis import Diagnosis, incomplete


def checks(case: Case) -> Iterator[Check]:
    workers = case.plan.program.workers if case.plan.program else None
    if workers is None:
        return
    if not probes_workers(case):
        yield Check("workers", CheckStatus.SKIPPED, f"{workers.call} starts them ({workers.place})", unfinished=True)
    elif case.trial is None:
        yield Check("workers", CheckStatus.SKIPPED, f"{workers.call} starts them ({workers.place})")
    elif case.trial.purpose == Purpose.SPAWN and case.trial.finished:
        yield Check(
            "workers", CheckStatus.PASS, f"{count(len(case.trial.ranks), 'rank')}, as {workers.place} starts them"
        )


def findings(case: Case) -> Iterator[Diagnosis]:
    workers = case.plan.program.workers if case.plan.program else None
    if workers and not probes_workers(case):
        lines = [f"{workers.call} ({workers.place}) starts workers of its own, which were not checked"]
        yield incomplete(
            "workers", lines, "to try one rank a GPU: launchcheck check -- torchrun --nproc-per-node gpu PROGRAM"
        )
