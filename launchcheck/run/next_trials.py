"""Decides from the evidence so far what to try next. A pure function."""

import re
import sys
from dataclasses import replace

from launchcheck.model.evidence import Evidence
from launchcheck.model.plan import Import, Plan, Program, Rank
from launchcheck.model.trial import Order, TrialSpec
from launchcheck.rules.case import Case
from launchcheck.rules.verdict import judge

_TORCH_GROUP = ("rendezvous", "allreduce", "async", "bandwidth")
_DRIVER_KNOWS = {"no-visible-gpu", "device-ordinal-out-of-range", "driver-library-mismatch", "fabric-manager-down"}


def next_trials(evidence: Evidence, with_ranks: bool = True) -> list[TrialSpec]:
    """Without ranks, for one of several copies in a job, it stops after the inspection."""
    program, request = evidence.plan.program, evidence.request
    if program is None or not _can_start(evidence) or evidence.job_trial:
        return []
    if with_ranks and evidence.plan.hosts != (evidence.nodes[0].host,) and not request.inventory:
        return []
    case, errors = Case(evidence), _errors(evidence)
    if program.interpreter and not evidence.trials:
        # An error ends the check here, unless it rests on a reading of the GPUs that the driver can confirm or refute.
        return [_inspection(case, program)] if not errors or (errors <= _DRIVER_KNOWS and _worth_asking(case)) else []
    if request.level != "static" and not errors:
        return [job_trial(evidence)] if with_ranks else []
    # No rank will load torch. One process does, so that all that is wrong with the software is told at once.
    is_due = len(evidence.trials) == 1 and evidence.trials[0].finished and not errors & _DRIVER_KNOWS
    return [_loading(case, program)] if is_due else []


def may_probe(evidence: Evidence) -> bool:
    return _can_start(evidence) and not _errors(evidence)


def _can_start(evidence: Evidence) -> bool:
    plan = evidence.plan
    if evidence.request.level == "plan" or evidence.interrupted or plan.program is None or not plan.ranks:
        return False
    missing = any(mistake.code == "program-not-found" for mistake in plan.mistakes)
    return not (missing or plan.not_understood or plan.static_because or plan.container)


def _errors(evidence: Evidence) -> set[str]:
    return {finding.code for finding in judge(evidence).findings if finding.severity == "error"}


def _worth_asking(case: Case) -> bool:
    if case.device != "cuda" or case.request.inventory:
        return False
    node = case.evidence.nodes[0]
    odd_host = not node.gpus or any(gpu.health.fabric not in (None, "up") for gpu in node.gpus)
    return odd_host or not all(landing.visible.plain for landing in case.landings.get(node.host, ()))


def _order(case: Case, program: Program, stages: tuple[str, ...], ranks: tuple[Rank, ...]) -> Order:
    required = [package for package in ("torch", "horovod", "mpi4py") if case.plan.uses(package)]
    return Order(
        stages=stages,
        ranks=ranks,
        size=len(ranks),
        device=case.device,
        required=tuple(required),
        imports=program.imports,
        extensions=_extensions(case, program),
        search_path=program.search_path,
        gpu_memory_bytes=case.request.gpu_memory_bytes,
        thorough=case.request.level == "full",
    )


def _not_a_rank(case: Case) -> tuple[Rank]:
    first = case.plan.ranks[0]
    return (
        Rank(
            0,
            0,
            first.host,
            {name: value for name, value in first.env.items() if not re.search("RANK|PROCID|LOCALID", name)},
        ),
    )


def _inspection(case: Case, program: Program) -> TrialSpec:
    """A quick look at the job's interpreter that imports nothing of the job's."""
    live_gpus = case.device == "cuda" and not case.request.inventory
    order = _order(case, program, ("start", "packages", *["driver"] * live_gpus), _not_a_rank(case))
    order = replace(order, list_devices=case.request.level == "static" or _worth_asking(case))
    return TrialSpec("inspect", order, program.interpreter, wrappers=case.plan.wrappers)


def _loading(case: Case, program: Program) -> TrialSpec:
    return TrialSpec(
        "inspect",
        _order(case, program, ("start", "import", "extensions"), _not_a_rank(case)),
        program.interpreter,
        wrappers=case.plan.wrappers,
    )


def _extensions(case: Case, program: Program) -> tuple[Import, ...]:
    """The job's sure imports that hold CUDA code, link torch or were compiled on site. Horovod has a stage of its own."""
    names = {
        package.name
        for package in case.packages
        if any(package.built_on_site or each.gpu_code or each.cuda or each.links_torch for each in package.libraries)
    } - {"horovod"}
    return tuple(
        each
        for each in program.imports
        if each.certain and (each.module if each.file else each.module.partition(".")[0]) in names
    )


def job_trial(evidence: Evidence) -> TrialSpec:
    case, program = Case(evidence), evidence.plan.program or Program("other", "")
    plan, ranks, purpose = case.plan, case.plan.ranks, "job"
    if not program.interpreter:  # any Python can show that the launcher starts its ranks
        order = replace(_order(case, program, ("start",), ranks), ordinals=(0,) * len(ranks))
        return TrialSpec(purpose, order, (sys.executable, "-I"), plan.launcher_argv, plan.wrappers)
    landings = sorted(
        (landing for each in case.landings.values() for landing in each), key=lambda landing: landing.rank.rank
    )
    # A rank with no GPU of its own gets here only as a warning: its program may well share them out.
    ordinals = [landing.ordinal % (len(landing.visible.gpus) or 1) for landing in landings]
    gpus = [
        (landing.node.host, landing.visible.gpus[ordinal].index)
        for landing, ordinal in zip(landings, ordinals, strict=True)
        if landing.visible.gpus
    ]
    if plan.launcher == "python" and not plan.task_of and landings and len(landings[0].visible.gpus) > 1:
        ordinals = list(range(len(landings[0].visible.gpus)))
        ranks, purpose = tuple(Rank(ordinal, ordinal, ranks[0].host) for ordinal in ordinals), "spawn"
    shared = len(set(gpus)) < len(gpus) and not plan.binds_gpus and plan.env.get("NCCL_MULTI_RANK_GPU_ENABLE") != "1"
    stages = [
        "start",
        "import",
        "extensions",
        "device",
        *(["kernel"] if case.device == "cuda" else []),
        "memory",
        "events",
    ]
    stages += [] if shared else [*_TORCH_GROUP, *_own_stack(plan, program)]
    order = _order(case, program, (*stages, "teardown"), ranks)
    order = replace(order, ordinals=tuple(ordinals if len(ordinals) == len(ranks) else map(case.ordinal, ranks)))
    return TrialSpec(purpose, order, program.interpreter, plan.launcher_argv, plan.wrappers)


def _own_stack(plan: Plan, program: Program) -> list[str]:
    if plan.task_of or plan.launcher in ("torchrun", "deepspeed", "accelerate"):
        return []
    stages = []
    if program.imports_any(("horovod.torch",)) or (
        plan.launcher == "horovodrun" and not program.imports_any(("horovod",))
    ):
        stages.append("horovod")
    if plan.launcher == "mpirun" or (program.imports_any(("mpi4py",)) and plan.controller != "gloo"):
        stages.append("mpi")
    return stages
