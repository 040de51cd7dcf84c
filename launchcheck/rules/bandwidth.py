"""Latency, algbw and busbw, as nccl-tests defines them."""

from collections.abc import Iterator

from launchcheck.catalog.links import (
    ONE_STREAM_MEGABITS,
    SHARE_THAT_WARNS,
    SOCKET_SHARE_THAT_WARNS,
    expected_busbw_gbps,
)
from launchcheck.model.records import replace
from launchcheck.model.report import Bandwidth, Check
from launchcheck.model.words import listed, size
from launchcheck.rules.case import Case
from launchcheck.rules.collectives import collective_check, collective_stage
from launchcheck.rules.diagnosis import (
    OBSERVED,
    Diagnosis,
    Impact,
    diagnosis,
)
from launchcheck.rules.interfaces import choice_on
from launchcheck.rules.isolation import slow_parts, upper_quartile
from launchcheck.rules.relaunch import WHICH_END
from launchcheck.rules.transports import reference

_UNEVEN_SHARE = 1 / 5  # a stream this far below the better ones is worth trying pairs for


def measured(case: Case) -> list[Bandwidth]:
    ranks = case.trial.ranks if case.trial else ()
    return [
        Bandwidth(
            "allreduce", timing.size_bytes, timing.seconds * 1e6, timing.algbw_gbps, timing.busbw_gbps(len(ranks))
        )
        for timing in (ranks[0].timings if len(ranks) > 1 else ())
    ]


def _best(rows: list[Bandwidth]) -> Bandwidth:
    return max(rows, key=lambda row: row.busbw_gbps)


def checks(case: Case) -> Iterator[Check]:
    rows = measured(case)
    if case.trial and case.trial.passed(collective_stage(case, "bandwidth")) and not rows:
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

    yield collective_check(case, "bandwidth", detail)


def _expected_gbps(case: Case, row: Bandwidth) -> float | None:
    """The references are for NCCL by itself. Horovod adds the time of its cycle to each all-reduce."""
    peak_gbps = reference(case)[1] if collective_stage(case, "bandwidth") == "bandwidth" else None
    return expected_busbw_gbps(peak_gbps, len(case.trial.ranks), row.bytes) if peak_gbps and case.trial else None


def _shortfall(case: Case) -> tuple[str, bool] | None:
    """How the bandwidth falls short, and whether it is below what the user has asked for."""
    rows, least = measured(case), case.request.min_busbw_gbps
    if not rows:
        return None
    best, link = _best(rows), reference(case)[0]
    expected = _expected_gbps(case, best)
    seen = f"busbw is {best.busbw_gbps:.3g} GB/s at best ({size(best.bytes)}{', over ' + link if link else ''})"
    if least is not None:
        return (f"{seen}, below --min-busbw {least:g}", True) if best.busbw_gbps < least else None
    if expected and best.busbw_gbps < expected * SHARE_THAT_WARNS:
        return f"{seen}, where about {expected:.3g} GB/s is expected", False
    # Over sockets the CPU may be the limit, so it takes a plain stream that is as slow.
    stated = [each.megabits for node, ranks in case.hosts for each in choice_on(case, node, ranks[0]).interfaces[:1]]
    megabits = min(filter(None, stated), default=0) if all(stated) else 0
    rates = _rates(case)
    if rates and max(best.busbw_gbps, min(rates)) < min(megabits, ONE_STREAM_MEGABITS) / 8000 * SOCKET_SHARE_THAT_WARNS:
        return f"{seen}, and a plain TCP stream gets {min(rates):.3g} GB/s, on a link of {megabits} Mb/s", False
    return None


def _rates(case: Case) -> list[float]:
    return [rate.gbps for rate in case.evidence.sweep.rates] if case.evidence.sweep else []


def looks_slow(case: Case) -> bool:
    rates = _rates(case)
    return bool(_shortfall(case) or (rates and min(rates) < upper_quartile(rates) * _UNEVEN_SHARE))


def findings(case: Case) -> Iterator[Diagnosis]:
    if not measured(case):
        return
    shortfall, below_the_least = _shortfall(case) or (None, False)
    impact = Impact.STOPS if below_the_least else Impact.HARMS
    parts = list(slow_parts(case, impact))
    for part in parts:
        yield replace(part, details=(f"In the whole job, {shortfall}.",)) if shortfall else part
    if shortfall and not parts:
        lines = [shortfall]
        if len(case.plan.hosts) == 2:
            lines = [f"the link between {listed(case.plan.hosts)} is slow", shortfall, WHICH_END]
        yield diagnosis("low-bandwidth", "bandwidth", OBSERVED, lines, impact=impact, hosts=case.plan.hosts)
