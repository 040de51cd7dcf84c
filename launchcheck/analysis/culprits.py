"""Whose fault a broken rank is, which ranks only followed, and how to show one."""

from launchcheck.logs.classify import is_follow_on, is_from_jobs_stack, known_fault
from launchcheck.model.stages import GROUP_STAGES, Stage
from launchcheck.model.trial import FailureKind, ProcessState, RankResult, Trial

_SLIPS = ("TypeError", "AttributeError", "NameError", "KeyError", "IndexError", "UnboundLocalError")
_FRAMES_SHOWN = 4
_WAITING_CODE = ("/torch/", "/horovod/", "launchcheck_probe/")


def last_words(rank: RankResult) -> str:
    return f"{rank.failure.type}: {rank.failure.message}" if rank.failure else ""


def is_jobs_fault(rank: RankResult) -> bool:
    failure = rank.failure
    if failure is None or failure.kind != FailureKind.EXCEPTION:
        return True
    if failure.type in _SLIPS:
        return False
    return is_from_jobs_stack(last_words(rank)) or known_fault(last_words(rank)) is not None


def root_causes(trial: Trial) -> list[RankResult]:
    """A rank that broke by itself is a cause. In a collective, only the first way of breaking is."""
    broken = [rank for rank in trial.ranks if rank.broke]
    alone = [rank for rank in broken if rank.stage not in GROUP_STAGES]
    if alone or not broken:
        return sorted(alone, key=lambda rank: (rank.stage or Stage.START).position)
    own = [rank for rank in broken if not is_follow_on(last_words(rank) or rank.output)] or broken
    # A death carries no time of its own, and an exception on one rank does not kill another.
    first = min(own, key=lambda rank: (not is_jobs_fault(rank), rank.failure.time if rank.failure else 0))
    return [rank for rank in own if _manner(rank) == _manner(first)]


def _manner(rank: RankResult) -> object:
    return (rank.stage, rank.failure.kind, rank.failure.type) if rank.failure else (rank.stage, rank.exit_status)


def frames(rank: RankResult) -> list[str]:
    return [
        line.strip()
        for line in rank.stack.splitlines()
        if line.startswith('  File "') and "<frozen importlib" not in line
    ]


def stack_lines(rank: RankResult) -> list[str]:
    shown = frames(rank)[-_FRAMES_SHOWN:]
    return [f"rank {rank.rank}'s Python stack, innermost last:", *("  " + frame for frame in shown)] if shown else []


def tail(output: str, most: int = 6) -> list[str]:
    lines = [line.rstrip() for line in output.splitlines() if line.strip("-=* \t") and " NCCL INFO " not in line]
    return ["| " + line[:300] for line in lines[-most:]]


def stands_elsewhere(rank: RankResult) -> bool:
    """Whether it is in other code than that in which a rank waits for another."""
    return not any(code in "".join(frames(rank)[-1:]) for code in _WAITING_CODE)


def lies_between_ranks(trial: Trial) -> bool:
    """Whether the trial failed in getting together, with no rank that broke or hung by itself."""
    causes = root_causes(trial)
    if causes:
        return all(
            rank.stage in GROUP_STAGES and is_jobs_fault(rank) and (rank.failure or is_from_jobs_stack(rank.output))
            for rank in causes
        )
    live = [rank for rank in trial.ranks if rank.state]
    by_itself = any(rank.state == ProcessState.STOPPED or rank.stage not in GROUP_STAGES for rank in live)
    elsewhere = sum(map(stands_elsewhere, live))
    return not trial.finished and not by_itself and not 0 < elsewhere < len(live)
