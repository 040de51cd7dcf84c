"""Judges stacks that were taken from outside. They show where the ranks stand, but not how many collectives each has begun."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from launchcheck.analysis.stalls import late_folds, odd_folds, stall_among, unseen_ranks
from launchcheck.model.enums import Device
from launchcheck.model.evidence import Evidence
from launchcheck.model.plan import Plan
from launchcheck.model.report import Report
from launchcheck.model.watch import Beat, HostLook, RankState, Stall
from launchcheck.model.words import numbered
from launchcheck.rules.diagnosis import OBSERVED, Diagnosis, diagnosis, incomplete
from launchcheck.rules.verdict import conclude
from launchcheck.rules.watch.waiting import stalled

_MOST_RAS_LINES = 20


def judge_looks(looks: Sequence[HostLook], seconds: float, ignore: Collection[str], stop_on: Collection[str]) -> Report:
    found = [
        incomplete("diagnose", [f"{look.host}: {look.refusal}"], "do as it says") for look in looks if look.refusal
    ][:1]
    by_process: dict[tuple[str, int], list[Beat]] = {}
    for beat in (beat for look in looks for beat in look.beats):
        by_process.setdefault((beat.host, beat.pid), []).append(beat)
    if not by_process:
        found.append(incomplete("diagnose", ["py-spy could read no rank's stack"], "upgrade py-spy"))
    finished = True
    if stall := _stall(list(by_process.values()), seconds):
        finished = bool(late_folds(stall) or (odd_folds(stall) and not stall.unseen))
        doubt = None if finished else "the stacks cannot tell one long collective from many, or show other hosts"
        found.append(stalled(stall, "diagnose", (), doubt))
    elif unseen := unseen_ranks([beats[-1] for beats in by_process.values()]):
        lines = [f"no rank that was seen waits, and {numbered('rank', unseen)} could not be seen"]
        found.append(incomplete("diagnose", lines, "run it on the other hosts too, or with --slurm-job"))
    found += _from_nccl(looks)
    return conclude(Evidence(Plan(()), ()), Device.CPU, found, finished, ignore, stop_on)


def _stall(processes: Sequence[Sequence[Beat]], seconds: float) -> Stall | None:
    """None if a rank was seen both in a call that waits and elsewhere: the job moves."""
    if any(len({each.spot.stack if each.spot.call else () for each in beats}) > 1 for beats in processes):
        return None
    ranks = []
    for beats in processes:
        usual = Counter(each.spot for each in beats).most_common(1)[0][0]
        # So many looks at one call count as waiting, though it be backward.
        ranks.append(replace(beats[-1], spot=usual, is_pending=bool(usual.call) and beats[-1].state == RankState.LIVE))
    return stall_among(sorted(ranks, key=lambda each: each.rank or 0), seconds)


def _from_nccl(looks: Sequence[HostLook]) -> Iterator[Diagnosis]:
    """Every host's RAS answers for the whole job."""
    for look in [look for look in looks if look.ras][:1]:
        faults = re.search(r"(?m)^(#\S+ \(\w+\) )?(DEAD|INCOMPLETE|TIMEOUT|MISMATCH|ERROR)$", look.ras)
        if faults:
            quoted = [f"| {line}" for line in look.ras[faults.start() :].splitlines() if line.strip("= ")]
            code = {"DEAD": "rank-crashed", "MISMATCH": "collective-mismatch"}.get(faults[2], "rank-stuck")
            lines = [f"NCCL's RAS service on {look.host} reports {faults[2]}", *quoted[:_MOST_RAS_LINES]]
            doubt = None if faults[2] == "DEAD" else "it can also say so for a moment in a healthy job"
            yield diagnosis(code, "diagnose", OBSERVED, lines, doubt=doubt)
