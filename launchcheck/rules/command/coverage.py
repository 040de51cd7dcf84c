"""What kept launchcheck from checking all of the command, and what would let it."""

import shlex
from collections.abc import Iterator

from launchcheck.analysis.case import Case
from launchcheck.model.enums import CheckStatus, EngineName
from launchcheck.model.plan import Plan
from launchcheck.model.report import Check
from launchcheck.model.words import count, listed, numbered
from launchcheck.rules.diagnosis import CERTAIN, OBSERVED, Diagnosis, Impact, diagnosis, incomplete


def checks(case: Case) -> Iterator[Check]:
    plan = case.plan
    if plan.not_understood:
        yield Check("command", CheckStatus.SKIPPED, f"not understood: {listed(plan.not_understood)}", unfinished=True)
    elif plan.hung_path:
        yield Check("command", CheckStatus.SKIPPED, "a file system hangs", unfinished=True)
    elif plan.ray and not plan.ranks:
        yield Check("command", CheckStatus.SKIPPED, "its Ray cluster decides the ranks")
    elif not plan.ranks:
        yield Check("command", CheckStatus.SKIPPED, "the command does not decide the ranks", case.starts_ranks)
    else:
        yield Check(
            "command", CheckStatus.PASS, f"{count(len(plan.ranks), 'rank')} on {count(len(plan.hosts), 'host')}"
        )


def findings(case: Case) -> Iterator[Diagnosis]:
    plan, evidence = case.plan, case.evidence
    if found := _not_understood(plan) or _out_of_reach(case):
        yield found
    if evidence.absent:
        lines = [f"the copies of launchcheck in this job could not check together: {evidence.absent}"]
        fixes = [
            "put launchcheck in front of the command in every task, or raise --timeout",
            "on several hosts, see that they reach each other on ports 20000 to 28999",
        ]
        yield incomplete("command", lines, "\n".join(fixes))
    if evidence.interrupted and not evidence.job_trial:
        lines = [f"the ranks could not be started: {evidence.interrupted}"]
        yield incomplete("command", lines, "raise --timeout, or try --engine direct")
    if plan.assumptions:
        lines = [f"it was assumed that {listed(plan.assumptions, 3)}"]
        yield diagnosis(
            "check-incomplete",
            "command",
            CERTAIN,
            lines,
            _fix_for_a_script(plan) or "check it inside the job",
            impact=Impact.NONE,
        )
    if plan.other_launches:
        yield _other_launches(plan)
    if evidence.engine_reason:
        lines = [
            f"checked {'in part ' if evidence.engine == EngineName.RAY else ''}without Ray: {evidence.engine_reason}"
        ]
        yield diagnosis("engine-fallback", "ranks", OBSERVED, lines, impact=Impact.NONE)


def _not_understood(plan: Plan) -> Diagnosis | None:
    if plan.not_understood and plan.launcher:
        lines = [
            f"launchcheck does not understand {listed(plan.not_understood)}",
            "No rank was started, and what would be an error is a warning.",
        ]
        return incomplete("command", lines, _fix_for_a_script(plan) or "check the spelling; if it is right, report it")
    if plan.not_understood and not plan.mistakes:
        lines = [
            f"launchcheck knows no launcher in {listed(plan.not_understood)}",
            "Only this host's GPUs, driver and memory were looked at: not the job's packages, ranks or network.",
        ]
        return incomplete("command", lines, "put launchcheck in front of the launcher or python")
    return None


def _out_of_reach(case: Case) -> Diagnosis | None:
    """The ranks run after a part of a script that was not run, or on hosts with no way there."""
    plan = case.plan
    if not case.starts_ranks or (plan.container and not plan.is_inside_a_container):
        return None
    if plan.left_out and any(mistake.code == "program-not-found" for mistake in plan.mistakes):
        lines = [f"no rank was started, because {plan.left_out}"]
        return incomplete("command", lines, _fix_for_a_script(plan) or "run that first")
    if case.unseen_hosts and not (case.evidence.absent or plan.remote):
        lines = ["the command starts ranks on other hosts, which cannot be checked from here"]
        return incomplete("command", lines, f"put launchcheck inside, as in: {plan.launcher} … launchcheck python …")
    return None


def _other_launches(plan: Plan) -> Diagnosis:
    lines = [f"only {plan.script_line} was checked, not {numbered('line', plan.other_launches)}"]
    fix = "put launchcheck in front of each launch"
    if plan.script:
        fix = f"each is checked as it starts under: {_wrapped(plan)}"
    return diagnosis("check-incomplete", "command", CERTAIN, lines, fix, impact=Impact.NONE)


def _fix_for_a_script(plan: Plan) -> str:
    """The ways to check the launch when the script gets to it. Empty when there is no script."""
    fixes, script = [], plan.script
    if script and script.reads_bash_env and not (script.launches and script.launches[0].out_of_reach):
        fixes.append(f"{_wrapped(plan)} checks each launch as it starts")
    if plan.script_line:
        fixes.append(f"put launchcheck in front of {plan.script_line}")
    return "\n".join(fixes)


def _wrapped(plan: Plan) -> str:
    return shlex.join(["launchcheck", *plan.argv])
