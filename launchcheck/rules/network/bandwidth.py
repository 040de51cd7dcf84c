"""Latency, algbw and busbw, as nccl-tests defines them."""

from collections.abc import Iterator
from dataclasses import replace

from launchcheck.analysis.bandwidth import (
    best_of,
    collective_stage,
    expected_gbps,
    measured,
    other_collectives,
    shortfall_of,
    why_not_judged,
    worst_stall,
)
from launchcheck.analysis.case import Case
from launchcheck.analysis.transports import reference
from launchcheck.model.enums import CheckStatus, Collective
from launchcheck.model.report import Check
from launchcheck.model.stages import Stage
from launchcheck.model.words import listed, size
from launchcheck.rules.diagnosis import OBSERVED, Diagnosis, Impact, diagnosis
from launchcheck.rules.network.slow_links import slow_parts
from launchcheck.rules.network.transports import what_slows_the_fabric
from launchcheck.rules.ranks.collectives import collective_check, stall_remark
from launchcheck.rules.relaunch import WHICH_END

_STALL_THAT_WARNS_S = 1.0


def checks(case: Case) -> Iterator[Check]:
    rows = measured(case)
    if case.trial and case.trial.passed(collective_stage(case, Stage.BANDWIDTH)) and not rows:
        yield Check("bandwidth", CheckStatus.SKIPPED, "one rank has no busbw: it moves no data")
        return

    def detail(_: object) -> str:
        best, link = best_of(rows), reference(case).name
        expected = expected_gbps(case, best)
        return (
            f"busbw {best.busbw_gbps:.3g} GB/s, algbw {best.algbw_gbps:.3g} GB/s at {size(best.bytes)}"
            + (f" over {link}" if link else "")
            + (f", where {expected:.3g} is expected" if expected else "")
            + f"; latency {rows[0].latency_us:.0f} µs"
            + stall_remark(rows)
        )

    check = collective_check(case, Stage.BANDWIDTH, detail)
    if check.status == CheckStatus.PASS and (reason := why_not_judged(case)):
        check = replace(check, status=CheckStatus.SKIPPED, detail=f"{check.detail}. Not judged: {reason}")
    yield check


def findings(case: Case) -> Iterator[Diagnosis]:
    if not measured(case):
        return
    yield from _stalls(case)
    shortfall = shortfall_of(case)
    impact = Impact.STOPS if shortfall and shortfall.below_minimum else Impact.HARMS
    parts = (
        [] if case.plan.cluster_hosts else list(slow_parts(case, impact))
    )  # a cluster's slow hosts sit this trial out
    if shortfall is None:
        yield from parts
    elif parts:
        yield from (replace(part, details=(f"In the whole job, {shortfall.text}.",)) for part in parts)
    else:
        lines, hosts = [shortfall.text], case.trial.hosts if case.trial else ()
        if len(hosts) == 2:
            lines = [f"the link between {listed(hosts)} is slow", shortfall.text, WHICH_END]
        lines += what_slows_the_fabric(case)
        yield diagnosis("low-bandwidth", "bandwidth", OBSERVED, lines, impact=impact, hosts=hosts)


def _stalls(case: Case) -> Iterator[Diagnosis]:
    """Every rank waits through a stall, so the times do not show whose it was."""
    for check, rows in (("bandwidth", measured(case)), ("collectives", other_collectives(case))):
        if row := worst_stall(rows, _STALL_THAT_WARNS_S):
            lines = [
                f"the {Collective(row.collective).words} stalled for {row.stall_s:.1f} s",
                f"That was at {size(row.bytes)}, which otherwise takes {row.latency_us / 1000:.3g} ms.",
            ]
            fix = "check again; if it recurs, look for lost packets, or for a host that is overloaded"
            yield diagnosis("low-bandwidth", check, OBSERVED, lines, fix, impact=Impact.HARMS)
