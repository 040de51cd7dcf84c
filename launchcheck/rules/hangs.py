"""A trial that reached its deadline: who was stuck, or was everything only slow?"""

from collections import Counter
from collections.abc import Iterator

from launchcheck.model.trial import GROUP_STAGES, STAGES, RankResult, Trial
from launchcheck.model.words import host_ranges, numbered
from launchcheck.rules.blame import frames, stack_lines, stands_elsewhere, tail
from launchcheck.rules.case import Case
from launchcheck.rules.diagnosis import (
    OBSERVED,
    Diagnosis,
    diagnosis,
    incomplete,
)
from launchcheck.rules.stages import CHECK_OF_STAGE
from launchcheck.rules.stakes import doubt_about

_LONGEST_BUSY_START_S = 8.0


def findings(case: Case) -> Iterator[Diagnosis]:
    trial = case.evidence.telling_trial
    if trial is None or not trial.timed_out or trial.misplaced:
        return
    late = _late_ranks(trial)
    shown = late[0] if late else min(trial.ranks, key=_progress)
    stage = shown.stage or "start"
    numbers = [rank.rank for rank in late]
    hosts = case.host_of(numbers or [shown.rank])
    who = (
        f"{numbered('rank', numbers)} on {host_ranges(hosts)} {'is' if len(late) == 1 else 'are'}"
        if late
        else "every rank is"
    )
    check = CHECK_OF_STAGE.get(stage, "ranks")
    if not _is_stuck(trial, late, shown):
        headline = (
            f"time ran out, and {who} still in stage {stage}"
            if shown.stage
            else "time ran out before the ranks had started"
        )
        slow = "NCCL is still starting, which can take minutes." if shown.starting_nccl else "It may only be slow."
        lines = [headline, f"Nothing failed. {slow}", *stack_lines(shown), *tail(trial.output, 3)]
        yield incomplete(check, lines, ranks=numbers, hosts=hosts, stage=stage)
        return
    formed = stage in GROUP_STAGES[1:] and (shown.steps > 0 or stage not in ("horovod", "mpi"))
    waiting = [rank.rank for rank in trial.ranks if rank.rank not in numbers and not rank.finished]
    doubt = doubt_about(case, trial, stage, numbers)
    lines = [
        f"{who} {'stopped' if shown.state == 'stopped' else 'stuck'} in stage {stage}",
        f"Nothing moved for {_silence_s(trial):.0f} s"
        + (f", with {numbered('rank', waiting)} waiting." if late and waiting else "."),
        *stack_lines(shown),
        *tail(shown.output, 3),
    ]
    fix = (
        "find what sent it SIGSTOP: a debugger, or the scheduler suspending the job"
        if shown.state == "stopped"
        else None
    )
    code = "collective-timeout" if formed else "rendezvous-timeout"
    yield diagnosis(code, check, OBSERVED, lines, fix, doubt=doubt, ranks=numbers, hosts=hosts, stage=stage)


def _progress(rank: RankResult) -> tuple[int, int]:
    return (len(STAGES), 0) if rank.finished else (STAGES.index(rank.stage) if rank.stage in STAGES else -1, rank.steps)


def _place(rank: RankResult) -> str:
    return "".join(frames(rank)[-1:])


def _late_ranks(trial: Trial) -> list[RankResult]:
    """The ranks that the others wait for; none when all stand in the same place."""
    stopped = [rank for rank in trial.ranks if rank.state == "stopped"]
    if stopped:
        return stopped
    least = min(map(_progress, trial.ranks))
    last = [rank for rank in trial.ranks if _progress(rank) == least]
    if last[0].stage in GROUP_STAGES:
        elsewhere = list(filter(stands_elsewhere, last))
        places = Counter(map(_place, last)).most_common()
        if 0 < len(elsewhere) < len(last):
            return elsewhere
        if len(places) > 1 and places[0][1] > places[1][1]:
            return [rank for rank in last if _place(rank) != places[0][0]]
    return last if len(last) < len(trial.ranks) else []


def _silence_s(trial: Trial) -> float:
    return min((rank.silent_s for rank in trial.ranks if rank.state), default=0.0)


def _is_stuck(trial: Trial, late: list[RankResult], shown: RankResult) -> bool:
    if _silence_s(trial) < max(1.5, trial.timeout_s / 4) or trial.purpose == "inspect":
        return False
    if shown.state == "stopped":
        return True
    if all(rank.starting_nccl for rank in late or [shown]) and not any(map(stands_elsewhere, late)):
        return False
    if shown.stage in ("import", "extensions") or (
        shown.stage != "start" and "importlib" in shown.stack and shown.state == "working"
    ):
        return False
    if shown.stage not in GROUP_STAGES:
        return bool(late) and (shown.state == "waiting" or shown.stage == "events")
    busy_starting = (
        not late
        and shown.state == "working"
        and (shown.stage == "rendezvous" or shown.steps <= 1 and shown.stage == "horovod")
    )
    return not busy_starting or _silence_s(trial) > _LONGEST_BUSY_START_S
