"""A trial that reached its deadline: which ranks the others wait for, and whether they are stuck or only slow."""

from collections import Counter

from launchcheck.analysis.culprits import frames, is_outside_collective
from launchcheck.model.enums import Purpose
from launchcheck.model.stages import GROUP_STAGES, Stage
from launchcheck.model.trial import ProcessState, RankResult, Trial

_LONGEST_BUSY_START_S = 8.0
_SHORTEST_HANG_S, _SHORTEST_HANG_SHARE = 1.5, 1 / 4  # the share is of the trial's time


def progress_of(rank: RankResult) -> tuple[int, int]:
    """Sorts ranks by how far they got."""
    if rank.finished:
        return len(Stage), 0
    return (rank.stage.position if rank.stage else -1), rank.steps


def _place(rank: RankResult) -> str:
    return "".join(frames(rank)[-1:])


def late_ranks(trial: Trial) -> list[RankResult]:
    """The ranks that the others wait for; none when all stand in the same place."""
    stopped = [rank for rank in trial.ranks if rank.state == ProcessState.STOPPED]
    if stopped:
        return stopped
    least = min(map(progress_of, trial.ranks))
    last = [rank for rank in trial.ranks if progress_of(rank) == least]
    if last[0].stage in GROUP_STAGES:
        elsewhere = list(filter(is_outside_collective, last))
        places = Counter(map(_place, last)).most_common()
        if 0 < len(elsewhere) < len(last):
            return elsewhere
        if len(places) > 1 and places[0][1] > places[1][1]:
            return [rank for rank in last if _place(rank) != places[0][0]]
    return last if len(last) < len(trial.ranks) else []


def silence_s(trial: Trial) -> float:
    return min((rank.silent_s for rank in trial.ranks if rank.state), default=0.0)


def is_stuck(trial: Trial, late: list[RankResult], shown: RankResult) -> bool:
    """False when the ranks may only be slow. `shown` is the first late rank, or with none, one that stands for all."""
    if trial.purpose == Purpose.INSPECT or not _was_silent_for_long(trial):
        return False
    if shown.state == ProcessState.STOPPED:
        return True
    if _waits_for_nccl_to_start(late, shown) or _is_loading_code(shown):
        return False
    if shown.stage not in GROUP_STAGES:
        # Alone in its stage, a rank is stuck only if others got past it. Waiting for a GPU's event keeps a core busy.
        is_idle = shown.state == ProcessState.WAITING or shown.stage in (Stage.EVENTS, Stage.SPEED)
        return bool(late) and is_idle
    if not late and _is_busy_forming_the_group(shown):
        return silence_s(trial) > _LONGEST_BUSY_START_S
    return True


def _was_silent_for_long(trial: Trial) -> bool:
    return silence_s(trial) >= max(_SHORTEST_HANG_S, trial.timeout_s * _SHORTEST_HANG_SHARE)


def _waits_for_nccl_to_start(late: list[RankResult], shown: RankResult) -> bool:
    return all(rank.starting_nccl for rank in late or [shown]) and not any(map(is_outside_collective, late))


def _is_loading_code(rank: RankResult) -> bool:
    if rank.stage and rank.stage.info.loads_libraries:
        return True
    return rank.stage != Stage.START and "importlib" in rank.stack and rank.state == ProcessState.WORKING


def _is_busy_forming_the_group(rank: RankResult) -> bool:
    is_forming = rank.stage == Stage.RENDEZVOUS or (rank.stage == Stage.HOROVOD and rank.steps <= 1)
    return is_forming and rank.state == ProcessState.WORKING


def group_has_formed(rank: RankResult) -> bool:
    """Horovod and MPI form theirs inside their own stage, before its first collective."""
    if rank.stage is None or rank.stage not in GROUP_STAGES or rank.stage == Stage.RENDEZVOUS:
        return False
    return rank.steps > 0 or not rank.stage.is_jobs_own_stack
