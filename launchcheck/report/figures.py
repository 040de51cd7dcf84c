"""The page's three figures."""

import math
from collections.abc import Iterable, Iterator

from launchcheck.model.enums import Device, Severity
from launchcheck.model.report import Placement, Report
from launchcheck.model.words import count, size
from launchcheck.report.markup import Markup, tag

MOST_HOSTS = 48
_WIDTH, _HEIGHT, _MARGIN = 640, 260, 56
_Speeds = dict[tuple[str, ...], float]  # GB/s from one host to another; 0 where that fails


def _hosts_to_show(report: Report, partners: Iterable[tuple[str, ...]] = ()) -> list[str]:
    """When there is no room for all, those at fault are kept, and then those that they were tried with."""
    hosts = report.evidence.plan.hosts
    at_fault = {host for finding in report.findings for host in finding.hosts}
    beside = {host for ends in partners if at_fault.intersection(ends) for host in ends}
    shown = set(sorted(hosts, key=lambda host: (host not in at_fault, host not in beside))[:MOST_HOSTS])
    return [host for host in hosts if host in shown]


def _note_on_other_hosts(report: Report) -> Iterator[Markup]:
    left_out = len(report.evidence.plan.hosts) - MOST_HOSTS
    if left_out > 0:
        yield tag("p", f"{count(left_out, 'more host')} are in the JSON report.")


def rank_map(report: Report) -> Iterator[Markup]:
    placed = {place.rank: place for place in report.placements}
    culprits = {rank for finding in report.findings if finding.severity == Severity.ERROR for rank in finding.ranks}
    cells: dict[str, list[Markup]] = {host: [] for host in _hosts_to_show(report)}
    for rank in report.evidence.plan.ranks:
        if rank.host in cells:
            cells[rank.host].append(_rank_cell(report, rank.rank, placed.get(rank.rank), rank.rank in culprits))
    if cells:
        rows = (tag("tr", tag("th", host), tag("td", own[:256])) for host, own in cells.items())
        yield tag("table", rows, id="ranks")
    yield from _note_on_other_hosts(report)


def _rank_cell(report: Report, rank: int, place: Placement | None, at_fault: bool) -> Markup:
    if place is None:
        device, uuid = "CPU" if report.device == Device.CPU else "?", None
    else:
        device, uuid = "no GPU" if place.index is None else f"GPU {place.index}", place.uuid
    return tag("span", f"rank {rank} → {device}", class_="rank error" if at_fault else "rank", title=uuid or "")


def bandwidth_chart(report: Report) -> Iterator[Markup]:
    rows = [row for row in report.bandwidth if row.bytes > 0]
    if len(rows) < 2:
        return
    low, high = math.log2(rows[0].bytes), math.log2(rows[-1].bytes)
    top, floor = max(row.busbw_gbps for row in rows) * 1.15 or 1, _HEIGHT - _MARGIN + 16
    points = [
        (
            round(_MARGIN + (math.log2(row.bytes) - low) / ((high - low) or 1) * (_WIDTH - 2 * _MARGIN)),
            round(floor - row.busbw_gbps / top * (floor - 20)),
        )
        for row in rows
    ]
    marks = [
        tag("path", d=f"M{_MARGIN},20V{floor}H{_WIDTH - _MARGIN}", class_="axis"),
        tag("text", "busbw, GB/s", x=_MARGIN, y=12),
    ]
    marks.append(tag("polyline", points=" ".join(f"{x},{y}" for x, y in points)))
    for row, (x, y) in zip(rows, points, strict=True):
        marks += [tag("circle", cx=x, cy=y, r=4), tag("text", size(row.bytes), x=x, y=floor + 20, text_anchor="middle")]
        marks.append(
            tag("text", f"{row.busbw_gbps:.3f}" if row.busbw_gbps < 1 else f"{row.busbw_gbps:.3g}", x=x + 6, y=y - 8)
        )
    yield tag(
        "svg",
        marks,
        id="bandwidth",
        viewBox=f"0 0 {_WIDTH} {_HEIGHT}",
        role="img",
        aria_label="busbw against message size",
    )


def heat_map(report: Report) -> Iterator[Markup]:
    """The all-reduce between pairs where that was tried, and otherwise the agents' plain TCP streams."""
    if report.pairs:
        yield from _speed_table(report, _pair_speeds(report), "busbw of the all-reduce between two hosts, in GB/s.")
    elif speeds := _stream_speeds(report):
        caption = "One TCP stream from the row's host to the column's, in GB/s. --level full measures the all-reduce."
        yield from _speed_table(report, speeds, caption)


def speeds_between_hosts(report: Report) -> _Speeds:
    return _pair_speeds(report) or _stream_speeds(report)


def shade(speed: float, best: float) -> str:
    return f"background:hsl({round(130 * min(1, max(0, speed / best) * 1.5))},60%,78%);color:#111"


def _pair_speeds(report: Report) -> _Speeds:
    return {ends: pair.busbw_gbps or 0 for pair in report.pairs for ends in (pair.hosts, pair.hosts[::-1])}


def _stream_speeds(report: Report) -> _Speeds:
    survey = report.evidence.survey
    if survey is None:
        return {}
    speeds: _Speeds = {(rate.source, rate.target): rate.gbps for rate in survey.rates}
    return speeds | {(miss.source, miss.target): 0 for miss in survey.misses if not miss.instead}


def _speed_table(report: Report, speeds: _Speeds, caption: str) -> Iterator[Markup]:
    hosts, best = _hosts_to_show(report, partners=speeds), max(speeds.values()) or 1

    def cell(one: str, other: str) -> Markup:
        speed = speeds.get((one, other))
        if speed is None:
            return tag("td")
        return tag("td", f"{speed:.3g}" if speed else "fails", style=shade(speed, best), title=f"{one}, {other}")

    rows = [tag("tr", tag("th", one), (cell(one, other) for other in hosts)) for one in hosts]
    yield tag("p", caption)
    yield tag("table", tag("tr", tag("th"), (tag("th", host) for host in hosts)), rows, id="pairs")
    yield from _note_on_other_hosts(report)
