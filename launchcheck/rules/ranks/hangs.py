"""A trial that reached its deadline: who was stuck, or was everything only slow?"""

from collections.abc import Iterator
from typing import NamedTuple

from launchcheck.analysis.case import Case
from launchcheck.analysis.culprits import in_words, stack_lines, tail
from launchcheck.analysis.hangs import group_has_formed, is_stuck, late_ranks, progress_of, silence_s
from launchcheck.analysis.relevance import doubt_about
from launchcheck.model.stages import Stage
from launchcheck.model.trial import ProcessState, RankResult, Trial
from launchcheck.model.words import host_ranges, numbered
from launchcheck.rules.diagnosis import OBSERVED, Diagnosis, diagnosis, incomplete


class _Hang(NamedTuple):
    late: list[int]  # the ranks that the others wait for; none when all stand in the same place
    hosts: tuple[str, ...]
    shown: RankResult  # the first late rank, or one that stands for all

    @property
    def stage(self) -> Stage:
        return self.shown.stage or Stage.START

    @property
    def who_is(self) -> str:
        if not self.late:
            return "every rank is"
        return f"{numbered('rank', self.late)} on {host_ranges(self.hosts)} {'is' if len(self.late) == 1 else 'are'}"


def findings(case: Case) -> Iterator[Diagnosis]:
    trial = case.evidence.decisive_trial
    if trial is None or not trial.timed_out or trial.misplaced:
        return
    late = late_ranks(trial)
    shown = late[0] if late else min(trial.ranks, key=progress_of)
    numbers = [rank.rank for rank in late]
    hang = _Hang(numbers, case.host_of(numbers or [shown.rank]), shown)
    yield _stuck(case, trial, hang) if is_stuck(trial, late, shown) else _only_slow(trial, hang)


def _only_slow(trial: Trial, hang: _Hang) -> Diagnosis:
    headline = "time ran out before the ranks had started"
    if hang.shown.stage:
        headline = f"time ran out, and {hang.who_is} still in stage {hang.stage}"
    why = "NCCL is still starting, which can take minutes." if hang.shown.starting_nccl else "It may only be slow."
    lines = [headline, f"Nothing failed. {why}", *stack_lines(hang.shown), *tail(trial.output, 3)]
    return incomplete(hang.stage.info.check, lines, ranks=hang.late, hosts=hang.hosts, stage=hang.stage)


def _stuck(case: Case, trial: Trial, hang: _Hang) -> Diagnosis:
    is_stopped = hang.shown.state == ProcessState.STOPPED
    waiting = {rank.rank for rank in trial.ranks if not rank.finished}.difference(hang.late)
    others = f", with {numbered('rank', waiting)} waiting" if hang.late and waiting else ""
    lines = [
        f"{hang.who_is} {'stopped' if is_stopped else 'stuck'} in {in_words(trial, hang.stage)}",
        f"Nothing moved for {silence_s(trial):.0f} s{others}.",
        *stack_lines(hang.shown),
        *tail(hang.shown.output, 3),
    ]
    return diagnosis(
        "collective-timeout" if group_has_formed(hang.shown) else "rendezvous-timeout",
        hang.stage.info.check,
        OBSERVED,
        lines,
        "find what sent it SIGSTOP: a debugger, or the scheduler suspending the job" if is_stopped else None,
        doubt=doubt_about(case, trial, hang.stage, hang.late),
        ranks=hang.late,
        hosts=hang.hosts,
        stage=hang.stage,
    )
