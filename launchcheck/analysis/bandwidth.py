"""Latency, algbw and busbw as nccl-tests defines them, and whether they fall short."""

from typing import NamedTuple

from launchcheck.analysis.case import Case
from launchcheck.analysis.group import in_place_of_torch_group
from launchcheck.analysis.interfaces import choice_on
from launchcheck.analysis.isolation import upper_quartile
from launchcheck.analysis.transports import chosen, reference
from launchcheck.catalog.links import (
    GPUDIRECT_SHARE_THAT_WARNS,
    LARGE_MESSAGE_BYTES,
    ONE_STREAM_MEGABITS,
    SHARE_THAT_WARNS,
    SOCKET_SHARE_THAT_WARNS,
    expected_busbw_gbps,
)
from launchcheck.model.enums import Collective, Device
from launchcheck.model.measurements import Timing
from launchcheck.model.report import Bandwidth
from launchcheck.model.stages import Stage
from launchcheck.model.words import size

_UNEVEN_SHARE = 1 / 5  # a stream this far below the better ones is worth trying pairs for
_STALL_IN_CALLS = 5


class Shortfall(NamedTuple):
    text: str
    below_minimum: bool = False  # the one that --min-busbw sets


def collective_stage(case: Case, stage: Stage) -> Stage:
    """`stage` itself, or Horovod's or MPI's where the trial ran that in place of a torch group."""
    if case.trial is None or stage in case.trial.stages:
        return stage
    return in_place_of_torch_group(case.plan) or stage


def measured(case: Case) -> list[Bandwidth]:
    if case.trial is None:
        return []
    first = case.trial.ranks[0]
    members = first.jax.all_devices if first.jax else len(case.trial.ranks)  # one of JAX's may drive several GPUs
    return [_row(Collective.ALLREDUCE, timing, members) for timing in (first.timings if members > 1 else ())]


def other_collectives(case: Case) -> list[Bandwidth]:
    if case.trial is None:
        return []
    timings, members = case.trial.ranks[0].collective_timings, len(case.trial.ranks)
    return [_row(each, timing, members) for each in Collective for timing in timings.get(each, ())]


def _row(collective: Collective, timing: Timing, ranks: int) -> Bandwidth:
    return Bandwidth(
        collective.value,
        timing.size_bytes,
        timing.seconds * 1e6,
        timing.algbw_gbps,
        timing.algbw_gbps * collective.bus_factor(ranks),
        timing.shortest_s and timing.shortest_s * 1e6,
        timing.longest_s and timing.longest_s * 1e6,
        timing.stall_s,
    )


def worst_stall(rows: list[Bandwidth], least_s: float) -> Bandwidth | None:
    """On a slow link, a call that takes a few times as long as usual is no stall."""
    stalls = [row for row in rows if row.stall_s >= max(least_s, _STALL_IN_CALLS * row.latency_us / 1e6)]
    return max(stalls, key=lambda row: row.stall_s, default=None)


def best_of(rows: list[Bandwidth]) -> Bandwidth:
    return max(rows, key=lambda row: row.busbw_gbps)


def expected_gbps(case: Case, row: Bandwidth) -> float | None:
    """The references are for NCCL by itself. Horovod adds the time of its cycle to each all-reduce."""
    peak_gbps = reference(case).peak_gbps if collective_stage(case, Stage.BANDWIDTH) == Stage.BANDWIDTH else None
    return expected_busbw_gbps(peak_gbps, len(case.trial.ranks), row.bytes) if peak_gbps and case.trial else None


def shortfall_of(case: Case) -> Shortfall | None:
    rows, least = measured(case), case.request.min_busbw_gbps
    if not rows:
        return None
    best, link = best_of(rows), reference(case).name
    seen = f"busbw is {best.busbw_gbps:.3g} GB/s at best ({size(best.bytes)}{', over ' + link if link else ''})"
    if least is not None:
        if best.busbw_gbps < least:
            return Shortfall(f"{seen}, below --min-busbw {least:g}", below_minimum=True)
        return None
    expected = expected_gbps(case, best)
    is_steady = reference(case).is_gpudirect and best.bytes >= LARGE_MESSAGE_BYTES
    if expected and best.busbw_gbps < expected * (GPUDIRECT_SHARE_THAT_WARNS if is_steady else SHARE_THAT_WARNS):
        return Shortfall(f"{seen}, where about {expected:.3g} GB/s is expected")
    # Over sockets the CPU may be the limit, so the link is blamed only if a plain stream is as slow.
    megabits, rates = _slowest_interface_megabits(case), _rates(case)
    if rates and max(best.busbw_gbps, min(rates)) < min(megabits, ONE_STREAM_MEGABITS) / 8000 * SOCKET_SHARE_THAT_WARNS:
        return Shortfall(f"{seen}, and a plain TCP stream gets {min(rates):.3g} GB/s, on a link of {megabits} Mb/s")
    return None


def why_not_judged(case: Case) -> str | None:
    """For GPUs, whose figure could be anything and still be no finding."""
    if case.device != Device.CUDA or case.request.min_busbw_gbps is not None:
        return None
    if collective_stage(case, Stage.BANDWIDTH) != Stage.BANDWIDTH or case.torch_backend != "nccl":
        return "there is a reference only for NCCL by itself"
    transports = chosen(case)
    if not transports:
        return "NCCL's log names no transport"
    has_a_stream_to_compare = "NET/Socket" in transports and _rates(case) and _slowest_interface_megabits(case)
    return None if reference(case).peak_gbps or has_a_stream_to_compare else "the speed of its links is not known"


def _slowest_interface_megabits(case: Case) -> int:
    """0 unless each of the job's interfaces states its speed."""
    used = [choice_on(case, node, ranks[0]).first for node, ranks in case.hosts]
    speeds = [interface.megabits for interface in used if interface]
    return min(filter(None, speeds), default=0) if all(speeds) else 0


def _rates(case: Case) -> list[float]:
    return [rate.gbps for rate in case.evidence.survey.rates] if case.evidence.survey else []


def looks_slow(case: Case) -> bool:
    rates = _rates(case)
    return bool(shortfall_of(case) or (rates and min(rates) < upper_quartile(rates) * _UNEVEN_SHARE))
