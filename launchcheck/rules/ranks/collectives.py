"""The stages that verify values. A failure in one is a broken rank, which crashes.py reports."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from launchcheck.analysis.bandwidth import best_of, collective_stage, other_collectives, worst_stall
from launchcheck.analysis.case import Case
from launchcheck.analysis.group import why_no_other_collectives, why_no_torch_group
from launchcheck.model.enums import Collective
from launchcheck.model.report import Bandwidth, Check
from launchcheck.model.stages import Stage
from launchcheck.model.trial import Trial
from launchcheck.model.words import count, listed
from launchcheck.rules.stage_check import stage_check

_NAMES = {"nccl": "NCCL", "gloo": "Gloo", Stage.HOROVOD: "Horovod", Stage.MPI: "MPI", Stage.JAX: "JAX"}
_SHARED = "NCCL needs a GPU for each rank"
_LEAST_STALL_S = 0.2  # TCP waits this long before it sends a lost packet again


def collective_check(case: Case, stage: Stage, detail: Callable[[Trial], str]) -> Check:
    """The check keeps its name where Horovod or MPI ran in place of torch's `stage`."""
    actual, unwanted = collective_stage(case, stage), _SHARED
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
    yield stage_check(case, Stage.COLLECTIVES, lambda trial: _other_collectives(case, trial), _why_no_others(case))


def _why_no_others(case: Case) -> str:
    if case.trial and Stage.ALLREDUCE not in case.trial.stages:
        return why_no_torch_group(case.plan) or _SHARED
    if case.trial and len(case.trial.ranks) == 1:
        return "one rank moves no data"
    return why_no_other_collectives(case.plan, case.request.level) or "only the all-reduce was tried"


def _other_collectives(case: Case, trial: Trial) -> str:
    rows, left_out = other_collectives(case), trial.ranks[0].collectives_left_out
    verified = []
    for collective in Collective:
        if own := [row for row in rows if row.collective == collective]:
            verified.append(f"{collective.words} {best_of(own).busbw_gbps:.3g} GB/s")
        elif collective != Collective.ALLREDUCE and collective not in left_out:
            verified.append(collective.words)
    missing = "".join(f"; not {each.words}: {left_out[each]}" for each in Collective if each in left_out)
    return f"{listed(verified)}; values verified{stall_remark(rows)}{missing}"


def stall_remark(rows: list[Bandwidth]) -> str:
    stall = worst_stall(rows, _LEAST_STALL_S)
    return f"; it stalled once for {stall.stall_s:.1f} s" if stall else ""
