"""How much of the job was watched."""

from collections.abc import Iterator

from launchcheck.analysis.case import Case
from launchcheck.model.enums import CheckStatus
from launchcheck.model.report import Check
from launchcheck.model.words import count


def checks(case: Case) -> Iterator[Check]:
    if watch := case.evidence.watch:
        status = CheckStatus.PASS if watch.ranks_seen and not watch.limits else CheckStatus.SKIPPED
        yield Check("watch", status, "; ".join(watch.limits) or f"{count(watch.ranks_seen, 'rank')} watched")
