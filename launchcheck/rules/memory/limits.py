"""A small /dev/shm, and a low limit on locked memory. A job's need of either is unknown, so each is only a risk."""

from collections.abc import Iterator

from launchcheck.analysis.case import Case
from launchcheck.analysis.fabric import fabric_kind
from launchcheck.analysis.transports import uses_rdma
from launchcheck.model.container import Runtime
from launchcheck.model.enums import Device
from launchcheck.model.node import NodeFacts
from launchcheck.model.words import MIB, size
from launchcheck.rules.container.options import with_option
from launchcheck.rules.diagnosis import INFERRED, Diagnosis, Line, diagnosis, fact

_LEAST_SHM_BYTES = 256 * MIB
_LEAST_MEMLOCK_BYTES = 1024 * MIB


def risks(case: Case) -> Iterator[Diagnosis]:
    if case.request.inventory:
        return
    several_hosts = len(case.plan.hosts) > 1
    container, fix = case.plan.container_run, None
    loads_data_in_a_container = case.plan.is_inside_a_container and case.plan.uses("torch")
    if container and container.is_entered and container.runtime == Runtime.DOCKER:
        fix = with_option(case.plan, container, "--shm-size 8g")
    for node, ranks in case.hosts:
        if several_hosts or (case.device == Device.CUDA and len(ranks) > 1) or loads_data_in_a_container:
            yield from small_shm(node, fix)
        if several_hosts:
            yield from _low_memlock(case, node)


def small_shm(node: NodeFacts, fix: str | None) -> Iterator[Diagnosis]:
    free = node.memory.shm_bytes
    if free is not None and free < _LEAST_SHM_BYTES:
        lines: list[Line] = [
            fact("/dev/shm has {free} free on {hosts}", free=size(round(free / MIB) * MIB)),
            "NCCL, MPI and torch's data loaders keep their buffers there.",
        ]
        yield diagnosis("shm-too-small", "memory", INFERRED, lines, fix, hosts=[node.host])


def _low_memlock(case: Case, node: NodeFacts) -> Iterator[Diagnosis]:
    limit = node.memory.memlock_bytes
    if limit is None or limit >= _LEAST_MEMLOCK_BYTES:
        return
    fabric = fabric_kind(node, case.plan.env)
    has_roce = any(port.active for port in node.fabrics)
    if fabric is None and has_roce and uses_rdma(case):
        fabric = "RoCE"
    if fabric:
        template = "a process on {hosts} may lock {most}, and {fabric} pins its buffers"
        headline = fact(template, most=size(limit), fabric=fabric)
        yield diagnosis("memlock-limit", "memory", INFERRED, [headline], hosts=[node.host])
