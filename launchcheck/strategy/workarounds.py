"""The settings of NCCL's that may get a failing all-reduce through. The smallest changes come first."""

from collections.abc import Sequence

from launchcheck.analysis.case import Case
from launchcheck.analysis.fabric import usable_ports
from launchcheck.model.node import NodeFacts

Changes = dict[str, str]
_P2P, _SHM = {"NCCL_P2P_DISABLE": "1"}, {"NCCL_SHM_DISABLE": "1"}
_NVLS = {"NCCL_NVLS_ENABLE": "0"}
RDMA_OFF = {"NCCL_IB_DISABLE": "1"}
_GID_INDEXES = ("3", "1", "2", "0")  # the odd ones are usually RoCE v2, and 3 has the IPv4 address
_FIRST_WITH_NVLS = 90


def _nodes(case: Case, hosts: Sequence[str]) -> list[NodeFacts]:
    return [node for node, _ in case.hosts if node.host in hosts]


def transports_off(case: Case, hosts: Sequence[str]) -> list[Changes]:
    gpus = [gpu for node in _nodes(case, hosts) for gpu in node.gpus]
    has_nvls = any((gpu.capability or 0) >= _FIRST_WITH_NVLS and gpu.health.nvlinks for gpu in gpus)
    within_a_host = [_NVLS, _P2P, _SHM] if has_nvls else [_P2P, _SHM]
    if len(hosts) == 1:
        return [*within_a_host, _P2P | _SHM]
    return [RDMA_OFF, *within_a_host, _P2P | _SHM | RDMA_OFF]


def ways_to_keep_rdma(case: Case, hosts: Sequence[str]) -> list[Changes]:
    """For ranks that work without RDMA: another GID index, and then all adapters but one."""
    env = case.plan.env
    ports = [port for node in _nodes(case, hosts) for port in usable_ports(node, env) if port.active]
    ways = []
    if any(port.kind == "RoCE" for port in ports):
        ways += [{"NCCL_IB_GID_INDEX": index} for index in _GID_INDEXES]
    adapters = list(dict.fromkeys(port.name.partition(":")[0] for port in ports if port.kind in ("InfiniBand", "RoCE")))
    if len(adapters) > 1:
        ways += [
            {"NCCL_IB_HCA": "=" + ",".join(each for each in adapters if each != left_out)} for left_out in adapters
        ]
    return ways
