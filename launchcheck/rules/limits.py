"""A small /dev/shm and a low limit on locked memory. Neither has a fixed need, so each is only a suspicion."""

from collections.abc import Iterator

from launchcheck.model.report import Finding
from launchcheck.model.words import MIB, size
from launchcheck.rules.case import Case
from launchcheck.rules.findings import finding

_LEAST_SHM_BYTES = 256 * MIB
_LEAST_MEMLOCK_BYTES = 1024 * MIB


def suspects(case: Case) -> Iterator[Finding]:
    several_hosts = len(case.plan.hosts) > 1
    for node, ranks in () if case.request.inventory else case.hosts:
        shm, memlock = node.memory.shm_bytes, node.memory.memlock_bytes
        if shm is not None and shm < _LEAST_SHM_BYTES and (several_hosts or (case.device == "cuda" and len(ranks) > 1)):
            lines = [
                f"/dev/shm on {node.host} has {size(round(shm / MIB) * MIB)} free",
                "NCCL, MPI and torch's data loaders keep their buffers there.",
            ]
            yield finding("shm-too-small", "memory", lines, certain=False, hosts=[node.host])
        fabric = next((port.kind for port in node.fabrics if port.active), None)
        if several_hosts and fabric and memlock is not None and memlock < _LEAST_MEMLOCK_BYTES:
            lines = [f"a process on {node.host} may lock {size(memlock)}, and {fabric} pins its buffers"]
            yield finding("memlock-limit", "memory", lines, certain=False, hosts=[node.host])
