"""Latency, algbw and busbw, as nccl-tests defines them."""

from collections.abc import Iterator

from launchcheck.model.report import Bandwidth, Check, Finding
from launchcheck.model.words import size
from launchcheck.rules.case import Case, finding
from launchcheck.rules.collectives import SHARED_GPUS
from launchcheck.rules.stages import stage_check


def measured(case: Case) -> list[Bandwidth]:
    ranks = case.trial.ranks if case.trial else ()
    rows = []
    for timing in ranks[0].timings if len(ranks) > 1 else ():
        algbw = timing.size_bytes / max(timing.seconds, 1e-9) / 1e9
        rows.append(
            Bandwidth(
                "allreduce", timing.size_bytes, timing.seconds * 1e6, algbw, algbw * 2 * (len(ranks) - 1) / len(ranks)
            )
        )
    return rows


def _best(rows: list[Bandwidth]) -> Bandwidth:
    return max(rows, key=lambda row: row.busbw_gbps)


def checks(case: Case) -> Iterator[Check]:
    rows = measured(case)
    if case.trial and case.trial.passed("bandwidth") and not rows:
        yield Check("bandwidth", "skipped", "one rank has no busbw: it moves no data")
        return

    def detail(_: object) -> str:
        best = _best(rows)
        return f"busbw {best.busbw_gbps:.3g} GB/s and algbw {best.algbw_gbps:.3g} GB/s at {size(best.bytes)}; latency {rows[0].latency_us:.0f} µs"

    yield stage_check(case, "bandwidth", detail, SHARED_GPUS)


def findings(case: Case) -> Iterator[Finding]:
    rows, least = measured(case), case.request.min_busbw_gbps
    if rows and least and _best(rows).busbw_gbps < least:
        best = _best(rows)
        lines = [f"busbw is {best.busbw_gbps:.3g} GB/s at best ({size(best.bytes)}), below --min-busbw {least:g}"]
        yield finding("low-bandwidth", "bandwidth", lines, hosts=case.plan.hosts)
