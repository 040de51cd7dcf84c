"""Which way NCCL chose between the ranks, and what bandwidth that way should give."""

from collections.abc import Sequence

from launchcheck.analysis.case import Case
from launchcheck.analysis.visibility import find_gpu
from launchcheck.catalog import links
from launchcheck.model.node import Gpu
from launchcheck.model.words import listed


def chosen(case: Case) -> list[str]:
    """P2P, SHM, NET/IB, NET/Socket, …"""
    ways = {way for rank in (case.trial.ranks if case.trial else ()) for way in rank.transports}
    return sorted({"/".join(way.split("/")[: 2 if way.startswith("NET") else 1]) for way in ways})


def gpus_of_ranks(case: Case) -> list[Gpu]:
    """The ranks' GPUs, when all are known and on one host."""
    ranks = case.trial.ranks if case.trial and len(case.plan.hosts) == 1 else ()
    node = case.evidence.node(ranks[0].host) if ranks else None
    gpus = [find_gpu(node, rank.device) for rank in ranks if node and rank.device]
    return [gpu for gpu in gpus if gpu] if len(set(filter(None, gpus))) == len(ranks) else []


def all_nvlinked(gpus: Sequence[Gpu]) -> bool:
    return len(gpus) > 1 and all(
        other.index in gpu.health.nvlink_peers for gpu in gpus for other in gpus if other is not gpu
    )


def reference(case: Case) -> tuple[str, float | None]:
    """The link's name, and the busbw in GB/s that large messages should reach on it, where that is known."""
    ways, gpus = chosen(case), gpus_of_ranks(case)
    name = listed(ways)
    if ways == ["P2P"] and all_nvlinked(gpus) and all(gpu.health.nvlinks for gpu in gpus):
        peers = len(gpus[0].health.nvlink_peers)
        share = 1 if peers >= 7 else (len(gpus) - 1) / peers  # without a switch, each peer has links of its own
        return "P2P (NVLink)", links.nvlink_gbps(
            gpus[0].capability, share * min(gpu.health.nvlinks or 0 for gpu in gpus)
        )
    if (
        ways
        and set(ways) <= {"P2P", "SHM"}
        and gpus
        and all(gpu.health.pcie_generation and gpu.health.pcie_width for gpu in gpus)
    ):
        slowest = min(links.pcie_gbps(gpu.health.pcie_generation or 0, gpu.health.pcie_width or 0) for gpu in gpus)
        return f"{name} (PCIe)", min(slowest, links.ACROSS_SOCKETS_GBPS) if "SHM" in ways or len(gpus) > 2 else slowest
    rates = [max((port.gigabits or 0 for port in node.fabrics if port.active), default=0) for node, _ in case.hosts]
    if any(way.startswith("NET") and way != "NET/Socket" for way in ways) and rates and all(rates):
        return name, min(*(rate / 8 for rate in rates), 2 * links.ACROSS_SOCKETS_GBPS)  # one port, with no GPUDirect
    return name, None
