"""The report in Prometheus's text format, for node_exporter's textfile collector."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping

from launchcheck.model.enums import Verdict
from launchcheck.model.report import Report
from launchcheck.report.text import printable

Sample = tuple[Mapping[str, object], float]


def _metrics(report: Report) -> Iterator[tuple[str, str, list[Sample]]]:
    evidence = report.evidence
    found = Counter((each.code, each.severity, host) for each in report.findings for host in each.hosts or [""])
    yield (
        "verdict",
        "1 for the verdict of the last check.",
        [({"verdict": each}, each == report.verdict) for each in Verdict],
    )
    yield "last_run_timestamp_seconds", "When this file was written.", [({}, round(time.time()))]
    yield "duration_seconds", "How long the check took.", [({}, evidence.seconds)]
    yield (
        "ranks",
        "The job's ranks.",
        [({"launcher": evidence.plan.launcher or "", "device": report.device}, len(evidence.plan.ranks))],
    )
    yield (
        "check",
        "1 for the status of each check.",
        [({"check": each.name, "status": each.status}, 1) for each in report.checks],
    )
    yield (
        "findings",
        "Findings, by the host at fault.",
        [
            ({"code": code, "severity": severity, "host": host}, number)
            for (code, severity, host), number in found.items()
        ],
    )
    yield (
        "allreduce_busbw_bytes_per_second",
        "Bus bandwidth, by message size.",
        [({"bytes": row.bytes}, row.busbw_gbps * 1e9) for row in report.bandwidth],
    )
    yield (
        "allreduce_latency_seconds",
        "The time of one all-reduce, by message size.",
        [({"bytes": row.bytes}, row.latency_us / 1e6) for row in report.bandwidth],
    )
    yield (
        "pair_busbw_bytes_per_second",
        "Bus bandwidth between two hosts; 0 if it fails.",
        [
            (dict(zip(("host", "peer"), pair.hosts, strict=False)), (pair.busbw_gbps or 0) * 1e9)
            for pair in report.pairs
        ],
    )


def _label(value: object) -> str:
    return printable(str(value)).replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")


def as_prometheus(report: Report) -> str:
    lines = []
    for name, meaning, samples in _metrics(report):
        lines += [f"# HELP launchcheck_{name} {meaning}", f"# TYPE launchcheck_{name} gauge"] if samples else []
        for labels, value in samples:
            pairs = ",".join(f'{key}="{_label(text)}"' for key, text in labels.items())
            lines.append(f"launchcheck_{name}{'{' + pairs + '}' if pairs else ''} {float(value):.12g}")
    return "\n".join(lines) + "\n"
