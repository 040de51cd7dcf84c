"""How far the rehearsal got, and which of its rules apply."""

from collections.abc import Iterator, Sequence

from launchcheck.analysis.case import Case
from launchcheck.analysis.culprits import tail
from launchcheck.analysis.rehearsal import has_failed, measured, rehearsal_trial, why_no_rehearsal
from launchcheck.model.enums import CheckStatus
from launchcheck.model.report import Check, RehearsedRank
from launchcheck.model.words import count
from launchcheck.rules.diagnosis import Diagnosis, incomplete
from launchcheck.rules.rehearsal import bad_inputs, failure, progress, resources

_MOST_RANKS_SHOWN = 8


def checks(case: Case) -> Iterator[Check]:
    if not case.request.rehearse_steps:
        return
    trial, rows = rehearsal_trial(case), measured(case)
    if trial is None:
        reason = "no rank was started" if case.starts_ranks else "a static check starts no rank"
        yield Check("rehearsal", CheckStatus.SKIPPED, why_no_rehearsal(case) or reason, unfinished=case.starts_ranks)
    elif rows:
        headline = _steps(rows)
        if not all(rank.rehearsed.watched_operators for rank in trial.ranks if rank.rehearsed):
            headline += "; a torch before 1.13 hides its operators"
        lines = [headline, *map(resources.describe, rows[:_MOST_RANKS_SHOWN])]
        yield Check("rehearsal", CheckStatus.PASS, "\n".join(lines))
    elif trial.exit_status == 0:
        yield Check("rehearsal", CheckStatus.PASS, "the program ran to its end with no optimizer step")
    else:
        yield Check("rehearsal", CheckStatus.SKIPPED, "no optimizer step was seen")


def findings(case: Case) -> Iterator[Diagnosis]:
    trial = rehearsal_trial(case)
    if trial is None or case.evidence.absences:
        return
    if has_failed(trial):
        yield failure.first_failure(case, trial)
        return
    rows = measured(case)
    yield from bad_inputs.survived(case, trial, trained_nothing=not rows and trial.exit_status == 0)
    if trial.timed_out and not any(rank.finished for rank in trial.ranks):
        stuck = list(progress.stuck(case, trial))
        yield from stuck
        lines = [f"time ran out in the rehearsal, after {_steps(rows)}", *tail(trial.output, 3)]
        yield incomplete(
            "rehearsal", lines, "look at that line first; if it only takes long, allow more time" if stuck else None
        )
    yield from progress.slow(case, trial)
    yield from resources.misused(case, rows)


def _steps(rows: Sequence[RehearsedRank]) -> str:
    return count(min((row.steps for row in rows), default=0), "optimizer step")
