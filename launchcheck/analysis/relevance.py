"""Whether what stopped the probe would stop the job as well."""

from collections.abc import Sequence

from launchcheck.analysis.case import Case
from launchcheck.analysis.culprits import collective_under_way
from launchcheck.analysis.group import torch_group_doubt, variables_doubt
from launchcheck.model.enums import Device, Purpose
from launchcheck.model.plan import VISIBLE
from launchcheck.model.program import JAX_USERS, TORCH_USERS, Program, ProgramKind
from launchcheck.model.stages import Stage
from launchcheck.model.trial import FailureKind, Trial

_LOADED_IN = {
    Stage.IMPORT: TORCH_USERS,
    Stage.HOROVOD: ("horovod.torch",),
    Stage.MPI: ("mpi4py.MPI",),
    Stage.JAX: JAX_USERS,
}


def _has_another_gpu(case: Case, trial: Trial, ranks: Sequence[int]) -> bool:
    """Whether the job could pick a GPU on which none of these ranks has failed, on every host."""
    if case.device != Device.CUDA:
        return False
    return len(ranks) < len(trial.ranks) or case.has_spare_gpus


def doubt_about(case: Case, trial: Trial, stage: Stage, ranks: Sequence[int]) -> str | None:
    """Why the job might not fail as these ranks did. None when it would."""
    plan, program, info = case.plan, case.plan.program, stage.info
    if program is None or program.kind == ProgramKind.OTHER:
        return "the program is not Python"
    if plan.left_out and info.needs_jobs_setup:
        return plan.left_out + (f"; put launchcheck in front of {plan.script_line}" if plan.script_line else "")
    if stage == Stage.TEARDOWN:
        return "the work was done by then"
    if info.package is None or plan.cluster_hosts:
        return None
    if stage == Stage.SPEED:
        return "the job may need no such matmul"
    if not plan.uses(info.package):
        return f"the job is not seen to import {info.package}"
    return _doubt_about_its_use(case, program, trial, stage, ranks)


def _doubt_about_its_use(case: Case, program: Program, trial: Trial, stage: Stage, ranks: Sequence[int]) -> str | None:
    """The job loads the stage's package, but may use it with other ranks, variables or GPUs."""
    info = stage.info
    if trial.purpose == Purpose.SPAWN and (info.needs_peers or 0 not in ranks):
        return "the command starts one process, and launchcheck tried the workers that the program may start"
    if doubt := _doubt_about_the_preparation(program, trial, stage):
        return doubt
    if stage == Stage.IMPORT:
        return _doubt_about_torch(program, trial)
    if case.probe_device == Device.CUDA and program.gpu_start_doubt and (info.on_own_gpu or stage == Stage.JAX):
        return program.gpu_start_doubt
    if stage == Stage.COLLECTIVES and (doubt := _doubt_about_the_collective(program, trial)):
        return doubt
    if info.needs_torch_group:
        on_other_gpus = case.other_gpus_doubt if case.torch_backend == "nccl" else None
        return torch_group_doubt(case.plan, case.probe_device) or on_other_gpus
    if stage == Stage.JAX:
        is_sure = program.jax.certain if program.jax else not program.gap
        return variables_doubt(case.plan) if is_sure else "the program may set JAX up in another way"
    if stage in (Stage.HOROVOD, Stage.MPI):
        return _doubt_about_the_start(program, trial, stage) or variables_doubt(case.plan)
    if info.on_own_gpu and (VISIBLE in program.variables or _has_another_gpu(case, trial, ranks)):
        return case.mapping_doubt
    return case.gpu_use_doubt if info.on_own_gpu and case.probe_device == Device.CUDA else None


def _doubt_about_the_preparation(program: Program, trial: Trial, stage: Stage) -> str | None:
    """What the program does before it loads a package may be what lets that package start."""
    has_started = any(rank.mpi if stage == Stage.MPI else rank.horovod for rank in trial.ranks)
    first = next((each for each in program.imports if each.module in _LOADED_IN.get(stage, ())), None)
    if first and first.is_prepared and not has_started:
        return f"the program changes its variables or its import path before {first.place}"
    return None


def _doubt_about_the_start(program: Program, trial: Trial, stage: Stage) -> str | None:
    """A program that may never start Horovod or MPI still fails where its module does not load."""
    failed_after_the_start = not trial.finished and any(rank.mpi for rank in trial.ranks)
    if stage == Stage.MPI and program.only_asks_mpi and failed_after_the_start:
        return "the program is not seen to send anything through MPI"
    if stage == Stage.MPI and program.never_asks_mpi and any(rank.mpi for rank in trial.ranks):
        return "the program is not seen to ask MPI for its rank"
    if stage.info.package not in program.may_not_start:
        return None
    module, name = ("horovod.torch", "Horovod") if stage == Stage.HOROVOD else ("mpi4py.MPI", "MPI")
    did_not_load = any(rank.failure and rank.failure.kind == FailureKind.IMPORT for rank in trial.ranks)
    if did_not_load and program.imports_any((module,), certainly=True):
        return None
    return f"the program is not seen to start {name} as the probe does"


def _doubt_about_the_collective(program: Program, trial: Trial) -> str | None:
    collective = collective_under_way(trial)
    if collective is None or collective not in program.collectives:
        return f"the program is not seen to use {collective.words if collective else 'that collective'} among all its ranks"
    return None


def _doubt_about_torch(program: Program, trial: Trial) -> str | None:
    lacks_groups = any(
        rank.failure and "No module named 'torch.distributed'" in rank.failure.message for rank in trial.ranks
    )
    return (
        "the job is not seen to import torch.distributed"
        if lacks_groups and not program.imports_any(("torch.distributed",))
        else None
    )
