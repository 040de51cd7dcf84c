"""What a rank needs against what its GPU, its host and its cgroup have."""

from collections.abc import Iterator, Sequence

from launchcheck.analysis.case import Assignment, Case
from launchcheck.model.enums import CheckStatus
from launchcheck.model.node import Gpu, NodeFacts
from launchcheck.model.plan import Rank
from launchcheck.model.report import Check
from launchcheck.model.stages import Stage
from launchcheck.model.trial import Trial
from launchcheck.model.words import MIB, count, listed, numbered, size
from launchcheck.rules.diagnosis import (
    Diagnosis,
    Impact,
    Line,
    certain_if,
    diagnosis,
    fact,
)
from launchcheck.rules.stage_check import stage_check

_BUSY_SHARE = 0.1  # of a GPU's memory; a desktop or a monitoring tool takes less


def checks(case: Case) -> Iterator[Check]:
    request = case.request
    parts = []
    if request.host_memory_bytes and case.hosts and all(node.memory.total_bytes for node, _ in case.hosts):
        parts.append(f"{size(request.host_memory_bytes)} of host memory a rank fits")
    gpus = [assignment.gpu for assignments in case.assignments.values() for assignment in assignments]
    if request.gpu_memory_bytes and gpus and all(gpu and gpu.memory_total_mib for gpu in gpus) and case.trial is None:
        parts.append(f"{size(request.gpu_memory_bytes)} fits on each GPU")
    if case.trial is None and parts:
        yield Check("memory", CheckStatus.PASS, "; ".join(parts))
    else:
        yield stage_check(case, Stage.MEMORY, lambda trial: "; ".join([*_measured(case, trial), *parts]))


def _measured(case: Case, trial: Trial) -> Iterator[str]:
    seen = [rank.memory for rank in trial.ranks if rank.memory]
    wanted = case.request.gpu_memory_bytes
    on_gpus = [
        (memory.gpu_free_bytes, memory.gpu_total_bytes or 0) for memory in seen if memory.gpu_free_bytes is not None
    ]
    if on_gpus:
        free, total = min(on_gpus)
        yield f"at least {size(free)} of {size(total)} free on each GPU" + (
            f", {size(wanted)} allocated" if wanted else ""
        )
    elif wanted:
        yield "--gpu-memory was not tried: no GPU"
    room = min((node.memory.room_bytes or 0 for node, _ in case.hosts), default=0)
    resident = max((memory.resident_bytes for memory in seen), default=0)
    yield f"a rank starts with {size(resident)}" + (f" of the host's {size(room)}" if room else "")


def findings(case: Case) -> Iterator[Diagnosis]:
    for node, ranks in case.hosts if case.request.host_memory_bytes else ():
        yield from _host_memory(case.request.host_memory_bytes or 0, node, ranks)
    for assignments in case.assignments.values():
        yield from _gpu_memory(case, [(assignment, assignment.gpu) for assignment in assignments if assignment.gpu])


def _host_memory(each_bytes: int, node: NodeFacts, ranks: Sequence[Rank]) -> Iterator[Diagnosis]:
    memory, needed, room = node.memory, each_bytes * len(ranks), node.memory.room_bytes
    if room is None:
        return
    if needed > room and room == memory.limit_bytes:
        has, certain = f"the job's cgroup allows {size(room)}", True
    elif needed > room:
        has, certain = f"the host has {size(room)}", needed > room + (memory.swap_bytes or 0)
    elif memory.available_bytes is not None and needed > memory.available_bytes:
        has, certain = f"only {size(memory.available_bytes)} is available now", False
    else:
        return
    lines: list[Line] = [
        fact("the job needs {needed} of memory on {hosts}, and {has}", needed=size(needed), has=has),
        f"--host-memory {size(each_bytes)} × {count(len(ranks), 'rank')}",
    ]
    fixes = [f"ask for a host or an allocation with {size(needed)} (in Slurm, --mem={-(-needed // MIB)}M)"]
    fixes += [f"start at most {count(room // each_bytes, 'rank')} on it"] * (0 < room // each_bytes < len(ranks))
    yield diagnosis(
        "host-out-of-memory",
        "memory",
        certain_if(certain),
        lines,
        fixes,
        ranks=[rank.rank for rank in ranks],
        hosts=[node.host],
    )


def _gpu_memory(case: Case, assigned: list[tuple[Assignment, Gpu]]) -> Iterator[Diagnosis]:
    wanted = case.request.gpu_memory_bytes or 0
    short = [(assignment, gpu) for assignment, gpu in assigned if wanted > _free_bytes(gpu, wanted)]
    busy = [(assignment, gpu) for assignment, gpu in assigned if _is_busy(gpu)]
    if not short and not busy:
        return
    affected = short or busy
    node, ranks = affected[0][0].node, [assignment.rank.rank for assignment, _ in affected]
    details = [_state(gpu) for _, gpu in affected[:8]]
    others = [
        gpu.index
        for gpu in node.gpus
        if gpu.index not in [gpu.index for _, gpu in assigned]
        and gpu.mig is None
        and not _is_busy(gpu)
        and wanted <= _free_bytes(gpu, 0)
    ]
    fix = f"use {numbered('GPU', others)} instead, if yours to use" if others else None
    if short:
        # What was free when an inventory was taken says little about now.
        too_small = [
            gpu.index for _, gpu in short if not case.request.inventory or wanted > (gpu.memory_total_mib or 0) * MIB
        ]
        certain = bool(too_small) and case.is_sure_to_use([assignment for assignment, _ in assigned], too_small)
        yield diagnosis(
            "gpu-out-of-memory",
            "memory",
            certain_if(certain),
            [fact("{ranks} on {hosts} cannot get --gpu-memory {wanted}", wanted=size(wanted)), *details],
            fix,
            ranks=ranks,
            hosts=[node.host],
        )
    elif not (wanted or case.leaves_gpus_alone):
        facts: list[Line] = [fact("other work holds the GPU of {ranks} on {hosts}"), *details]
        basis = certain_if(not (case.request.inventory or case.mapping_doubt))
        yield diagnosis("gpu-busy", "memory", basis, facts, fix, impact=Impact.HARMS, ranks=ranks, hosts=[node.host])


def _free_bytes(gpu: Gpu, unknown: int) -> int:
    mib = gpu.memory_total_mib if gpu.memory_free_mib is None else gpu.memory_free_mib
    return unknown if mib is None else mib * MIB


def _is_busy(gpu: Gpu) -> bool:
    total, free = gpu.memory_total_mib, gpu.memory_free_mib
    return total is not None and free is not None and total - free > max(_BUSY_SHARE * total, 1024)


def _state(gpu: Gpu) -> str:
    holders = [
        f"{process.name or 'a process'} (pid {process.pid}"
        + (f", {size(process.memory_mib * MIB)})" if process.memory_mib else ")")
        for process in gpu.processes
    ]
    state = f"GPU {gpu.index} has {size(_free_bytes(gpu, 0))} free of {size((gpu.memory_total_mib or 0) * MIB)}"
    return state + (f"; held by {listed(holders, 3)}" if holders else "")
