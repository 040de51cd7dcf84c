"""Runs every rule, and weighs what they find."""

from collections.abc import Sequence

from launchcheck.model.evidence import Evidence
from launchcheck.model.records import replace
from launchcheck.model.report import Check, Report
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
    workers,
)
from launchcheck.rules.case import Case
from launchcheck.rules.diagnosis import INFERRED, Diagnosis
from launchcheck.rules.relaunch import with_way_round
from launchcheck.rules.repeats import across_hosts, without_echoes
from launchcheck.rules.severity import as_findings, gravest_first, severity, verdict_of
from launchcheck.rules.wording import headline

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
    workers,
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
# An earlier command of a script may end what holds a port or a GPU, or load the driver.
_MAY_PASS = (
    "port-in-use",
    "gpu-busy",
    "gpu-out-of-memory",
    "host-out-of-memory",
    "no-visible-gpu",
    "gpu-hardware-fault",
)
_CHECK_ORDER = (
    "command", "program", "workers", "hosts", "network", "ranks", "imports", "devices", "health", "software", "kernels", "memory", "events",
    "allreduce", "async", "bandwidth", "pairs", "horovod", "mpi", "rehearsal",
)  # fmt: skip


def judge(evidence: Evidence) -> Report:
    case = Case(evidence)
    found = _diagnose(case)
    checks = [each for subject in _SUBJECTS if hasattr(subject, "checks") for each in subject.checks(case)]
    checks = [_weighed(check, found, case) for check in checks]
    if len(case.hosts) + len(evidence.absences) >= len(case.plan.hosts):
        found = [each if each.code in case.request.ignore else with_way_round(each, case.plan) for each in found]
    findings = as_findings(found, case.request.ignore, case.request.stop_on)
    return Report(
        verdict=verdict_of(findings, finished=not any(check.unfinished for check in checks)),
        device=case.device,
        checks=tuple(sorted(checks, key=lambda check: _CHECK_ORDER.index(check.name))),
        findings=tuple(findings),
        bandwidth=tuple(bandwidth.measured(case)),
        placements=tuple(case.placements),
        evidence=evidence,
        rehearsal=tuple(rehearsal.measured(case)),
        pairs=tuple(isolation.Isolation(case).pairs()),
    )


def stopping_codes(evidence: Evidence) -> set[str]:
    """What makes further trials pointless. A warning under --stop-on does not: a trial may yet refute it."""
    found = _diagnose(Case(evidence))
    return {each.code for each in found if severity(each, evidence.request.ignore) == "error"}


def _diagnose(case: Case) -> list[Diagnosis]:
    found = [each for subject in _SUBJECTS if hasattr(subject, "findings") for each in subject.findings(case)]
    found = list(limits.allowing_for_crowding(case, found))
    if doubt := _doubt_about_the_plan(case):
        found = [replace(each, basis=INFERRED, doubt=doubt) if each.stops_the_job else each for each in found]
    if case.plan.left_out:
        doubt = case.plan.left_out
        found = [
            replace(each, basis=INFERRED, doubt=doubt) if each.code in _MAY_PASS and each.stops_the_job else each
            for each in found
        ]
    return gravest_first(without_echoes(across_hosts(found)))


def _doubt_about_the_plan(case: Case) -> str | None:
    """Why the job may never do what was planned. Nothing that follows from the plan is then certain."""
    plan = case.plan
    if plan.launcher and plan.not_understood:
        return "a part of the command was not understood"
    if plan.program and plan.program.asks_for_help:
        return "the program may only print its help or its version"
    launches = plan.script.launches if plan.script else ()
    if launches and launches[0].conditional:
        return "the script may not reach that launch"
    if launches and launches[0].handled and (len(launches) > 1 or launches[0].repeated):
        return "the script goes by that launch's status, and may try another"
    return None


def _weighed(check: Check, found: Sequence[Diagnosis], case: Case) -> Check:
    """Gives a check the status of the gravest of its own findings."""
    request = case.request
    # What a fault cut short is accounted for, also when the user has chosen to ignore that fault.
    if check.unfinished and any(each.stops_the_job for each in found):
        check = replace(check, unfinished=False)
    own = [each for each in found if each.check == check.name and each.code != "check-incomplete"]
    for level, status in (("error", "fail"), ("warning", "warn")):
        for each in own:
            if severity(each, request.ignore, request.stop_on) == level:
                return replace(check, status=status, detail=headline(each))
    ignored = [each.code for each in own if severity(each) != "note"]
    return replace(check, status="skipped", detail=f"--ignore {ignored[0]}") if ignored else check
