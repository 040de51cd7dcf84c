"""Which way NCCL chose between the ranks, and what that way should give."""

from collections.abc import Iterator

from launchcheck.analysis.case import Case
from launchcheck.analysis.transports import all_nvlinked, chosen, gpus_of_ranks
from launchcheck.model.words import listed
from launchcheck.rules.diagnosis import (
    OBSERVED,
    Diagnosis,
    Impact,
    diagnosis,
)

_SWITCHES_OFF = ("NCCL_P2P_DISABLE", "NCCL_P2P_LEVEL", "NCCL_SHM_DISABLE", "NCCL_IB_DISABLE", "NCCL_NET")


def findings(case: Case) -> Iterator[Diagnosis]:
    ways = chosen(case)
    fast = [port.kind for node, _ in case.hosts for port in node.fabrics if port.active]
    if all_nvlinked(gpus_of_ranks(case)) and any(way != "P2P" for way in ways):
        unused, fix = "NVLink", "give all ranks the same view of the GPUs, /dev/shm and the host name"
    elif "NET/Socket" in ways and fast and all(any(port.active for port in node.fabrics) for node, _ in case.hosts):
        plugin = "libibverbs" if fast[0] in ("InfiniBand", "RoCE") else "the aws-ofi-nccl plugin"
        unused, fix = (
            fast[0],
            f"make {plugin} and the fabric's devices available to the job; NCCL_DEBUG=INFO says why NCCL passed them over",
        )
    else:
        return
    switches = [f"{name}={case.plan.env[name]}" for name in _SWITCHES_OFF if case.plan.env.get(name, "0") != "0"]
    lines = [
        f"NCCL uses {listed([way for way in ways if way != 'P2P'])} although {unused} is there",
        f"{listed(switches)} is set." if switches else None,
    ]
    if switches:
        fix = f"unset {' '.join(switch.partition('=')[0] for switch in switches)}, unless it works around a fault"
    yield diagnosis("low-bandwidth", "bandwidth", OBSERVED, lines, fix, impact=Impact.HARMS, hosts=case.plan.hosts)
