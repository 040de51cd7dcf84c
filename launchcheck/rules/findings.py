"""How a rule makes a finding."""

from collections.abc import Iterable, Sequence

from launchcheck.catalog.codes import CODES
from launchcheck.model.records import replace
from launchcheck.model.report import Finding


def finding(
    code: str,
    check: str,
    lines: Sequence[str | None],
    fix: str | None = None,
    *,
    certain: bool = True,
    ranks: Iterable[int] = (),
    hosts: Iterable[str] = (),
    stage: str | None = None,
) -> Finding:
    """An error if `certain`, else a warning. `lines` are the headline and the evidence; empty ones are dropped."""
    message = "\n".join(filter(None, lines))
    severity = "error" if certain else "warning"
    return Finding(code, severity, message, fix or CODES[code].fix, check, tuple(sorted(ranks)), tuple(hosts), stage)


def as_note(found: Finding) -> Finding:
    return replace(found, severity="note")
