"""Which transports NCCL chose between the ranks, and what bandwidth they should give."""

from collections.abc import Sequence
from typing import NamedTuple

from launchcheck.analysis import fabric
from launchcheck.analysis.case import Case
from launchcheck.analysis.visibility import find_gpu
from launchcheck.catalog import links
from launchcheck.model.node import Gpu
from launchcheck.model.trial import RankResult
from launchcheck.model.words import listed


class Reference(NamedTuple):
    name: str  # of the link
    peak_gbps: float | None = None  # the busbw that large messages should reach on it, where that is known
    is_gpudirect: bool = False


def chosen(case: Case) -> list[str]:
    """P2P, SHM, NET/IB, NET/Socket, …"""
    return transports_of(case.trial.ranks) if case.trial else []


def transports_of(ranks: Sequence[RankResult]) -> list[str]:
    logged = {transport for rank in ranks for transport in rank.transports}
    return sorted({"/".join(each.split("/")[: 2 if each.startswith("NET") else 1]) for each in logged})


def ranks_by_host(case: Case) -> dict[str, list[RankResult]]:
    by_host: dict[str, list[RankResult]] = {}
    for rank in case.trial.ranks if case.trial else ():
        by_host.setdefault(rank.host, []).append(rank)
    return by_host


def uses_rdma(case: Case) -> bool:
    return any(each.startswith("NET") and each != "NET/Socket" for each in chosen(case)) and not fell_back_to_tcp(case)


def fell_back_to_tcp(case: Case) -> list[str]:
    """The hosts on which the libfabric plugin did. Its transport's name does not show that."""
    ranks = case.trial.ranks if case.trial else ()
    return list(dict.fromkeys(rank.host for rank in ranks if rank.ofi_provider in ("tcp", "sockets")))


def logged_gpudirect(case: Case) -> bool:
    ranks = case.trial.ranks if case.trial else ()
    return any("GDRDMA" in transport for rank in ranks for transport in rank.transports)


def gpus_of(case: Case, ranks: Sequence[RankResult]) -> list[Gpu]:
    """Of ranks on one host, when all are known."""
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
    transports = chosen(case)
    gpus = gpus_of(case, case.trial.ranks) if case.trial and case.trial.ranks and len(case.plan.hosts) == 1 else []
    return _over_nvlink(transports, gpus) or _over_pcie(transports, gpus) or _over_fabric(case, transports)


def _over_nvlink(transports: list[str], gpus: list[Gpu]) -> Reference | None:
    if transports != ["P2P"] or not gpus or not all(gpu.health.nvlinks for gpu in gpus):
        return None
    if not all_nvlinked(gpus):
        return _over_a_mesh(gpus)
    peers = len(gpus[0].health.nvlink_peers)
    share = 1 if peers >= 7 else (len(gpus) - 1) / peers  # without a switch, each peer has links of its own
    in_use = share * min(gpu.health.nvlinks or 0 for gpu in gpus)
    return Reference("P2P (NVLink)", links.nvlink_gbps(gpus[0].capability, in_use))


def _over_a_mesh(gpus: list[Gpu]) -> Reference | None:
    """Eight V100 or P100 each have links to four of the others, and the rings use all of those."""
    if len(gpus) != 8 or any(len(gpu.health.nvlink_peers) != 4 for gpu in gpus):
        return None
    return Reference(
        "P2P (NVLink)", links.nvlink_gbps(gpus[0].capability, min(gpu.health.nvlinks or 0 for gpu in gpus))
    )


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
    """The slowest host sets the pace. Nothing is asked of plain sockets."""
    if not uses_rdma(case):
        return Reference(listed(transports))
    is_gpudirect = logged_gpudirect(case)
    peaks = [
        fabric.peak_gbps(node, case.plan.env, len(ranks), is_gpudirect or fabric.is_built_for_gpudirect(node))
        for node, ranks in case.hosts
    ]
    return Reference(listed(transports), min(filter(None, peaks)) if peaks and all(peaks) else None, is_gpudirect)
