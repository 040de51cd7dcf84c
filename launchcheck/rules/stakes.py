"""Whether what stopped the probe would stop the job as well."""

from collections.abc import Sequence

from launchcheck.model.plan import VISIBLE
from launchcheck.model.trial import GROUP_STAGES, TORCH_GROUP_STAGES, Trial
from launchcheck.rules.case import Case
from launchcheck.rules.group import torch_group_doubt, variables_doubt

_ON_ONE_GPU = ("device", "kernel", "memory", "events")


def _has_no_other_gpu(case: Case, trial: Trial, ranks: Sequence[int]) -> bool:
    """Whether these ranks have tried every GPU that the job could pick on some host."""
    if len(ranks) < len(trial.ranks):
        return False
    return not case.landings or any(len(each) >= len(each[0].visible.gpus) for each in case.landings.values())


def doubt_about(case: Case, trial: Trial, stage: str, ranks: Sequence[int]) -> str | None:
    """Why the job might not fail as these ranks did. None when it would."""
    plan, program = case.plan, case.plan.program
    if program is None or program.kind == "other":
        return "the program is not Python"
    if plan.left_out and stage in ("start", "import", "extensions", "horovod", "mpi"):
        return f"{plan.left_out}" + (f"; put launchcheck in front of {plan.script_line}" if plan.script_line else "")
    if stage in ("start", "packages", "extensions"):
        return None
    if stage == "teardown":
        return "the work was done by then"
    package = {"horovod": "horovod", "mpi": "mpi4py"}.get(stage, "torch")
    if not plan.uses(package):
        return f"the job is not seen to import {package}"
    if trial.purpose == "spawn" and (stage in GROUP_STAGES or 0 not in ranks):
        return "the command starts one process, and launchcheck tried the workers that the program may start"
    if stage in TORCH_GROUP_STAGES:
        return torch_group_doubt(plan, case.probe_device)
    if stage == "horovod":
        return variables_doubt(plan)
    if stage in _ON_ONE_GPU and VISIBLE in program.variables:
        return case.mapping_doubt
    if case.device == "cuda" and stage in _ON_ONE_GPU and not _has_no_other_gpu(case, trial, ranks):
        return case.mapping_doubt
    return None
