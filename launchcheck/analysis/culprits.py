"""Whose fault a broken rank is, which ranks only followed, and how to show one."""

from launchcheck.logs.classify import KnownFault, is_follow_on, is_from_jobs_stack, known_fault
from launchcheck.model.enums import Collective
from launchcheck.model.stages import GROUP_STAGES, Stage
from launchcheck.model.trial import FailureKind, ProcessState, RankResult, Trial

_LIKELY_PROBE_BUGS = ("TypeError", "AttributeError", "NameError", "KeyError", "IndexError", "UnboundLocalError")
_FRAMES_SHOWN = 4
_WAITING_CODE = ("/torch/", "/horovod/", "launchcheck_probe/")


def exception_text(rank: RankResult) -> str:
    return f"{rank.failure.type}: {rank.failure.message}" if rank.failure else ""


def fault_of(rank: RankResult) -> KnownFault | None:
    return known_fault(exception_text(rank)) or known_fault(rank.output)


def is_jobs_fault(rank: RankResult) -> bool:
    """False for an exception that may be a bug in the probe."""
    failure = rank.failure
    if failure is None or failure.kind != FailureKind.EXCEPTION:
        return True
    if failure.type in _LIKELY_PROBE_BUGS:
        return False
    return is_from_jobs_stack(exception_text(rank)) or known_fault(exception_text(rank)) is not None


def root_causes(trial: Trial) -> list[RankResult]:
    """The ranks that broke by themselves, or if all broke in a collective, those that broke as the first one did."""
    broken = [rank for rank in trial.ranks if rank.broke]
    if not broken:
        return []
    if alone := [rank for rank in broken if rank.stage not in GROUP_STAGES]:
        return sorted(alone, key=lambda rank: (rank.stage or Stage.START).position)
    return _first_to_break(broken)


def _first_to_break(broken: list[RankResult]) -> list[RankResult]:
    candidates = [rank for rank in broken if not is_follow_on(exception_text(rank) or rank.output)] or broken
    # A killed rank has no time stamp. It counts as first, since an exception on one rank does not kill another.
    first = min(candidates, key=lambda rank: (not is_jobs_fault(rank), rank.failure.time if rank.failure else 0))
    return [rank for rank in candidates if how_it_broke(rank) == how_it_broke(first)]


def how_it_broke(rank: RankResult) -> object:
    return (rank.stage, rank.failure.kind, rank.failure.type) if rank.failure else (rank.stage, rank.exit_status)


def collective_under_way(trial: Trial) -> Collective | None:
    """Where a trial that did not get through the collectives stage stood: the first that some rank did not leave."""
    begun = {rank.collective for rank in trial.ranks if rank.stage == Stage.COLLECTIVES}
    return next((each for each in Collective if each in begun), None)


def in_words(trial: Trial, stage: Stage) -> str:
    collective = collective_under_way(trial) if stage == Stage.COLLECTIVES else None
    return f"stage {stage} ({collective.words})" if collective else f"stage {stage}"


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


def is_outside_collective(rank: RankResult) -> bool:
    """Whether its innermost frame is outside the code in which ranks wait for each other."""
    return not any(code in "".join(frames(rank)[-1:]) for code in _WAITING_CODE)


def failed_to_communicate(trial: Trial) -> bool:
    """Whether the trial failed between its ranks, and none of them broke or hung by itself."""
    causes = root_causes(trial)
    if causes:
        return all(
            rank.stage in GROUP_STAGES and is_jobs_fault(rank) and (rank.failure or is_from_jobs_stack(rank.output))
            for rank in causes
        )
    live = [rank for rank in trial.ranks if rank.state]
    by_itself = any(rank.state == ProcessState.STOPPED or rank.stage not in GROUP_STAGES for rank in live)
    elsewhere = sum(map(is_outside_collective, live))
    return not trial.finished and not by_itself and not 0 < elsewhere < len(live)
