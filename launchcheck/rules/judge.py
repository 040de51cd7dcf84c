"""Judges a launch: runs every rule on the evidence, and merges what they find."""

from collections.abc import Sequence
from dataclasses import replace

from launchcheck.analysis import bandwidth, rehearsal, speed
from launchcheck.analysis.case import Case
from launchcheck.analysis.isolation import Isolation
from launchcheck.catalog.codes import CODES
from launchcheck.model.enums import CheckStatus, Severity
from launchcheck.model.evidence import Evidence
from launchcheck.model.report import Check, Report
from launchcheck.model.stages import CHECK_ORDER
from launchcheck.rules.cluster.lists import host_lists
from launchcheck.rules.command.ray_cluster import doubt_about_the_cluster
from launchcheck.rules.container.options import with_mount_fix
from launchcheck.rules.diagnosis import INFERRED, Diagnosis
from launchcheck.rules.memory.process_limit import allowing_for_the_process_limit
from launchcheck.rules.merge import across_hosts, without_duplicates
from launchcheck.rules.registry import CHECK_RULES, FINDING_RULES
from launchcheck.rules.relaunch import with_relaunch_fix
from launchcheck.rules.severity import most_severe_first, severity
from launchcheck.rules.verdict import conclude
from launchcheck.rules.wording import headline

# An earlier command of a script may remove these: it can free a port or a GPU, or load the driver.
_MAY_BE_TEMPORARY = (
    "port-in-use",
    "gpu-busy",
    "gpu-out-of-memory",
    "host-out-of-memory",
    "no-visible-gpu",
    "gpu-hardware-fault",
)


def judge(evidence: Evidence) -> Report:
    case, request = Case(evidence), evidence.request
    found = diagnose(case)
    by_name = {check.name: check for rule in CHECK_RULES for check in rule(case)}
    checks = [_with_status(check, found, case) for check in by_name.values()]
    knows_every_host = len(case.hosts) + len(evidence.absences) >= len(case.plan.hosts)
    if knows_every_host:
        found = [each if each.code in request.ignore else with_relaunch_fix(each, case.plan) for each in found]
    finished = not any(check.unfinished for check in checks)
    return replace(
        conclude(evidence, case.device, found, finished, request.ignore, request.stop_on),
        checks=tuple(sorted(checks, key=lambda check: CHECK_ORDER.index(check.name))),
        bandwidth=tuple(bandwidth.measured(case)),
        collectives=tuple(bandwidth.other_collectives(case)),
        speeds=tuple(speed.measured(case)),
        placements=tuple(case.placements),
        rehearsal=tuple(rehearsal.measured(case)),
        pairs=tuple(Isolation(case).pairs()),
        hosts=host_lists(case, found) if case.plan.cluster_hosts else None,
    )


def stopping_codes(evidence: Evidence) -> set[str]:
    """What makes further trials pointless. A warning under --stop-on does not: a trial may yet refute it."""
    found = diagnose(Case(evidence))
    return {each.code for each in found if severity(each, evidence.request.ignore) == Severity.ERROR}


def diagnose(case: Case) -> list[Diagnosis]:
    found = [with_mount_fix(each, case) for rule in FINDING_RULES for each in rule(case)]
    found = list(allowing_for_the_process_limit(case, found))
    if doubt := _doubt_about_the_plan(case):
        found = [_doubted(each, doubt) for each in found]
    if (container := case.plan.container_run) and container.entry_point:
        doubt = f"{container.entry_point} was not run, and may change what the container does"
        found = [each if each.code == "container-failed" else _doubted(each, doubt) for each in found]
    if left_out := case.plan.left_out:
        found = [_doubted(each, left_out) if each.code in _MAY_BE_TEMPORARY else each for each in found]
    merged = sorted(without_duplicates(across_hosts(found)), key=lambda each: CODES[each.code].priority)
    if watch := case.evidence.watch:  # no doubt about the plan touches what the job itself was seen to do
        from launchcheck.rules.watch.outcome import findings

        merged = [*findings(watch, case.placements), *merged]
    return most_severe_first(merged)


def _doubted(found: Diagnosis, doubt: str) -> Diagnosis:
    """Turns an error into a warning that gives this reason."""
    return replace(found, basis=INFERRED, doubt=doubt) if found.stops_the_job else found


def _doubt_about_the_plan(case: Case) -> str | None:
    """Why the job may never do what was planned. Nothing that follows from the plan is then certain."""
    plan = case.plan
    if plan.launcher and plan.not_understood:
        return "a part of the command was not understood"
    if plan.program and plan.program.asks_for_help:
        return "the program may only print its help or its version"
    if doubt := doubt_about_the_cluster(case):
        return doubt
    if plan.assumptions:
        return f"it was assumed that {plan.assumptions[0]}"
    if plan.script and plan.script.other_shell:
        return f"{plan.script.other_shell} may read the script otherwise than bash"
    launches = plan.script.launches if plan.script else ()
    if launches and launches[0].conditional:
        return "the script may not reach that launch"
    if launches and launches[0].handled and (len(launches) > 1 or launches[0].repeated):
        return "the script goes by that launch's status, and may try another"
    return None


def _with_status(check: Check, found: Sequence[Diagnosis], case: Case) -> Check:
    """Gives a check the status of the most severe of its own findings."""
    request = case.request
    # What a fault cut short is accounted for, also when the user has chosen to ignore that fault.
    if check.unfinished and any(each.stops_the_job for each in found):
        check = replace(check, unfinished=False)
    own = [each for each in found if each.check == check.name and each.code != "check-incomplete"]
    for level, status in ((Severity.ERROR, CheckStatus.FAIL), (Severity.WARNING, CheckStatus.WARN)):
        for each in own:
            if severity(each, request.ignore, request.stop_on) == level:
                return replace(check, status=status, detail=headline(each))
    ignored = [each.code for each in own if severity(each) != Severity.NOTE]
    return replace(check, status=CheckStatus.SKIPPED, detail=f"--ignore {ignored[0]}") if ignored else check
