"""What is kept of a check, for later ones to be compared with."""

from collections.abc import Sequence

from launchcheck.model.evidence import Evidence
from launchcheck.model.history import PastRun
from launchcheck.model.words import listed


def this_run(evidence: Evidence, time: float = 0.0) -> PastRun | None:
    """None when no bandwidth was measured."""
    trial, torch = evidence.job_trial, evidence.torch
    if trial is None or len(trial.ranks) < 2 or not trial.ranks[0].timings:
        return None
    horovod = trial.ranks[0].horovod
    versions = {
        "the driver": listed(sorted({node.driver for node in evidence.nodes if node.driver})),
        "torch": torch and torch.version,
        "CUDA": torch and torch.cuda,
        "NCCL": torch and torch.nccl,
        "Horovod": horovod and horovod.version,
        "the transport": listed(trial.ranks[0].transports),
    }
    return PastRun(time, trial.ranks[0].timings, {name: str(value) for name, value in versions.items() if value})


def largest_common_size(runs: Sequence[PastRun]) -> int | None:
    """Of the messages that all of these runs have timed, in bytes."""
    return max(set.intersection(*({timing.size_bytes for timing in run.timings} for run in runs)), default=None)


def algbw_gbps_at(run: PastRun, size_bytes: int) -> float:
    return next(timing.algbw_gbps for timing in run.timings if timing.size_bytes == size_bytes)


def changed_versions(now: PastRun, past: Sequence[PastRun]) -> dict[str, str]:
    """The earlier version of each part that now has another."""
    return {name: old for run in past for name, old in run.versions.items() if now.versions.get(name, old) != old}
