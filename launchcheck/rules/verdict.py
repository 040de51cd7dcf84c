"""Runs every rule, and weighs what they find."""

from collections.abc import Sequence

from launchcheck.model.evidence import Evidence
from launchcheck.model.records import replace
from launchcheck.model.report import Check, Finding, Report
from launchcheck.rules import (
    architectures,
    bandwidth,
    builds,
    causes,
    collectives,
    command,
    data,
    devices,
    differences,
    health,
    history,
    hosts,
    imports,
    isolation,
    limits,
    memory,
    network,
    ports,
    program,
    rehearsal,
    stack,
    transports,
)
from launchcheck.rules.case import Case
from launchcheck.rules.relaunch import with_way_round
from launchcheck.rules.repeats import across_hosts, without_echoes

# Causes before symptoms: this is the order of findings of one severity. A subject has `findings`, `checks` or both.
_SUBJECTS = (
    command,
    ports,
    hosts,
    network,
    imports,
    health,
    devices,
    program,
    data,
    architectures,
    builds,
    memory,
    causes,
    differences,
    stack,
    collectives,
    transports,
    bandwidth,
    isolation,
    history,
    rehearsal,
)
_CHECK_ORDER = (
    "command", "program", "hosts", "network", "ranks", "imports", "devices", "health", "software", "kernels", "memory", "events",
    "allreduce", "async", "bandwidth", "pairs", "horovod", "mpi", "rehearsal",
)  # fmt: skip
_SEVERITIES = ("error", "warning", "note")


def judge(evidence: Evidence) -> Report:
    case = Case(evidence)
    found = [each for subject in _SUBJECTS if hasattr(subject, "findings") for each in subject.findings(case)]
    found = list(limits.allowing_for_crowding(case, found))
    checks = [each for subject in _SUBJECTS if hasattr(subject, "checks") for each in subject.checks(case)]
    if case.plan.launcher and case.plan.not_understood:  # an option that was misread could explain any of them
        found = [replace(each, severity="warning") if each.severity == "error" else each for each in found]
    found = sorted(without_echoes(across_hosts(found)), key=lambda each: _SEVERITIES.index(each.severity))
    checks = sorted(
        (_weighed(check, found, case) for check in checks), key=lambda check: _CHECK_ORDER.index(check.name)
    )
    found = [replace(each, severity="note") if each.code in case.request.ignore else each for each in found]
    found.sort(key=lambda each: _SEVERITIES.index(each.severity))
    all_asked = len(case.hosts) + len(evidence.absences) >= len(case.plan.hosts)
    return Report(
        verdict=_verdict(found, checks),
        device=case.device,
        checks=tuple(checks),
        findings=tuple(with_way_round(each, case.plan) if all_asked else each for each in found),
        bandwidth=tuple(bandwidth.measured(case)),
        placements=tuple(case.placements),
        evidence=evidence,
        rehearsal=tuple(rehearsal.measured(case)),
        pairs=tuple(isolation.Isolation(case).pairs()),
    )


def _weighed(check: Check, found: Sequence[Finding], case: Case) -> Check:
    """`found` is sorted, and still has the severities that --ignore will take away."""
    # What an error cut short is accounted for, also when the user has chosen to ignore that error.
    if check.unfinished and found and found[0].severity == "error":
        check = replace(check, unfinished=False)
    own = [each for each in found if each.check == check.name and each.severity != "note"]
    own = [each for each in own if each.code != "check-incomplete"]
    counted = [each for each in own if each.code not in case.request.ignore]
    if counted:
        return replace(
            check,
            status="fail" if counted[0].severity == "error" else "warn",
            detail=counted[0].message.partition("\n")[0],
        )
    return replace(check, status="skipped", detail=f"--ignore {own[0].code}") if own else check


def _verdict(found: Sequence[Finding], checks: Sequence[Check]) -> str:
    severities = {each.severity for each in found}
    if "error" in severities:
        return "fail"
    if any(check.unfinished for check in checks) or any(
        each.code == "check-incomplete" and each.severity == "warning" for each in found
    ):
        return "inconclusive"
    return "warn" if "warning" in severities else "pass"
