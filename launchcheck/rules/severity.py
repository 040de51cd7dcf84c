"""The one place where a diagnosis gets its severity, for every command."""

from collections.abc import Collection, Iterable

from launchcheck.model.report import Finding
from launchcheck.rules.diagnosis import Diagnosis, Impact
from launchcheck.rules.wording import worded

SEVERITIES = ("error", "warning", "note")


def severity(found: Diagnosis, ignore: Collection[str] = (), stop_on: Collection[str] = ()) -> str:
    if found.code in ignore or found.impact is Impact.NONE:
        return "note"
    if found.stops_the_job or found.code in stop_on:
        return "error"
    # launchcheck's own misses say nothing of the job. --strict is what stops on those.
    return "error" if "warning" in stop_on and found.code != "check-incomplete" else "warning"


def gravest_first(found: Iterable[Diagnosis]) -> list[Diagnosis]:
    """Whatever the options, so that what stops the job stays ahead of a warning that --stop-on has raised."""
    return sorted(found, key=lambda each: SEVERITIES.index(severity(each)))


def as_findings(
    found: Iterable[Diagnosis], ignore: Collection[str] = (), stop_on: Collection[str] = ()
) -> list[Finding]:
    """Errors first. Within a severity the order stays as it is."""
    findings = [worded(each, severity(each, ignore, stop_on)) for each in gravest_first(found)]
    return sorted(findings, key=lambda each: SEVERITIES.index(each.severity))


def verdict_of(findings: Iterable[Finding], finished: bool = True) -> str:
    counted = [each for each in findings if each.severity != "note"]
    if any(each.severity == "error" for each in counted):
        return "fail"
    if not finished or any(each.code == "check-incomplete" for each in counted):
        return "inconclusive"
    return "warn" if counted else "pass"
