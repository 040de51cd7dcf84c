"""The stages that verify values. A failure in one is a broken rank, which crashes.py reports."""

from collections.abc import Callable, Iterator

from launchcheck.model.records import replace
from launchcheck.model.report import Check
from launchcheck.model.trial import Trial
from launchcheck.model.words import count
from launchcheck.rules.case import Case
from launchcheck.rules.group import in_place_of_torch_group, why_no_torch_group
from launchcheck.rules.stages import CHECK_OF_STAGE, stage_check

_NAMES = {"nccl": "NCCL", "gloo": "Gloo", "horovod": "Horovod", "mpi": "MPI"}


def collective_stage(case: Case, stage: str) -> str:
    """The stage that does the work of one of the torch group's."""
    is_replaced = case.trial and stage not in case.trial.stages
    own = in_place_of_torch_group(case.plan) if is_replaced else None
    return own or stage


def collective_check(case: Case, stage: str, detail: Callable[[Trial], str]) -> Check:
    unwanted = "NCCL needs a GPU for each rank"
    if stage == collective_stage(case, stage):
        unwanted = why_no_torch_group(case.plan) or unwanted
    return replace(stage_check(case, collective_stage(case, stage), detail, unwanted), name=CHECK_OF_STAGE[stage])


def checks(case: Case) -> Iterator[Check]:
    backend = _NAMES.get(collective_stage(case, "allreduce")) or _NAMES[case.torch_backend]
    yield stage_check(case, "kernel", lambda _: "matmul, mask, sort and scan agree with the CPU", "the job has no GPUs")
    yield stage_check(case, "events", lambda _: "record, query, cross-stream wait and synchronize; data verified")
    yield collective_check(
        case, "allreduce", lambda trial: f"{backend}, {count(len(trial.ranks), 'rank')}; values verified"
    )
    yield collective_check(case, "async", lambda _: "an asynchronous all-reduce's handle; values verified")
