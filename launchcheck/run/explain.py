"""Logs → events → the first cause."""

from collections.abc import Mapping, Sequence

from launchcheck.logs.scan import Scanner
from launchcheck.logs.stream import pieces
from launchcheck.model.records import replace
from launchcheck.model.report import Report
from launchcheck.rules.first_cause import explain
from launchcheck.run.outside import report_without_plan
from launchcheck.run.secrets import hide_in_text


def explain_logs(paths: Sequence[str], ignore: Sequence[str], stop_on: Sequence[str], env: Mapping[str, str]) -> Report:
    scanner = Scanner()
    events = [
        event
        for path in paths
        for event in scanner.events("stdin" if path == "-" else path, pieces(path))
        if event.code not in ignore
    ]
    verdict, findings = explain(events, stop_on)
    findings = [replace(each, message=hide_in_text(each.message, env)) for each in findings]
    on_gpus = any("cuda" in event.text.lower() or "nccl" in event.text.lower() for event in events)
    return report_without_plan(verdict, findings, device="cuda" if on_gpus else "cpu")
