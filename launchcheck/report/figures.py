"""The page's three figures."""

import math
from collections.abc import Iterator

from launchcheck.model.enums import Device, Severity
from launchcheck.model.report import Report
from launchcheck.model.words import count, size
from launchcheck.report.markup import Markup, tag

_MOST_HOSTS = 48
_WIDTH, _HEIGHT, _MARGIN = 640, 260, 56


def _hosts_to_show(report: Report) -> tuple[list[str], list[Markup]]:
    """Those at fault come first when there is no room for all."""
    hosts = report.evidence.plan.hosts
    at_fault = {host for finding in report.findings for host in finding.hosts}
    shown = set(sorted(hosts, key=lambda host: host not in at_fault)[:_MOST_HOSTS])
    more = [tag("p", f"{count(len(hosts) - len(shown), 'more host')} are in the JSON report.")] * (
        len(hosts) > len(shown)
    )
    return [host for host in hosts if host in shown], more


def rank_map(report: Report) -> Iterator[Markup]:
    hosts, more = _hosts_to_show(report)
    placed = {place.rank: place for place in report.placements}
    culprits = {rank for finding in report.findings if finding.severity == Severity.ERROR for rank in finding.ranks}
    cells: dict[str, list[Markup]] = {host: [] for host in hosts}
    for rank in (rank for rank in report.evidence.plan.ranks if rank.host in cells):
        place = placed.get(rank.rank)
        unplaced = "CPU" if report.device == Device.CPU else "?"
        device = unplaced if place is None else "no GPU" if place.index is None else f"GPU {place.index}"
        kind = "rank error" if rank.rank in culprits else "rank"
        cells[rank.host].append(
            tag("span", f"rank {rank.rank} → {device}", class_=kind, title=place and place.uuid or "")
        )
    if cells:
        yield tag(
            "table", (tag("tr", tag("th", host), tag("td", own[:256])) for host, own in cells.items()), id="ranks"
        )
    yield from more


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
    survey = report.evidence.survey
    speeds = {ends: pair.busbw_gbps or 0 for pair in report.pairs for ends in (pair.hosts, pair.hosts[::-1])}
    caption = "busbw of the all-reduce between two hosts, in GB/s."
    if not speeds and survey:
        speeds = {(rate.source, rate.target): rate.gbps for rate in survey.rates}
        speeds |= {(miss.source, miss.target): 0 for miss in survey.misses if not miss.instead}
        caption = "One TCP stream from the row's host to the column's, in GB/s. --level full measures the all-reduce."
    if not speeds:
        return
    (hosts, more), best = _hosts_to_show(report), max(speeds.values()) or 1

    def cell(one: str, other: str) -> Markup:
        speed = speeds.get((one, other))
        if speed is None:
            return tag("td")
        shade = f"background:hsl({round(130 * min(1, max(0, speed / best) * 1.5))},60%,78%);color:#111"
        return tag("td", f"{speed:.3g}" if speed else "fails", style=shade, title=f"{one}, {other}")

    rows = [tag("tr", tag("th", one), (cell(one, other) for other in hosts)) for one in hosts]
    yield tag("p", caption)
    yield tag("table", tag("tr", tag("th"), (tag("th", host) for host in hosts)), rows, id="pairs")
    yield from more
