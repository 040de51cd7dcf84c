"""Every host as one tile, coloured by its speed in pairs. A table of pairs cannot be read past a few dozen hosts."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import median

from launchcheck.model.enums import Severity
from launchcheck.model.report import Report
from launchcheck.report.figures import MOST_HOSTS, shade, speeds_between_hosts
from launchcheck.report.markup import Markup, tag

_COLUMNS = 64


def host_map(report: Report) -> Iterator[Markup]:
    hosts = report.evidence.plan.cluster_hosts or report.evidence.plan.hosts
    if len(hosts) <= MOST_HOSTS:
        return
    measured: dict[str, list[float]] = {}
    for ends, speed in speeds_between_hosts(report).items():
        for host in ends:
            measured.setdefault(host, []).append(speed)
    speeds = {host: median(own) for host, own in measured.items()}
    best, at_fault = max(speeds.values(), default=0) or 1, _at_fault(report)
    rows = (_row(hosts[start : start + _COLUMNS], speeds, best, at_fault) for start in range(0, len(hosts), _COLUMNS))
    yield tag(
        "p",
        f"A tile for each of {len(hosts):,} hosts, in their order. Its colour is the host's median speed with others, from red"
        f" for none to green for {best:.3g} GB/s; grey was not measured. A × marks a host at fault. Point at a tile for its name.",
    )
    yield tag("table", rows, id="hosts")


def _at_fault(report: Report) -> set[str]:
    if report.hosts:
        return set(report.hosts.bad)
    return {host for finding in report.findings if finding.severity != Severity.NOTE for host in finding.hosts}


def _row(hosts: Sequence[str], speeds: Mapping[str, float], best: float, at_fault: set[str]) -> Markup:
    def tile(host: str) -> Markup:
        style, title = "background:#999;color:#111", host
        if host in speeds:
            style, title = shade(speeds[host], best), f"{host}: {speeds[host]:.3g} GB/s"
        return tag(
            "td", "×" if host in at_fault else "", style=style, title=title, class_="bad" if host in at_fault else ""
        )

    return tag("tr", tag("th", hosts[0]), map(tile, hosts))
