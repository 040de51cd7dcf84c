"""GPUs that cannot give a rank its --gpu-memory, or that other work holds."""

from collections.abc import Iterator, Sequence

from launchcheck.analysis.case import Assignment, Case
from launchcheck.catalog.gpus import is_on_grace
from launchcheck.model.node import Gpu
from launchcheck.model.words import MIB, listed, numbered, size
from launchcheck.rules.diagnosis import Diagnosis, Impact, certain_if, diagnosis, fact

_BUSY_SHARE = 0.1  # of a GPU's memory; a desktop or a monitoring tool takes less
_MOST_GPUS_SHOWN = 8


def findings(case: Case) -> Iterator[Diagnosis]:
    wanted = case.request.gpu_memory_bytes or 0
    for assignments in case.assignments.values():
        gpus = {each.rank.rank: each.gpu for each in assignments if each.gpu}
        short = {rank: gpu for rank, gpu in gpus.items() if wanted > free_bytes(gpu, unknown=wanted)}
        busy = {rank: gpu for rank, gpu in gpus.items() if is_busy(gpu)}
        if short:
            yield _too_little(case, assignments, short, wanted)
        elif busy and not (wanted or case.leaves_gpus_alone):
            yield _held(case, assignments, busy)


def _too_little(case: Case, assignments: Sequence[Assignment], by_rank: dict[int, Gpu], wanted: int) -> Diagnosis:
    too_small = list(by_rank.values())
    if case.request.inventory:  # what was free when it was taken says little about now
        too_small = [gpu for gpu in too_small if wanted > (gpu.memory_total_mib or 0) * MIB]
    with_a_gpu = [each for each in assignments if each.gpu]
    return diagnosis(
        "gpu-out-of-memory",
        "memory",
        certain_if(too_small and case.is_sure_to_use(with_a_gpu, [gpu.index for gpu in too_small])),
        [fact("{ranks} on {hosts} cannot get --gpu-memory {wanted}", wanted=size(wanted)), *_states(by_rank)],
        _use_free_gpus(assignments, wanted),
        ranks=by_rank,
        hosts=[assignments[0].node.host],
    )


def _held(case: Case, assignments: Sequence[Assignment], by_rank: dict[int, Gpu]) -> Diagnosis:
    return diagnosis(
        "gpu-busy",
        "memory",
        certain_if(not (case.request.inventory or case.mapping_doubt)),
        [fact("other work holds the GPU of {ranks} on {hosts}"), *_states(by_rank)],
        _use_free_gpus(assignments, wanted=0),
        impact=Impact.HARMS,
        ranks=by_rank,
        hosts=[assignments[0].node.host],
    )


def _use_free_gpus(assignments: Sequence[Assignment], wanted: int) -> str | None:
    taken = {each.gpu.index for each in assignments if each.gpu}
    free = [
        gpu.index
        for gpu in assignments[0].node.gpus
        if gpu.index not in taken and gpu.mig is None and not is_busy(gpu) and wanted <= free_bytes(gpu, unknown=0)
    ]
    return f"use {numbered('GPU', free)} instead, if yours to use" if free else None


def _free_mib(gpu: Gpu) -> int | None:
    """On Grace the system keeps the pages of processes that have ended, and gives them up when they are needed."""
    is_only_cached = is_on_grace(gpu.name or "") and not gpu.processes
    return gpu.memory_total_mib if gpu.memory_free_mib is None or is_only_cached else gpu.memory_free_mib


def free_bytes(gpu: Gpu, unknown: int) -> int:
    mib = _free_mib(gpu)
    return unknown if mib is None else mib * MIB


def is_busy(gpu: Gpu) -> bool:
    total, free = gpu.memory_total_mib, _free_mib(gpu)
    return total is not None and free is not None and total - free > max(_BUSY_SHARE * total, 1024)


def _states(by_rank: dict[int, Gpu]) -> list[str]:
    return [gpu_state(gpu) for gpu in by_rank.values()][:_MOST_GPUS_SHOWN]


def gpu_state(gpu: Gpu) -> str:
    holders = [
        f"{process.name or 'a process'} (pid {process.pid}"
        + (f", {size(process.memory_mib * MIB)})" if process.memory_mib else ")")
        for process in gpu.processes
    ]
    state = f"GPU {gpu.index} has {size(free_bytes(gpu, 0))} free of {size((gpu.memory_total_mib or 0) * MIB)}"
    return state + (f"; held by {listed(holders, 3)}" if holders else "")
