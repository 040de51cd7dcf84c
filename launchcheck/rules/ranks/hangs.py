"""A trial that reached its deadline: who was stuck, or was everything only slow?"""

from collections.abc import Iterator

from launchcheck.analysis.case import Case
from launchcheck.analysis.culprits import stack_lines, tail
from launchcheck.analysis.hangs import group_has_formed, is_stuck, late_ranks, progress_of, silence_s
from launchcheck.analysis.relevance import doubt_about
from launchcheck.model.stages import Stage
from launchcheck.model.trial import ProcessState
from launchcheck.model.words import host_ranges, numbered
from launchcheck.rules.diagnosis import (
    OBSERVED,
    Diagnosis,
    diagnosis,
    incomplete,
)


def findings(case: Case) -> Iterator[Diagnosis]:
    trial = case.evidence.decisive_trial
    if trial is None or not trial.timed_out or trial.misplaced:
        return
    late = late_ranks(trial)
    shown = late[0] if late else min(trial.ranks, key=progress_of)
    stage = shown.stage or Stage.START
    numbers = [rank.rank for rank in late]
    hosts = case.host_of(numbers or [shown.rank])
    who = (
        f"{numbered('rank', numbers)} on {host_ranges(hosts)} {'is' if len(late) == 1 else 'are'}"
        if late
        else "every rank is"
    )
    check = stage.info.check
    if not is_stuck(trial, late, shown):
        headline = (
            f"time ran out, and {who} still in stage {stage}"
            if shown.stage
            else "time ran out before the ranks had started"
        )
        slow = "NCCL is still starting, which can take minutes." if shown.starting_nccl else "It may only be slow."
        lines = [headline, f"Nothing failed. {slow}", *stack_lines(shown), *tail(trial.output, 3)]
        yield incomplete(check, lines, ranks=numbers, hosts=hosts, stage=stage)
        return
    waiting = [rank.rank for rank in trial.ranks if rank.rank not in numbers and not rank.finished]
    doubt = doubt_about(case, trial, stage, numbers)
    lines = [
        f"{who} {'stopped' if shown.state == ProcessState.STOPPED else 'stuck'} in stage {stage}",
        f"Nothing moved for {silence_s(trial):.0f} s"
        + (f", with {numbered('rank', waiting)} waiting." if late and waiting else "."),
        *stack_lines(shown),
        *tail(shown.output, 3),
    ]
    fix = (
        "find what sent it SIGSTOP: a debugger, or the scheduler suspending the job"
        if shown.state == ProcessState.STOPPED
        else None
    )
    code = "collective-timeout" if group_has_formed(shown) else "rendezvous-timeout"
    yield diagnosis(code, check, OBSERVED, lines, fix, doubt=doubt, ranks=numbers, hosts=hosts, stage=stage)
