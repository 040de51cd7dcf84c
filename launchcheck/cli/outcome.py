"""Whether a checked job starts, and the report's last line that says so."""

import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from launchcheck.cli.streams import say, wants_colour, write
from launchcheck.model.enums import Severity, Verdict

if TYPE_CHECKING:
    from launchcheck.model.report import Report
    from launchcheck.model.settings import Settings


class Start(NamedTuple):
    added: Mapping[str, str] | None = None  # variables
    brief: object = None  # for the watcher


def start_after(argv: Sequence[str], report: "Report", settings: "Settings", env: Mapping[str, str]) -> Start:
    if not settings.watch:
        return Start()
    from launchcheck.workflows.steps.watchable import brief_for, why_not_watched

    if reason := why_not_watched(report.evidence.plan, list(argv), env):
        say(f"the job is not watched: {reason}")
        return Start()
    return Start(brief=brief_for(report, settings, env))


def is_on(value: object) -> bool:
    return str(value).strip().lower() in ("1", "true", "yes", "on")


def is_disabled(env: Mapping[str, str]) -> bool:
    return is_on(env.get("LAUNCHCHECK_DISABLE"))


def tell(report: "Report", settings: "Settings", what: str = "job", may_fail: bool = True) -> bool:
    """Shows and saves the report. Returns whether to start. Without `may_fail` an error does not stop it."""
    from launchcheck.cli.output import save
    from launchcheck.report.text import render, summary

    fails = report.verdict == Verdict.FAIL and may_fail
    is_open = report.verdict == Verdict.INCONCLUSIVE or (report.verdict == Verdict.FAIL and not may_fail)
    starts = settings.warn_only or not (fails or (is_open and settings.strict))
    if report.told_by_peer:
        return starts
    save(report, settings)
    if starts:
        ending = f"{summary(report)}. Starting the {what}{'' if report.verdict in (Verdict.PASS, Verdict.WARN) else ' anyway'}."
    else:
        codes = dict.fromkeys(finding.code for finding in report.findings if finding.severity == Severity.ERROR)
        way_on = " ".join(f"--ignore {code}" for code in codes) if fails else "leave out --strict"
        ending = f"{summary(report, f'{what.capitalize()} not started')}. To start it anyway: {way_on}"
    write(sys.stderr, render(report, wants_colour(sys.stderr), ending))
    return starts
