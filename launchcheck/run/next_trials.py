"""Decides from the evidence so far what to try next. A pure function."""

import sys
from dataclasses import replace

from launchcheck.model.evidence import Evidence
from launchcheck.model.plan import Plan, Program, Rank
from launchcheck.model.trial import Order, TrialSpec
from launchcheck.rules.case import Case
from launchcheck.rules.verdict import judge

_TORCH_GROUP = ("rendezvous", "allreduce", "async", "bandwidth")


def next_trials(evidence: Evidence) -> list[TrialSpec]:
    plan, program, level = evidence.plan, evidence.plan.program, evidence.request.level
    if level == "plan" or program is None or plan.not_understood or evidence.interrupted or evidence.job_trial:
        return []
    if plan.hosts != (evidence.nodes[0].host,) or any(mistake.code == "program-not-found" for mistake in plan.mistakes):
        return []
    if judge(evidence).verdict == "fail":
        return []
    case = Case(evidence)
    if program.interpreter and not evidence.trials:
        return [_inspection(case, program)]
    return [] if level == "static" else [_job_trial(case, program)]


def _order(case: Case, program: Program, stages: tuple[str, ...], ranks: tuple[Rank, ...]) -> Order:
    required = [package for package in ("torch", "horovod", "mpi4py") if case.plan.uses(package)]
    return Order(
        stages=stages,
        ranks=ranks,
        device=case.device,
        required=tuple(required),
        imports=program.imports,
        search_path=program.search_path,
        gpu_memory_bytes=case.request.gpu_memory_bytes,
        thorough=case.request.level == "full",
    )


def _inspection(case: Case, program: Program) -> TrialSpec:
    """A look at the job's interpreter from a process that is no rank. It imports torch only if no rank will."""
    first = case.plan.ranks[0]
    env = {name: value for name, value in first.env.items() if "RANK" not in name}
    stages = ("start", "packages", *(["import"] if case.request.level == "static" else []))
    return TrialSpec("inspect", _order(case, program, stages, (Rank(0, 0, first.host, env),)), program.interpreter)


def _job_trial(case: Case, program: Program) -> TrialSpec:
    plan, ranks, purpose = case.plan, case.plan.ranks, "job"
    if not program.interpreter:  # any Python can show that the launcher starts its ranks
        return TrialSpec(purpose, _order(case, program, ("start",), ranks), (sys.executable, "-I"), plan.launcher_argv)
    landings = [landing for landings in case.landings.values() for landing in landings]
    # A rank with no GPU of its own gets here only as a warning: its program may well share them out.
    ordinals = [landing.ordinal % (len(landing.visible.gpus) or 1) for landing in landings]
    gpus = [
        landing.visible.gpus[ordinal]
        for landing, ordinal in zip(landings, ordinals, strict=True)
        if landing.visible.gpus
    ]
    if plan.launcher == "python" and not plan.task_of and landings and len(landings[0].visible.gpus) > 1:
        ordinals = list(range(len(landings[0].visible.gpus)))
        ranks, purpose = tuple(Rank(ordinal, ordinal, ranks[0].host) for ordinal in ordinals), "spawn"
    shared = len(set(gpus)) < len(gpus) and plan.env.get("NCCL_MULTI_RANK_GPU_ENABLE") != "1"
    stages = ["start", "import", "device", *(["kernel"] if case.device == "cuda" else []), "memory", "events"]
    stages += [] if shared else [*_TORCH_GROUP, *_own_stack(plan, program)]
    order = _order(case, program, (*stages, "teardown"), ranks)
    order = replace(order, ordinals=tuple(ordinals or map(case.ordinal, ranks)))
    return TrialSpec(purpose, order, program.interpreter, plan.launcher_argv)


def _own_stack(plan: Plan, program: Program) -> list[str]:
    if plan.task_of or plan.launcher == "torchrun":
        return []
    stages = []
    if program.imports_any(("horovod.torch",)) or (
        plan.launcher == "horovodrun" and not program.imports_any(("horovod",))
    ):
        stages.append("horovod")
    if plan.launcher == "mpirun" or (program.imports_any(("mpi4py",)) and plan.controller != "gloo"):
        stages.append("mpi")
    return stages
