"""The bandwidth against that of the last runs on the same hosts."""

from collections.abc import Iterator

from launchcheck.analysis.case import Case
from launchcheck.analysis.history import this_run
from launchcheck.model.enums import Device
from launchcheck.model.words import listed, size
from launchcheck.rules.diagnosis import (
    OBSERVED,
    Diagnosis,
    Impact,
    diagnosis,
)

_RUNS = {3: "three", 4: "four", 5: "five"}
_DROP_THAT_COUNTS = 0.3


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
    impact = Impact.HARMS if case.device == Device.CUDA else Impact.NONE  # on the CPU, any other work slows it as much
    yield diagnosis("low-bandwidth", "bandwidth", OBSERVED, lines, impact=impact, hosts=case.plan.hosts)
