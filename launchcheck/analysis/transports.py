"""Which transports NCCL chose between the ranks, and what bandwidth they should give."""

from collections.abc import Sequence
from typing import NamedTuple

from launchcheck.analysis.case import Case
from launchcheck.analysis.visibility import find_gpu
from launchcheck.catalog import links
from launchcheck.model.node import Gpu
from launchcheck.model.words import listed


class Reference(NamedTuple):
    name: str  # of the link
    peak_gbps: float | None = None  # the busbw that large messages should reach on it, where that is known


def chosen(case: Case) -> list[str]:
    """P2P, SHM, NET/IB, NET/Socket, …"""
    if case.trial is None:
        return []
    logged = {transport for rank in case.trial.ranks for transport in rank.transports}
    return sorted({"/".join(each.split("/")[: 2 if each.startswith("NET") else 1]) for each in logged})


def gpus_of_ranks(case: Case) -> list[Gpu]:
    """The ranks' GPUs, when all are known and on one host."""
    if case.trial is None or not case.trial.ranks or len(case.plan.hosts) != 1:
        return []
    ranks = case.trial.ranks
    node = case.evidence.node(ranks[0].host)
    if node is None:
        return []
    gpus = [gpu for rank in ranks if rank.device and (gpu := find_gpu(node, rank.device))]
    return gpus if len(set(gpus)) == len(ranks) else []


def all_nvlinked(gpus: Sequence[Gpu]) -> bool:
    return len(gpus) > 1 and all(
        other.index in gpu.health.nvlink_peers for gpu in gpus for other in gpus if other is not gpu
    )


def reference(case: Case) -> Reference:
    transports, gpus = chosen(case), gpus_of_ranks(case)
    return _over_nvlink(transports, gpus) or _over_pcie(transports, gpus) or _over_fabric(case, transports)


def _over_nvlink(transports: list[str], gpus: list[Gpu]) -> Reference | None:
    if transports != ["P2P"] or not all_nvlinked(gpus) or not all(gpu.health.nvlinks for gpu in gpus):
        return None
    peers = len(gpus[0].health.nvlink_peers)
    share = 1 if peers >= 7 else (len(gpus) - 1) / peers  # without a switch, each peer has links of its own
    in_use = share * min(gpu.health.nvlinks or 0 for gpu in gpus)
    return Reference("P2P (NVLink)", links.nvlink_gbps(gpus[0].capability, in_use))


def _over_pcie(transports: list[str], gpus: list[Gpu]) -> Reference | None:
    if not (transports and gpus and set(transports) <= {"P2P", "SHM"}):
        return None
    speeds = []
    for gpu in gpus:
        if not (gpu.health.pcie_generation and gpu.health.pcie_width):
            return None
        speeds.append(links.pcie_gbps(gpu.health.pcie_generation, gpu.health.pcie_width))
    if "SHM" in transports or len(gpus) > 2:
        speeds.append(links.ACROSS_SOCKETS_GBPS)
    return Reference(f"{listed(transports)} (PCIe)", min(speeds))


def _over_fabric(case: Case, transports: list[str]) -> Reference:
    """Asks no more than one port gives without GPUDirect, and nothing of plain sockets."""
    uses_fabric = any(each.startswith("NET") and each != "NET/Socket" for each in transports)
    gigabits = [max((port.gigabits or 0 for port in node.fabrics if port.active), default=0) for node, _ in case.hosts]
    if uses_fabric and gigabits and all(gigabits):
        return Reference(listed(transports), min(min(gigabits) / 8, 2 * links.ACROSS_SOCKETS_GBPS))
    return Reference(listed(transports))
