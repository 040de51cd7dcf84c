"""What the command shows by itself, and what kept launchcheck from checking it."""

import shlex
from collections.abc import Iterator
from dataclasses import replace

from launchcheck.analysis.case import Case
from launchcheck.model.enums import CheckStatus, Level
from launchcheck.model.report import Check
from launchcheck.model.words import count, listed, numbered
from launchcheck.rules.diagnosis import (
    CERTAIN,
    INFERRED,
    OBSERVED,
    Diagnosis,
    Impact,
    certain_if,
    diagnosis,
    incomplete,
)


def checks(case: Case) -> Iterator[Check]:
    plan = case.plan
    if plan.not_understood:
        yield Check("command", CheckStatus.SKIPPED, f"not understood: {listed(plan.not_understood)}", unfinished=True)
    elif not plan.ranks:
        yield Check("command", CheckStatus.SKIPPED, "the command does not decide the ranks", case.starts_ranks)
    else:
        yield Check(
            "command", CheckStatus.PASS, f"{count(len(plan.ranks), 'rank')} on {count(len(plan.hosts), 'host')}"
        )


def _in_front(case: Case) -> str:
    return shlex.join(["launchcheck", *case.plan.argv])


def _unseen_hosts(case: Case) -> list[str]:
    seen = {node.host for node in case.evidence.nodes}
    return [host for host in case.plan.hosts if host not in seen]


def findings(case: Case) -> Iterator[Diagnosis]:
    yield from _mistakes(case)
    for message, fix in _gaps(case):
        yield incomplete("command", message, fix)
    if case.plan.other_launches:
        lines = [f"only {case.plan.script_line} was checked, not {numbered('line', case.plan.other_launches)}"]
        fix = (
            f"each is checked as it starts under: {_in_front(case)}"
            if case.plan.script
            else "put launchcheck in front of each launch"
        )
        yield diagnosis("check-incomplete", "command", CERTAIN, lines, fix, impact=Impact.NONE)
    if case.evidence.engine_reason:
        lines = [f"checked without Ray: {case.evidence.engine_reason}"]
        yield diagnosis("engine-fallback", "ranks", OBSERVED, lines, impact=Impact.NONE)


def _mistakes(case: Case) -> Iterator[Diagnosis]:
    plan = case.plan
    launcher_started_ranks = bool(case.trial and plan.launcher_argv and all(rank.stage for rank in case.trial.ranks))
    for mistake in plan.mistakes:
        if launcher_started_ranks and not mistake.certain and mistake.code in ("not-enough-slots", "launcher-failed"):
            continue
        hosts = case.host_of(mistake.ranks)
        lines = [mistake.message, f"That is {numbered('rank', mistake.ranks)}, on {listed(hosts)}." if hosts else None]
        basis = certain_if(mistake.certain)
        found = diagnosis(mistake.code, "command", basis, lines, mistake.fix, ranks=mistake.ranks, hosts=hosts)
        if mistake.code == "program-not-found" and case.request.level == Level.PLAN:
            found = replace(found, impact=Impact.NONE)
        elif mistake.code == "program-not-found" and case.request.inventory:
            found = replace(found, basis=INFERRED)  # it was looked for here, not on the inventory's host
        yield found
    for node, _ in case.hosts if case.request.inventory else ():
        if (plan.gpus_per_host or 0) > len(node.gpus) and not plan.layout_guessed:
            lines = [
                f"{plan.gpu_flag} needs {plan.gpus_per_host} GPUs on a host, and the inventory's has {len(node.gpus)}"
            ]
            yield diagnosis(
                "not-enough-slots",
                "command",
                CERTAIN,
                lines,
                f"ask for at most {len(node.gpus)} GPUs a host",
                hosts=[node.host],
            )
            return


def _gaps(case: Case) -> Iterator[tuple[list[str | None], str]]:
    """What kept launchcheck from checking, and what would let it."""
    plan, evidence = case.plan, case.evidence
    on_the_line = plan.script_line and f"put launchcheck in front of {plan.script_line}"
    if plan.script and plan.script.reads_bash_env and not any(each.out_of_reach for each in plan.script.launches[:1]):
        on_the_line = f"{_in_front(case)} checks each launch as it starts" + (f"\n{on_the_line}" if on_the_line else "")
    if plan.not_understood and plan.launcher:
        lines = [
            f"launchcheck does not understand {listed(plan.not_understood)}",
            "No rank was started, and what would be an error is a warning.",
        ]
        yield [*lines], on_the_line or "check the spelling; if it is right, report it"
    elif plan.not_understood and not plan.mistakes:
        yield (
            [f"launchcheck knows no launcher in {listed(plan.not_understood)}, so nothing was checked"],
            "put launchcheck in front of the launcher or python",
        )
    elif plan.container and case.request.level != Level.PLAN:
        yield (
            [
                f"the job runs in a container ({plan.container}), whose files, interpreter and /dev/shm were not looked at"
            ],
            "put launchcheck inside the container, in front of the command there",
        )
    elif case.starts_ranks and plan.left_out and any(mistake.code == "program-not-found" for mistake in plan.mistakes):
        yield [f"no rank was started, because {plan.left_out}"], on_the_line or "run that first"
    elif case.starts_ranks and _unseen_hosts(case) and not (evidence.absent or plan.remote):
        yield (
            ["the command starts ranks on other hosts, which cannot be checked from here"],
            f"put launchcheck inside, as in: {plan.launcher} … launchcheck python …",
        )
    if evidence.absent:
        yield (
            [f"the copies of launchcheck in this job could not check together: {evidence.absent}"],
            "put launchcheck in front of the command in every task, or raise --timeout",
        )
    if evidence.interrupted and not evidence.job_trial:
        yield [f"the ranks could not be started: {evidence.interrupted}"], "raise --timeout, or try --engine direct"
