"""What is wrong in the command's own words."""

from collections.abc import Iterator
from dataclasses import replace

from launchcheck.analysis.case import Case
from launchcheck.model.enums import Level
from launchcheck.model.plan import Mistake
from launchcheck.model.words import listed, numbered
from launchcheck.rules.diagnosis import CERTAIN, INFERRED, Diagnosis, Impact, certain_if, diagnosis


def findings(case: Case) -> Iterator[Diagnosis]:
    for mistake in case.plan.mistakes:
        if not _is_refuted(case, mistake):
            yield _diagnose(case, mistake)
    yield from _more_gpus_than_the_inventory_has(case)


def _is_refuted(case: Case, mistake: Mistake) -> bool:
    """A guess that the launcher would refuse the command is wrong once it has started the probe's ranks."""
    if mistake.certain or mistake.code not in ("not-enough-slots", "launcher-failed"):
        return False
    return bool(case.trial and case.plan.launcher_argv and all(rank.stage for rank in case.trial.ranks))


def _diagnose(case: Case, mistake: Mistake) -> Diagnosis:
    hosts = case.host_of(mistake.ranks)
    lines = [mistake.message, f"That is {numbered('rank', mistake.ranks)}, on {listed(hosts)}." if hosts else None]
    basis = certain_if(mistake.certain)
    doubt = case.files_doubt if mistake.code == "program-not-found" and mistake.path else None
    if mistake.needs_a_meeting and not case.meets_at_the_launchers_port:
        doubt = "the launcher leaves the meeting to the program, which is not seen to meet there"
    found = diagnosis(mistake.code, "command", basis, lines, mistake.fix, doubt=doubt, ranks=mistake.ranks, hosts=hosts)
    found = replace(found, path=mistake.path)
    if mistake.code == "program-not-found" and case.request.level == Level.PLAN:
        return replace(found, impact=Impact.NONE)
    if mistake.code == "script-failed" and _may_be_another_hosts(case, mistake.path):
        return replace(found, impact=Impact.NONE)
    if (mistake.code == "program-not-found" and case.request.inventory) or _may_be_another_hosts(case, mistake.path):
        return replace(found, basis=INFERRED)  # it was looked for here, not on the inventory's host
    return found


def _may_be_another_hosts(case: Case, path: str | None) -> bool:
    """With an inventory, only the job's own folder is taken to be as the job will find it."""
    return bool(path and case.request.inventory and not path.startswith(case.evidence.cwd))


def _more_gpus_than_the_inventory_has(case: Case) -> Iterator[Diagnosis]:
    plan = case.plan
    if not (case.request.inventory and plan.gpus_per_host) or plan.layout_guessed:
        return
    node = next((node for node, _ in case.hosts if len(node.gpus) < plan.gpus_per_host), None)
    if node:
        lines = [f"{plan.gpu_flag} needs {plan.gpus_per_host} GPUs on a host, and the inventory's has {len(node.gpus)}"]
        fix = f"ask for at most {len(node.gpus)} GPUs a host"
        yield diagnosis("not-enough-slots", "command", CERTAIN, lines, fix, hosts=[node.host])
