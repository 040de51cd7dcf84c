"""The fast network between hosts: which ports NCCL can use, and what an all-reduce should get from them."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from launchcheck.catalog import links
from launchcheck.catalog.gpus import least_nvlinks
from launchcheck.model.node import FabricPort, NodeFacts

_NO_RDMA = re.compile(r"mlx\d_an|mana_")  # Azure's accelerated Ethernet
_RDMA_SETTINGS = ("NCCL_IB_HCA", "NCCL_IB_GID_INDEX", "NCCL_IB_TC")
_LEAST_ROCE_PORTS = 4


def usable_ports(node: NodeFacts, env: Mapping[str, str]) -> list[FabricPort]:
    """Up or down, as far as NCCL_IB_HCA allows them."""
    ports = [port for port in node.fabrics if not _NO_RDMA.match(port.name)]
    return [
        port for port in ports if port.kind in ("EFA", "Slingshot") or _is_allowed(port, env.get("NCCL_IB_HCA", ""))
    ]


def _is_allowed(port: FabricPort, setting: str) -> bool:
    """A list of prefixes, each perhaps with a port. ^ turns it round, and = asks for whole names."""
    entries = [entry.split(":") for entry in setting.lstrip("^=").split(",") if entry]
    device, _, number = port.name.partition(":")
    is_exact = "=" in setting[:2]
    is_listed = any(
        (device == name if is_exact else device.startswith(name)) and rest[:1] in ([], [number])
        for name, *rest in entries
    )
    return not entries or is_listed != setting.startswith("^")


def fabric_kind(node: NodeFacts, env: Mapping[str, str]) -> str | None:
    """Of the ports that are up and meant for RDMA. An ordinary Ethernet card shows as RoCE too, so that takes a sign."""
    kinds = [port.kind for port in usable_ports(node, env) if port.active]
    is_set_up = kinds.count("RoCE") >= _LEAST_ROCE_PORTS or any(env.get(name) for name in _RDMA_SETTINGS)
    return next((kind for kind in kinds if kind != "RoCE"), "RoCE" if kinds and is_set_up else None)


def compute_ports(node: NodeFacts, env: Mapping[str, str]) -> list[FabricPort]:
    """The like ports with the highest total rate. The others are taken to serve storage or management."""
    alike: dict[tuple[str, float], list[FabricPort]] = defaultdict(list)
    for port in usable_ports(node, env):
        if port.active and port.gigabits:
            alike[port.kind, port.gigabits] += [port]
    return max(alike.values(), key=_gbps, default=[])


def _gbps(ports: Sequence[FabricPort]) -> float:
    return sum(port.gigabits or 0 for port in ports) / 8


def ports_down(node: NodeFacts, env: Mapping[str, str]) -> list[FabricPort]:
    """Of the compute ports' kind. Many a healthy host has ports that were never cabled."""
    kinds = {port.kind for port in compute_ports(node, env)}
    return [port for port in usable_ports(node, env) if port.kind in kinds and not port.active]


def is_built_for_gpudirect(node: NodeFacts) -> bool:
    """NVLink modules from the A100 on come with a network card on each PCIe switch."""
    return bool(node.gpus) and all(least_nvlinks(gpu.name or "") > 1 for gpu in node.gpus)


def peak_gbps(node: NodeFacts, env: Mapping[str, str], ranks: int, has_gpudirect: bool) -> float | None:
    """The busbw that this host allows large messages, with so many ranks on it. None where no port states its rate."""
    ports = compute_ports(node, env)
    if not ports:
        return None
    if not has_gpudirect:
        limit = links.EFA_THROUGH_HOST_MEMORY_GBPS if ports[0].kind == "EFA" else links.THROUGH_HOST_MEMORY_GBPS
        return min(_gbps(ports), limit)
    # A rank uses only the ports next to its GPU, and through that GPU's own PCIe link.
    share = ranks / max(ranks, len(node.gpus), node.nvidia_pci_devices)
    limits = [max(_gbps(ports) * share, _gbps(ports[:1])), ranks * _pcie_gbps(node)]
    if ranks > 1:
        limits.append(_within_the_host_gbps(node))
    return min(limits)


def _pcie_gbps(node: NodeFacts) -> float:
    speeds = [links.usual_pcie_gbps(gpu.capability) for gpu in node.gpus]
    read = [(gpu.health.pcie_generation, gpu.health.pcie_full_width) for gpu in node.gpus]
    speeds += [links.pcie_gbps(generation, width) for generation, width in read if generation and width]
    return min(speeds, default=links.THROUGH_HOST_MEMORY_GBPS)


def _within_the_host_gbps(node: NodeFacts) -> float:
    """The ring passes through every rank, so it is no faster than the way between two of them."""
    if not is_built_for_gpudirect(node):
        return links.THROUGH_HOST_MEMORY_GBPS
    return min(links.nvlink_gbps(gpu.capability, least_nvlinks(gpu.name or "")) for gpu in node.gpus)
