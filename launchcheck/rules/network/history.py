"""The bandwidth against that of the last runs on the same hosts."""

from collections.abc import Iterator

from launchcheck.analysis.case import Case
from launchcheck.analysis.history import algbw_gbps_at, changed_versions, largest_common_size, this_run
from launchcheck.model.enums import Device
from launchcheck.model.words import listed, size
from launchcheck.rules.diagnosis import OBSERVED, Diagnosis, Impact, diagnosis

_RUNS = {3: "three", 4: "four", 5: "five"}
_DROP_THAT_COUNTS = 0.3


def findings(case: Case) -> Iterator[Diagnosis]:
    now, past = this_run(case.evidence), case.evidence.history[-max(_RUNS) :]
    if now is None or len(past) not in _RUNS:
        return
    size_bytes = largest_common_size([now, *past])
    if size_bytes is None:
        return
    speed, before = algbw_gbps_at(now, size_bytes), [algbw_gbps_at(run, size_bytes) for run in past]
    usual = sorted(before)[len(before) // 2]
    if speed >= min(before) or speed > usual * (1 - _DROP_THAT_COUNTS):
        return
    changed = changed_versions(now, past)
    since = f"; since then {listed(list(changed))} changed" if changed else ""
    lines = [
        f"the bandwidth is {1 - speed / usual:.0%} below these hosts' last {_RUNS[len(past)]} runs{since}",
        f"algbw at {size(size_bytes)} is {speed:.3g} GB/s, and was {usual:.3g}.",
        *(f"{name}: {old} → {now.versions[name]}" for name, old in changed.items()),
    ]
    impact = Impact.HARMS if case.device == Device.CUDA else Impact.NONE  # on the CPU, any other work slows it as much
    yield diagnosis("low-bandwidth", "bandwidth", OBSERVED, lines, impact=impact, hosts=case.plan.hosts)
