"""The stages that verify values. A failure in one is a broken rank, which crashes.py reports."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from launchcheck.analysis.bandwidth import collective_stage
from launchcheck.analysis.case import Case
from launchcheck.analysis.group import why_no_torch_group
from launchcheck.model.report import Check
from launchcheck.model.stages import Stage
from launchcheck.model.trial import Trial
from launchcheck.model.words import count
from launchcheck.rules.stage_check import stage_check

_NAMES = {"nccl": "NCCL", "gloo": "Gloo", Stage.HOROVOD: "Horovod", Stage.MPI: "MPI", Stage.JAX: "JAX"}


def collective_check(case: Case, stage: Stage, detail: Callable[[Trial], str]) -> Check:
    """The check keeps its name where Horovod or MPI ran in place of torch's `stage`."""
    actual, unwanted = collective_stage(case, stage), "NCCL needs a GPU for each rank"
    if actual == stage:
        unwanted = why_no_torch_group(case.plan) or unwanted
    return replace(stage_check(case, actual, detail, unwanted), name=stage.info.check)


def _members(trial: Trial) -> str:
    jax = trial.ranks[0].jax
    if jax and jax.size < len(trial.ranks):
        return "within each process, since the program joins none"
    return count(len(trial.ranks), "rank")


def checks(case: Case) -> Iterator[Check]:
    backend = _NAMES.get(collective_stage(case, Stage.ALLREDUCE)) or _NAMES[case.torch_backend]
    yield stage_check(
        case, Stage.KERNEL, lambda _: "matmul, mask, sort and scan agree with the CPU", "the job has no GPUs"
    )
    yield stage_check(case, Stage.EVENTS, lambda _: "record, query, cross-stream wait and synchronize; data verified")
    yield collective_check(case, Stage.ALLREDUCE, lambda trial: f"{backend}, {_members(trial)}; values verified")
    waited_for = "JAX's dispatch and wait" if case.is_a_jax_job else "an asynchronous all-reduce's handle"
    yield collective_check(case, Stage.ASYNC, lambda _: f"{waited_for}; values verified")
