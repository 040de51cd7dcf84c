"""Whether what stopped the probe would stop the job as well."""

from collections.abc import Sequence

from launchcheck.model.trial import GROUP_STAGES, Trial
from launchcheck.rules.case import Case

_ON_ONE_GPU = ("device", "kernel", "memory", "events")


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
        return "the command starts one process, and launchcheck tried one rank a GPU in case it starts workers"
    if (
        package == "torch"
        and stage in GROUP_STAGES
        and plan.launcher == "python"
        and not program.imports_any(("torch.distributed",))
    ):
        return "the job is not seen to use torch.distributed"
    if case.device == "cuda" and stage in _ON_ONE_GPU and len(ranks) < len(trial.ranks):
        return case.mapping_doubt
    return None
