"""--host-memory for each rank, against what the host and the job's cgroup have."""

from collections.abc import Iterator, Sequence

from launchcheck.analysis.case import Case
from launchcheck.model.node import NodeFacts
from launchcheck.model.plan import Rank
from launchcheck.model.words import MIB, count, size
from launchcheck.rules.diagnosis import Diagnosis, Line, certain_if, diagnosis, fact


def findings(case: Case) -> Iterator[Diagnosis]:
    if each_bytes := case.request.host_memory_bytes:
        for node, ranks in case.hosts:
            yield from _on_host(each_bytes, node, ranks)


def _on_host(each_bytes: int, node: NodeFacts, ranks: Sequence[Rank]) -> Iterator[Diagnosis]:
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
    if 0 < room // each_bytes < len(ranks):
        fixes.append(f"start at most {count(room // each_bytes, 'rank')} on it")
    yield diagnosis(
        "host-out-of-memory",
        "memory",
        certain_if(certain),
        lines,
        fixes,
        ranks=[rank.rank for rank in ranks],
        hosts=[node.host],
    )
