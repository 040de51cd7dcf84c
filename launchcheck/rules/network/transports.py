"""NCCL uses a slow transport although a faster link is there."""

from collections.abc import Iterator, Sequence

from launchcheck.analysis.case import Case
from launchcheck.analysis.transports import all_nvlinked, chosen, gpus_of_ranks
from launchcheck.model.words import listed
from launchcheck.rules.diagnosis import OBSERVED, Diagnosis, Impact, diagnosis

_SWITCHES_OFF = ("NCCL_P2P_DISABLE", "NCCL_P2P_LEVEL", "NCCL_SHM_DISABLE", "NCCL_IB_DISABLE", "NCCL_NET")


def findings(case: Case) -> Iterator[Diagnosis]:
    slow = [transport for transport in chosen(case) if transport != "P2P"]
    if slow and all_nvlinked(gpus_of_ranks(case)):
        yield _unused(case, "NVLink", slow, "give all ranks the same view of the GPUs, /dev/shm and the host name")
    elif "NET/Socket" in slow and (fabric := _fabric_of_all_hosts(case)):
        plugin = "libibverbs" if fabric in ("InfiniBand", "RoCE") else "the aws-ofi-nccl plugin"
        fix = f"make {plugin} and the fabric's devices available to the job; NCCL_DEBUG=INFO says why NCCL passed them over"
        yield _unused(case, fabric, slow, fix)


def _fabric_of_all_hosts(case: Case) -> str | None:
    """The first host's kind, if every host has an active port."""
    kinds = [[port.kind for port in node.fabrics if port.active] for node, _ in case.hosts]
    return kinds[0][0] if kinds and all(kinds) else None


def _unused(case: Case, link: str, transports: Sequence[str], fix: str) -> Diagnosis:
    env = case.plan.env
    lines = [f"NCCL uses {listed(transports)} although {link} is there"]
    if switches := [name for name in _SWITCHES_OFF if env.get(name, "0") != "0"]:
        lines.append(listed([f"{name}={env[name]}" for name in switches]) + " is set.")
        fix = f"unset {' '.join(switches)}, unless it works around a fault"
    return diagnosis("low-bandwidth", "bandwidth", OBSERVED, lines, fix, impact=Impact.HARMS, hosts=case.plan.hosts)
