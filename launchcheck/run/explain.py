"""Logs → events → the first cause."""

from collections.abc import Mapping, Sequence

from launchcheck.logs.scan import Event, Scanner
from launchcheck.logs.stream import pieces
from launchcheck.model.report import Finding, Report
from launchcheck.model.secret_spans import secret_spans
from launchcheck.rules.first_cause import explain
from launchcheck.run.outside import report_without_plan
from launchcheck.run.secrets import Secrets, agree


def explain_logs(paths: Sequence[str], ignore: Sequence[str], stop_on: Sequence[str], env: Mapping[str, str]) -> Report:
    scanner = Scanner()
    events = [
        event
        for path in paths
        for event in scanner.events("stdin" if path == "-" else path, pieces(path))
        if event.code not in ignore
    ]
    verdict, findings = explain(events, stop_on)
    findings = _without_secrets(findings, events, stop_on, env)
    on_gpus = any("cuda" in event.text.lower() or "nccl" in event.text.lower() for event in events)
    return report_without_plan(verdict, findings, device="cuda" if on_gpus else "cpu")


def _without_secrets(
    findings: list[Finding], events: list[Event], stop_on: Sequence[str], env: Mapping[str, str]
) -> list[Finding]:
    """Worded anew from lines that hold no secret, unless those tell of another cause."""
    lines = dict.fromkeys(line for event in events for line in (event.text, *event.traceback))
    secrets = Secrets(env, [line[start:end] for line in lines for start, end in secret_spans(line)])
    again = explain([secrets.hide(event) for event in events], stop_on)[1]
    return again if agree(again, findings) else [secrets.hide(each) for each in findings]
