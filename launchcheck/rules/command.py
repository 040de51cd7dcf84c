"""What the command shows by itself, and what kept launchcheck from checking it."""

from collections.abc import Iterator
from dataclasses import replace

from launchcheck.model.report import Check, Finding
from launchcheck.model.words import count, listed
from launchcheck.rules.case import Case, finding


def checks(case: Case) -> Iterator[Check]:
    plan = case.plan
    if plan.not_understood:
        yield Check("command", "skipped", f"not understood: {listed(plan.not_understood)}", unfinished=True)
    elif not plan.ranks:
        yield Check("command", "skipped", "the command does not decide the ranks", case.request.level != "plan")
    else:
        yield Check("command", "pass", f"{count(len(plan.ranks), 'rank')} on {count(len(plan.hosts), 'host')}")
    unseen = _unseen_hosts(case)
    if unseen:
        yield Check("hosts", "skipped", f"not checked: {listed(unseen)}", unfinished=case.request.level != "plan")
    elif plan.task_of and case.request.level not in ("plan", "static"):
        yield Check("hosts", "skipped", f"the other tasks of this {plan.task_of} are not checked", unfinished=True)


def _unseen_hosts(case: Case) -> list[str]:
    seen = {node.host for node in case.evidence.nodes}
    return [host for host in case.plan.hosts if host not in seen]


def findings(case: Case) -> Iterator[Finding]:
    plan, evidence = case.plan, case.evidence
    launcher_started_ranks = bool(case.trial and plan.launcher_argv and all(rank.stage for rank in case.trial.ranks))
    for mistake in plan.mistakes:
        if launcher_started_ranks and not mistake.certain and mistake.code in ("not-enough-slots", "launcher-failed"):
            continue
        found = finding(mistake.code, "command", [mistake.message], mistake.fix, certain=mistake.certain)
        if mistake.code == "program-not-found" and (case.request.level == "plan" or case.request.inventory):
            found = replace(found, severity="note" if case.request.level == "plan" else "warning")
        yield found
    if plan.launcher is None and not plan.mistakes:
        lines = [f"{plan.argv[0]} is not a launcher that launchcheck knows, so nothing was checked"]
        yield finding(
            "check-incomplete", "command", lines, "put launchcheck in front of the launcher or python", certain=False
        )
    elif plan.launcher and plan.not_understood:
        lines = [
            f"launchcheck does not understand {listed(plan.not_understood)}",
            "No rank was started, and errors count as warnings.",
        ]
        yield finding(
            "check-incomplete", "command", lines, "check the spelling; if it is right, report it", certain=False
        )
    if _unseen_hosts(case) and case.request.level != "plan" and not case.request.inventory:
        lines = ["the command spans several hosts, and launchcheck checks only the one that it runs on"]
        yield finding(
            "check-incomplete", "hosts", lines, "check a one-host form of the command on each host", certain=False
        )
    if evidence.interrupted:
        lines = [f"the ranks could not be started: {evidence.interrupted}"]
        yield finding("check-incomplete", "ranks", lines, "raise --timeout, or try --engine direct", certain=False)
    if evidence.engine_reason:
        lines = [f"checked without Ray: {evidence.engine_reason}"]
        yield replace(finding("engine-fallback", "ranks", lines), severity="note")
