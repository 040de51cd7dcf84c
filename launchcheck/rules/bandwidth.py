"""Latency, algbw and busbw, as nccl-tests defines them."""

from collections.abc import Iterator

from launchcheck.catalog.links import SHARE_THAT_WARNS, expected_busbw_gbps
from launchcheck.model.report import Bandwidth, Check, Finding
from launchcheck.model.words import size
from launchcheck.rules.case import Case, finding
from launchcheck.rules.collectives import SHARED_GPUS
from launchcheck.rules.stages import stage_check
from launchcheck.rules.transports import reference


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
        best, link = _best(rows), reference(case)[0]
        expected = _expected_gbps(case, best)
        return (
            f"busbw {best.busbw_gbps:.3g} GB/s, algbw {best.algbw_gbps:.3g} GB/s at {size(best.bytes)}"
            + (f" over {link}" if link else "")
            + (f", where {expected:.3g} is expected" if expected else "")
            + f"; latency {rows[0].latency_us:.0f} µs"
        )

    yield stage_check(case, "bandwidth", detail, SHARED_GPUS)


def _expected_gbps(case: Case, row: Bandwidth) -> float | None:
    peak_gbps = reference(case)[1]
    return expected_busbw_gbps(peak_gbps, len(case.trial.ranks), row.bytes) if peak_gbps and case.trial else None


def findings(case: Case) -> Iterator[Finding]:
    rows, least = measured(case), case.request.min_busbw_gbps
    if not rows:
        return
    best, link = _best(rows), reference(case)[0]
    expected = _expected_gbps(case, best)
    seen = f"busbw is {best.busbw_gbps:.3g} GB/s at best ({size(best.bytes)}{', over ' + link if link else ''})"
    if least is not None and best.busbw_gbps < least:
        yield finding("low-bandwidth", "bandwidth", [f"{seen}, below --min-busbw {least:g}"], hosts=case.plan.hosts)
    elif least is None and expected and best.busbw_gbps < expected * SHARE_THAT_WARNS:
        lines = [f"{seen}, where about {expected:.3g} GB/s is expected"]
        yield finding("low-bandwidth", "bandwidth", lines, certain=False, hosts=case.plan.hosts)
