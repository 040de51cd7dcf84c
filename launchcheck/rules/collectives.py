"""The stages that verify values. A failure in one is a broken rank, which crashes.py reports."""

from collections.abc import Iterator

from launchcheck.model.report import Check
from launchcheck.model.words import count
from launchcheck.rules.case import Case
from launchcheck.rules.stages import stage_check

SHARED_GPUS = "NCCL needs a GPU for each rank"


def checks(case: Case) -> Iterator[Check]:
    backend = "NCCL" if case.device == "cuda" else "Gloo"
    yield stage_check(case, "kernel", lambda _: "matmul, mask, sort and scan agree with the CPU", "the job has no GPUs")
    yield stage_check(case, "events", lambda _: "record, query, cross-stream wait and synchronize; data verified")
    yield stage_check(
        case, "allreduce", lambda trial: f"{backend}, {count(len(trial.ranks), 'rank')}; values verified", SHARED_GPUS
    )
    yield stage_check(case, "async", lambda _: "an asynchronous all-reduce's handle; values verified", SHARED_GPUS)
