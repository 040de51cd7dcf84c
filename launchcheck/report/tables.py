"""The tables that the Markdown and the HTML report share, as plain text."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from launchcheck.model.report import Report
from launchcheck.model.words import host_ranges, listed, size


class Table(NamedTuple):
    title: str
    headings: tuple[str, ...]
    rows: Sequence[tuple[str, ...]]


def _hosts(report: Report) -> list[tuple[str, ...]]:
    alike: dict[tuple[str, ...], list[str]] = {}
    for node in report.evidence.nodes:
        models = sorted({gpu.name or "GPU" for gpu in node.gpus})
        gpus = f"{len(node.gpus)} × {listed(models)}" if models else "none"
        alike.setdefault((gpus, node.driver or "", node.cpu_model or ""), []).append(node.host)
    return [(host_ranges(hosts), *facts) for facts, hosts in alike.items()]


def tables(report: Report) -> Iterator[Table]:
    bandwidth = [
        (size(row.bytes), f"{row.latency_us:.0f}", f"{row.algbw_gbps:.3g}", f"{row.busbw_gbps:.3g}")
        for row in report.bandwidth
    ]
    collectives = [
        (row.collective, size(row.bytes), f"{row.latency_us:.0f}", f"{row.algbw_gbps:.3g}", f"{row.busbw_gbps:.3g}")
        for row in report.collectives
    ]
    checks = [(check.name, check.status, check.detail) for check in report.checks]
    every = [
        Table("Checks", ("check", "status", "detail"), checks),
        Table("Bandwidth", ("size", "time, µs", "algbw, GB/s", "busbw, GB/s"), bandwidth),
        Table("Other collectives", ("collective", "size", "time, µs", "algbw, GB/s", "busbw, GB/s"), collectives),
        Table("Hosts", ("hosts", "GPUs", "driver", "CPU"), _hosts(report)),
        Table("Variables", ("name", "value"), sorted(report.evidence.plan.env.items())),
    ]
    return (table for table in every if table.rows)
