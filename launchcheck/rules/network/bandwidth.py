"""Latency, algbw and busbw, as nccl-tests defines them."""

from collections.abc import Iterator
from dataclasses import replace

from launchcheck.analysis.bandwidth import (
    best_of,
    collective_stage,
    expected_gbps,
    measured,
    shortfall_of,
    why_not_judged,
)
from launchcheck.analysis.case import Case
from launchcheck.analysis.transports import reference
from launchcheck.model.enums import CheckStatus
from launchcheck.model.report import Check
from launchcheck.model.stages import Stage
from launchcheck.model.words import listed, size
from launchcheck.rules.diagnosis import OBSERVED, Diagnosis, Impact, diagnosis
from launchcheck.rules.network.slow_links import slow_parts
from launchcheck.rules.network.transports import what_slows_the_fabric
from launchcheck.rules.ranks.collectives import collective_check
from launchcheck.rules.relaunch import WHICH_END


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
        )

    check = collective_check(case, Stage.BANDWIDTH, detail)
    if check.status == CheckStatus.PASS and (reason := why_not_judged(case)):
        check = replace(check, status=CheckStatus.SKIPPED, detail=f"{check.detail}. Not judged: {reason}")
    yield check


def findings(case: Case) -> Iterator[Diagnosis]:
    if not measured(case):
        return
    shortfall = shortfall_of(case)
    impact = Impact.STOPS if shortfall and shortfall.below_minimum else Impact.HARMS
    parts = list(slow_parts(case, impact))
    if shortfall is None:
        yield from parts
    elif parts:
        yield from (replace(part, details=(f"In the whole job, {shortfall.text}.",)) for part in parts)
    else:
        lines = [shortfall.text]
        if len(case.plan.hosts) == 2:
            lines = [f"the link between {listed(case.plan.hosts)} is slow", shortfall.text, WHICH_END]
        lines += what_slows_the_fabric(case)
        yield diagnosis("low-bandwidth", "bandwidth", OBSERVED, lines, impact=impact, hosts=case.plan.hosts)
