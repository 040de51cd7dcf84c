"""Published all-reduce results, judged on hardware like theirs. What a report leaves open is filled in as is usual."""

from dataclasses import replace

import pytest

from launchcheck.agent.trial.journals import network_choices
from launchcheck.analysis.fabric import usable_ports
from launchcheck.model.measurements import DeviceSeen, Timing
from launchcheck.model.node import FabricPort, GpuHealth, HostMemory
from launchcheck.model.stages import STAGES
from launchcheck.rules.judge import judge
from tests.support.evidence import gpu, node, rank_at, trial
from tests.support.faulty_cluster import many_hosts
from tests.support.gpus import uuid

MIB = 2**20


def cards(count, name, capability, generation, nvlinks=None, peers=lambda one, other: True):
    def health(index):
        linked = tuple(other for other in range(count) if nvlinks and other != index and peers(index, other))
        return GpuHealth(
            pcie_generation=generation, pcie_width=16, pcie_full_width=16, nvlinks=nvlinks, nvlink_peers=linked
        )

    return tuple(
        gpu(index, name=f"NVIDIA {name}", capability=capability, health=health(index)) for index in range(count)
    )


def ports(count, kind, gigabits, down=0, name="mlx5_"):
    return tuple(
        FabricPort(f"{name}{index}:1", kind, index < count, gigabits if index < count else 10)
        for index in range(count + down)
    )


def measured(gpus, busbw_gbps, transports, fabrics=(), hosts=1, size_mib=256, env=None, memory=None, **fields):
    start, size = many_hosts(hosts, len(gpus), len(gpus)), hosts * len(gpus)
    timings = (Timing(size_mib * MIB, size_mib * MIB * 2 * (size - 1) / size / busbw_gbps / 1e9),)
    fields |= {"transports": tuple(transports.split(",")) if transports else (), "timings": timings}
    ranks = [
        replace(
            rank_at(each.rank, device=DeviceSeen(each.local_rank, uuid=uuid(each.local_rank)), **fields), host=each.host
        )
        for each in start.plan.ranks
    ]
    nodes = tuple(replace(each, gpus=gpus, fabrics=fabrics, memory=memory or each.memory) for each in start.nodes)
    plan = replace(start.plan, env=env or {}, remote=None)
    return judge(replace(start, plan=plan, nodes=nodes, trials=(trial(*ranks, stages=STAGES),)))


def bandwidth_check(report):
    return next(check for check in report.checks if check.name == "bandwidth")


def warning(report):
    assert {(each.code, each.severity) for each in report.findings} == {("low-bandwidth", "warning")}
    return "\n".join(each.message for each in report.findings)


H100, B200 = cards(8, "H100 80GB HBM3", 90, 5, 18), cards(8, "B200", 100, 5, 18)
A100 = cards(8, "A100-SXM4-80GB", 80, 4, 12)
V100 = cards(8, "V100-SXM2-32GB", 70, 3, 6, lambda one, other: one // 4 == other // 4 or one % 4 == other % 4)
GPUDIRECT, NDR = "P2P/CUMEM,NET/IB/0/GDRDMA", ports(8, "InfiniBand", 400)
HEALTHY = {
    "aws-samples/awsome-distributed-training, p5": (H100, 418.91, "P2P/CUMEM"),
    "stas00/ml-engineering, H200": (cards(8, "H200", 90, 5, 18), 436.15, "P2P/CUMEM"),
    "stas00/ml-engineering, B200": (B200, 646.11, "P2P/CUMEM"),
    "NVIDIA/nccl-tests 149": (A100, 200, "P2P/IPC/read"),
    "Azure/azurehpc-health-checks, NC80adis": (cards(2, "H100 NVL", 90, 5, 12), 208, "P2P/CUMEM"),
    "Azure/azurehpc-health-checks, ND40rs": (V100, 110, "P2P/IPC"),
    "Azure/azurehpc-health-checks, NC96ads": (cards(4, "A100 80GB PCIe", 80, 4, 12, lambda one, other: one // 2 == other // 2), 25, "P2P/IPC/read,SHM/direct/direct"),
    "NVIDIA/nccl 1603": (cards(4, "GeForce RTX 4090", 89, 4), 18, "SHM/direct/direct"),
    "tinygrad/open-gpu-kernel-modules 36": (cards(4, "GeForce RTX 4090", 89, 4), 25.72, "P2P/direct"),
    "NVIDIA/nccl 1639": (cards(8, "GeForce RTX 5090", 120, 5), 28, "SHM/direct/direct"),
    "NVIDIA/nccl 622": (cards(4, "T4", 75, 3), 8.89, "SHM/direct", (), 1, 4),
    "aws-ia/terraform-aws-eks-blueprints, EFA": (cards(1, "T4", 75, 3), 3.06, "NET/AWS Libfabric/0", ports(1, "EFA", 100), 2, 64),
    "aws/aws-ofi-nccl 547": (cards(4, "L40S", 89, 4), 3.0, "NET/Libfabric/0,SHM/direct/direct", ports(1, "EFA", 100), 2),
    "aws-samples/awsome-distributed-training, 2 p4d": (A100, 69.89, "P2P/IPC/read,NET/AWS", ports(4, "EFA", 100), 2),
    "aws-samples/awsome-distributed-training, 2 p5": (H100, 342.81, "P2P/CUMEM,NET/AWS", ports(32, "EFA", 100), 2),
    "stas00/ml-engineering, 4 B200 hosts": (B200, 229.09, "P2P/CUMEM,NET/Libfabric/0/GDRDMA", ports(8, "EFA", 400), 4),
    "aikitoria/open-gpu-kernel-modules 20": (cards(8, "GeForce RTX 5090", 120, 5), 15, "SHM/direct/direct,NET/IB/0", ports(2, "RoCE", 100), 2),
}  # fmt: skip


@pytest.mark.parametrize("source", HEALTHY)
def test_a_healthy_result_passes_and_a_twentieth_of_it_does_not(source):
    gpus, busbw_gbps, *rest = HEALTHY[source]
    report = measured(gpus, busbw_gbps, *rest)
    assert (report.findings, bandwidth_check(report).status) == ((), "pass")
    assert "is expected" in warning(measured(gpus, busbw_gbps / 20, *rest))


@pytest.mark.parametrize(
    "result",
    [
        (H100, 342.81 / 4, "P2P/CUMEM,NET/AWS", ports(32, "EFA", 100), 2),
        (H100, 470 / 4, GPUDIRECT, NDR, 2),
        (A100, 9.84, GPUDIRECT, ports(1, "RoCE", 200), 2, 1024),  # NVIDIA/nccl-tests 112: ACS is on
        (V100, 110 / 4, "P2P/IPC"),
        (B200, 646.11 / 4, "P2P/CUMEM"),
    ],
)
def test_a_slow_fabric(result):
    assert "is expected" in warning(measured(*result))


def test_a_small_message_and_a_single_rank_are_not_expected_to_fill_every_port():
    assert not measured(H100, 12, GPUDIRECT, NDR, 2, size_mib=1).findings
    assert not measured(H100[:1], 40, "NET/IB/0/GDRDMA", NDR, 2).findings


def test_ports_that_are_down_are_named():
    one_up = ports(1, "InfiniBand", 400, down=7)
    message = warning(measured(H100, 48, GPUDIRECT, one_up, 2))
    assert "only 1 of the 8 InfiniBand ports" in message and "mlx5_7:1" in message
    assert not measured(H100, 48, GPUDIRECT, one_up, 2, env={"NCCL_IB_HCA": "mlx5_0"}).findings
    half_cabled = ports(8, "InfiniBand", 400, down=8)
    assert not measured(H100, 380, GPUDIRECT, half_cabled, 2).findings
    assert "Down on node2: mlx5_8:1" in warning(measured(H100, 38, GPUDIRECT, half_cabled, 2))


def test_slow_transports_are_named():
    assert "no GPUDirect" in warning(measured(H100, 20, "P2P/CUMEM,NET/IB/0", NDR, 2))
    assert "uses SHM although NVLink" in warning(measured(H100, 300, "SHM/direct,NET/IB/0/GDRDMA", NDR, 2))
    on_tcp = {"transports": "P2P/CUMEM,NET/Libfabric/0", "hosts": 2, "ofi_provider": "tcp"}
    assert "fell back to TCP" in warning(measured(H100, 3, fabrics=ports(32, "EFA", 100), **on_tcp))
    assert not measured(H100, 3, **on_tcp).findings


@pytest.mark.parametrize(
    ("fabrics", "env", "warns"),
    [
        (ports(1, "RoCE", 100, name="mlx5_an"), {"NCCL_IB_TC": "106"}, False),
        (ports(2, "RoCE", 25), {}, False),
        (ports(2, "RoCE", 100), {"NCCL_IB_GID_INDEX": "3"}, True),
        (ports(8, "RoCE", 400), {}, True),
        (ports(1, "InfiniBand", 100), {}, True),
    ],
)
def test_an_ordinary_ethernet_card_is_no_unused_fabric(fabrics, env, warns):
    report = measured(A100, 2, "P2P/IPC,NET/Socket/0", fabrics, 2, env=env, memory=HostMemory(memlock_bytes=65536))
    assert {each.code for each in report.findings} == ({"low-bandwidth", "memlock-limit"} if warns else set())


@pytest.mark.parametrize(
    ("transports", "hosts", "reason"), [("", 1, "names no transport"), (GPUDIRECT, 2, "not known")]
)
def test_a_figure_that_was_not_judged_says_so(transports, hosts, reason):
    check = bandwidth_check(measured(A100[:4], 0.07, transports, hosts=hosts))
    assert (check.status, "busbw 0.07" in check.detail, reason in check.detail) == ("skipped", True, True)


@pytest.mark.parametrize(
    ("setting", "numbers"),
    [("", [1, 2, 10]), ("mlx5_1", [1, 10]), ("=mlx5_1", [1]), ("^=mlx5_1,mlx5_2", [10]), ("mlx5_2:1,mlx5_1:2", [2])],
)
def test_nccl_ib_hca(setting, numbers):
    host = node(fabrics=tuple(FabricPort(f"mlx5_{number}:1", "InfiniBand", True) for number in (1, 2, 10)))
    assert [port.name for port in usable_ports(host, {"NCCL_IB_HCA": setting})] == [f"mlx5_{n}:1" for n in numbers]


def test_what_is_read_from_nccls_log():
    log = """
    a:1:2 [0] NCCL INFO NET/OFI Selected provider is tcp, fabric is 10.0.0.0/16 (found 1 nics)
    a:1:2 [0] NCCL INFO Channel 00/0 : 7[7] -> 0[0] [receive] via NET/AWS Libfabric/2/GDRDMA comm 0x1 nRanks 8
    a:1:2 [0] NCCL INFO Channel 01/0 : 0[0] -> 7[7] [send] via NET/IB/0 comm 0x1 nRanks 8
    a:1:2 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[1] via P2P/direct pointer/read
    """
    transports = ["NET/AWS Libfabric/2/GDRDMA", "NET/IB/0", "P2P/direct"]
    assert network_choices(log) == {"transports": transports, "ofi_provider": "tcp"}
