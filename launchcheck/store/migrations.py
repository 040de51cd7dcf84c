"""Adds to an earlier release's evidence what is now kept in fields of its own. Nothing that it held is changed."""

import re
from dataclasses import replace
from typing import Any

from launchcheck.model.evidence import Evidence
from launchcheck.model.plan import Plan
from launchcheck.model.program import GPU_FRAMEWORKS, Program, TorchGroup, TrainerSize, Use, UseKind
from launchcheck.model.trial import RankResult, Trial
from launchcheck.plan.launchers.table import with_traits


def migrated(evidence: Evidence, stored: dict[str, Any]) -> Evidence:
    """`stored` is the JSON that `evidence` was read from. A key that it lacks tells how old it is."""
    plan = evidence.plan
    if plan.program and "needs_a_gpu_a_rank" not in stored["plan"]["program"]:
        plan = replace(plan, program=_with_conclusions(plan.program))
    if "traits" in stored["plan"]:
        return replace(evidence, plan=plan)
    return replace(evidence, plan=_typed_plan(plan), trials=tuple(map(_typed_trial, evidence.trials)))


def _typed_plan(plan: Plan) -> Plan:
    program = plan.program and replace(plan.program, uses=tuple(map(_typed_use, plan.program.uses)))
    return with_traits(replace(plan, program=program))


def _typed_use(use: Use) -> Use:
    sizes = re.fullmatch(r"([0-9]{1,9}) ([0-9]{1,9})", use.value) if use.kind == UseKind.TRAINER else None
    trainer = TrainerSize(int(sizes[1]), int(sizes[2])) if sizes else None
    return replace(use, trainer=trainer, is_trainers_device=use.origin.startswith("devices="))


def _typed_trial(trial: Trial) -> Trial:
    def typed(rank: RankResult) -> RankResult:
        if rank.failure and "while the device was busy" in rank.failure.message:
            return replace(rank, failure=replace(rank.failure, out_of_order=True))
        return rank

    return replace(trial, ranks=tuple(map(typed, trial.ranks)))


def _with_conclusions(program: Program) -> Program:
    """The first reports lack what the reader now concludes. Their rules took it from the imports."""
    by_local_rank = program.device_choice is None or program.device_choice.by_local_rank
    on_gpus = not program.source_read or program.imports_any(tuple(GPU_FRAMEWORKS))
    makes_a_group = program.imports_any(("torch.distributed",)) or not program.imports_any(("horovod", "mpi4py"))
    return replace(
        program,
        needs_a_gpu_a_rank=by_local_rank and on_gpus,
        group=TorchGroup("default", program.name) if makes_a_group else None,
    )
