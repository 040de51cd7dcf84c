"""Logs → events → the first cause."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from launchcheck.logs.events import Event
from launchcheck.logs.flight_recorder import is_a_dump, read_dump
from launchcheck.logs.scan import Scanner
from launchcheck.logs.stream import pieces
from launchcheck.model.report import Report
from launchcheck.model.secret_spans import secret_spans
from launchcheck.model.secrets import Secrets
from launchcheck.rules.logs.first_cause import explain
from launchcheck.workflows.steps.redaction import agree


def explain_logs(paths: Sequence[str], ignore: Sequence[str], stop_on: Sequence[str], env: Mapping[str, str]) -> Report:
    scanner = Scanner()
    events = [
        event
        for path in paths
        for event in (
            read_dump(path) if is_a_dump(path) else scanner.events("stdin" if path == "-" else path, pieces(path))
        )
        if event.code not in ignore
    ]
    return _without_secrets(explain(events, stop_on), events, stop_on, env)


def _without_secrets(report: Report, events: list[Event], stop_on: Sequence[str], env: Mapping[str, str]) -> Report:
    """Worded anew from lines that hold no secret, unless those tell of another cause."""
    lines = dict.fromkeys(line for event in events for line in (event.text, *event.traceback, *event.own_report))
    secrets = Secrets(env, [line[start:end] for line in lines for start, end in secret_spans(line)])
    again = explain([secrets.hide(event) for event in events], stop_on).findings
    return replace(report, findings=again if agree(again, report.findings) else secrets.hide(report.findings))
