"""Puts a diagnosis into words. This comes last: no rule reads what it makes."""

from collections.abc import Iterator, Sequence

from launchcheck.catalog.codes import CODES
from launchcheck.model.enums import Severity
from launchcheck.model.report import Finding
from launchcheck.model.words import host_ranges, numbered
from launchcheck.rules.diagnosis import Citation, Diagnosis, Fact, Line


def worded(found: Diagnosis, severity: Severity) -> Finding:
    lines = _message(found)
    if found.doubt:
        lines.append(f"{'Only a warning' if severity == Severity.WARNING else 'Not certain'}: {found.doubt}.")
    message, fix = "\n".join(lines), "\n".join(_fixes(found))
    return Finding(found.code, severity, message, fix, found.check, found.ranks, found.hosts, found.stage, found.basis)


def headline(found: Diagnosis) -> str:
    return _message(found)[0]


def _message(found: Diagnosis) -> list[str]:
    lines = list(_lines(found, [*found.facts, *found.details]))
    if found.workaround:
        lines.insert(1, f"With {_setting(found)} these ranks pass.")
    return lines


def _lines(found: Diagnosis, lines: Sequence[Line]) -> Iterator[str]:
    for line in lines:
        if isinstance(line, Citation):
            first, *rest = _message(line.cited)[: line.most_lines]
            yield from (line.lead + first, *rest)
        elif isinstance(line, Fact):
            yield from line.template.format(**_culprits(found), **dict(line.values)).split("\n")
        else:
            yield from line.split("\n")


def _culprits(found: Diagnosis) -> dict[str, str]:
    return {
        "hosts": host_ranges(found.hosts),
        "ranks": numbered("rank", found.ranks),
        "have": "has" if len(found.ranks) == 1 else "have",
    }


def _setting(found: Diagnosis) -> str:
    return " ".join(f"{name}={value}" for name, value in found.workaround)


def _fixes(found: Diagnosis) -> list[str]:
    """A workaround comes first where no cause is known, and after the cause's own fix where one is."""

    def export(each: Diagnosis) -> str:
        if "NCCL_IB_GID_INDEX" in dict(each.workaround):
            return f"export {_setting(each)}"
        return f"export {_setting(each)}, a workaround that costs bandwidth"

    own = list(_lines(found, found.fixes))
    if found.workaround:
        return [export(found), *own]
    cited = [line.cited for line in found.details if isinstance(line, Citation)]
    return [*(own or [CODES[found.code].fix]), *(export(each) for each in cited if each.workaround)]
