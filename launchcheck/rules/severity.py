"""The one place where a diagnosis gets its severity, for every command."""

from collections.abc import Collection, Iterable

from launchcheck.model.enums import Severity
from launchcheck.rules.diagnosis import Diagnosis, Impact

SEVERITY_ORDER = {severity: place for place, severity in enumerate(Severity)}  # a key for sorting


def severity(found: Diagnosis, ignore: Collection[str] = (), stop_on: Collection[str] = ()) -> Severity:
    if found.code in ignore or found.impact is Impact.NONE:
        return Severity.NOTE
    if found.stops_the_job or found.code in stop_on:
        return Severity.ERROR
    # launchcheck's own misses say nothing of the job. --strict is what stops on those.
    if Severity.WARNING in stop_on and found.code != "check-incomplete":
        return Severity.ERROR
    return Severity.WARNING


def most_severe_first(found: Iterable[Diagnosis]) -> list[Diagnosis]:
    """Whatever the options, so that what stops the job stays ahead of a warning that --stop-on has raised."""
    return sorted(found, key=lambda each: SEVERITY_ORDER[severity(each)])
