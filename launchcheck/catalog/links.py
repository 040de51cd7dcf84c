"""What an all-reduce should reach over each kind of link, as busbw in GB/s.

The figures are those that NCCL plans with (NVIDIA/nccl, src/graph/topo.h). They agree with measurements: 12 links of an
A100 give 240, where 208 is reported (NVIDIA/nccl-tests issue 178), and 18 of an H100 give 360, where NCCL's maintainer
gives 370 (issue 212).
"""

_NVLINK_GBPS = {60: 18.0, 86: 12.0}  # for one link, by compute capability
_OTHER_NVLINK_GBPS, _BLACKWELL_NVLINK_GBPS = 20.0, 40.1
_PCIE_3_X16_GBPS = 12.0
ACROSS_SOCKETS_GBPS = 6.0  # the slowest way between CPUs, which traffic through host memory may have to take
# Between hosts without GPUDirect, whatever the ports' rate. Two hosts with RoCE reach 15 (aikitoria/open-gpu-kernel-modules
# issue 20), and those with EFA 3 (aws/aws-ofi-nccl issue 547).
THROUGH_HOST_MEMORY_GBPS, EFA_THROUGH_HOST_MEMORY_GBPS = 12.0, 3.0

# launchcheck's own allowances, chosen wide so that a healthy host raises no warning.
_LAUNCH_S, _STEP_S = 30e-6, 5e-6
SHARE_THAT_WARNS = 1 / 3
# Large messages with GPUDirect are steadier: published healthy runs reach 0.7 of the reference or more.
GPUDIRECT_SHARE_THAT_WARNS, LARGE_MESSAGE_BYTES = 0.45, 64 * 2**20
SOCKET_SHARE_THAT_WARNS, ONE_STREAM_MEGABITS = 1 / 10, 10_000  # no more is asked of one TCP stream


def nvlink_gbps(capability: int | None, links: float) -> float:
    if capability in (100, 103):
        return links * _BLACKWELL_NVLINK_GBPS
    return links * _NVLINK_GBPS.get(capability or 0, _OTHER_NVLINK_GBPS)


def pcie_gbps(generation: int, width: int) -> float:
    return _PCIE_3_X16_GBPS * 2.0 ** (min(generation, 8) - 3) * width / 16


def usual_pcie_gbps(capability: int | None) -> float:
    """Of a data-centre GPU whose link was not read."""
    generation = 5 if (capability or 0) >= 90 else 4 if (capability or 0) >= 80 else 3
    return pcie_gbps(generation, 16)


def expected_busbw_gbps(peak_gbps: float, ranks: int, size_bytes: int) -> float:
    """A ring takes 2(n-1) steps, and a small message spends its time in their latency."""
    moved = size_bytes * 2 * (ranks - 1) / ranks
    return moved / (_LAUNCH_S + 2 * (ranks - 1) * _STEP_S + moved / (peak_gbps * 1e9)) / 1e9
