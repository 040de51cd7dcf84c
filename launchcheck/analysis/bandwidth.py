"""Latency, algbw and busbw as nccl-tests defines them, and whether they fall short."""

from launchcheck.analysis.case import Case
from launchcheck.analysis.group import in_place_of_torch_group
from launchcheck.analysis.interfaces import choice_on
from launchcheck.analysis.isolation import upper_quartile
from launchcheck.analysis.transports import reference
from launchcheck.catalog.links import (
    ONE_STREAM_MEGABITS,
    SHARE_THAT_WARNS,
    SOCKET_SHARE_THAT_WARNS,
    expected_busbw_gbps,
)
from launchcheck.model.report import Bandwidth
from launchcheck.model.stages import Stage
from launchcheck.model.words import size


def collective_stage(case: Case, stage: Stage) -> Stage:
    """The stage that does the work of one of the torch group's."""
    is_replaced = case.trial and stage not in case.trial.stages
    own = in_place_of_torch_group(case.plan) if is_replaced else None
    return own or stage


_UNEVEN_SHARE = 1 / 5  # a stream this far below the better ones is worth trying pairs for


def measured(case: Case) -> list[Bandwidth]:
    ranks = case.trial.ranks if case.trial else ()
    return [
        Bandwidth(
            "allreduce", timing.size_bytes, timing.seconds * 1e6, timing.algbw_gbps, timing.busbw_gbps(len(ranks))
        )
        for timing in (ranks[0].timings if len(ranks) > 1 else ())
    ]


def best_of(rows: list[Bandwidth]) -> Bandwidth:
    return max(rows, key=lambda row: row.busbw_gbps)


def expected_gbps(case: Case, row: Bandwidth) -> float | None:
    """The references are for NCCL by itself. Horovod adds the time of its cycle to each all-reduce."""
    peak_gbps = reference(case)[1] if collective_stage(case, Stage.BANDWIDTH) == Stage.BANDWIDTH else None
    return expected_busbw_gbps(peak_gbps, len(case.trial.ranks), row.bytes) if peak_gbps and case.trial else None


def shortfall_of(case: Case) -> tuple[str, bool] | None:
    """How the bandwidth falls short, and whether it is below what the user has asked for."""
    rows, least = measured(case), case.request.min_busbw_gbps
    if not rows:
        return None
    best, link = best_of(rows), reference(case)[0]
    expected = expected_gbps(case, best)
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
    return [rate.gbps for rate in case.evidence.survey.rates] if case.evidence.survey else []


def looks_slow(case: Case) -> bool:
    rates = _rates(case)
    return bool(shortfall_of(case) or (rates and min(rates) < upper_quartile(rates) * _UNEVEN_SHARE))
