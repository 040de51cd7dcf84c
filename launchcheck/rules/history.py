"""The bandwidth against that of the last runs on the same hosts."""

from collections.abc import Iterator

from launchcheck.model.evidence import Evidence
from launchcheck.model.history import PastRun
from launchcheck.model.words import listed, size
from launchcheck.rules.case import Case
from launchcheck.rules.diagnosis import (
    OBSERVED,
    Diagnosis,
    Impact,
    diagnosis,
)

_RUNS = {3: "three", 4: "four", 5: "five"}
_DROP_THAT_COUNTS = 0.3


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


def findings(case: Case) -> Iterator[Diagnosis]:
    now, past = this_run(case.evidence), case.evidence.history[-max(_RUNS) :]
    if now is None or len(past) not in _RUNS:
        return
    shared = set.intersection(*({timing.size_bytes for timing in run.timings} for run in (now, *past)))
    if not shared:
        return
    speed, *before = (
        next(each.algbw_gbps for each in run.timings if each.size_bytes == max(shared)) for run in (now, *past)
    )
    usual = sorted(before)[len(before) // 2]
    if speed >= min(before) or speed > usual * (1 - _DROP_THAT_COUNTS):
        return
    changed = {name: old for run in past for name, old in run.versions.items() if now.versions.get(name, old) != old}
    lines = [
        f"the bandwidth is {1 - speed / usual:.0%} below these hosts' last {_RUNS[len(past)]} runs"
        + (f"; since then {listed(list(changed))} changed" if changed else ""),
        f"algbw at {size(max(shared))} is {speed:.3g} GB/s, and was {usual:.3g}.",
        *(f"{name}: {old} → {now.versions[name]}" for name, old in changed.items()),
    ]
    impact = Impact.HARMS if case.device == "cuda" else Impact.NONE  # on the CPU, any other work slows it as much
    yield diagnosis("low-bandwidth", "bandwidth", OBSERVED, lines, impact=impact, hosts=case.plan.hosts)
