import pytest

from launchcheck.model.measurements import DeviceSeen, Timing, TorchBuild
from launchcheck.model.node import FabricPort, GpuHealth
from launchcheck.model.stages import STAGES
from tests.support.evidence import found, gpu, judged, node, rank_at, trial
from tests.support.gpus import uuid

COMMAND = "torchrun --nproc-per-node 2 train.py"
PCIE = GpuHealth(pcie_generation=4, pcie_width=16, pcie_full_width=16)
NVLINKED = [gpu(index, health=GpuHealth(nvlinks=12, nvlink_peers=(1 - index,))) for index in range(2)]


def measured(host, way, busbw_gbps, size_bytes=2**28, **options):
    timings = (Timing(size_bytes, size_bytes / busbw_gbps / 1e9),)
    ranks = [
        rank_at(number, device=DeviceSeen(number, uuid=uuid(number)), transports=(way,), timings=timings)
        for number in range(2)
    ]
    return judged(COMMAND, host, trials=[trial(*ranks, stages=STAGES)], **options)


@pytest.mark.parametrize(
    ("host", "way", "busbw_gbps", "size_bytes", "warns"),
    [
        (node(NVLINKED), "P2P/CUMEM", 200, 2**28, False),
        (node(NVLINKED), "P2P/CUMEM", 20, 2**28, True),
        (node(NVLINKED), "P2P/CUMEM", 20, 2**20, False),
        (node(NVLINKED), "SHM/direct/direct", 200, 2**28, True),
        (node([gpu(0, health=PCIE), gpu(1, health=PCIE)]), "P2P/IPC", 20, 2**28, False),
        (node([gpu(0, health=PCIE), gpu(1, health=PCIE)]), "SHM/direct", 4, 2**28, False),
        (node([gpu(0, health=PCIE), gpu(1, health=PCIE)]), "SHM/direct", 1, 2**28, True),
        (node(2), "NET/Socket/0", 1, 2**28, False),
        (node(2, fabrics=(FabricPort("efa0:1", "EFA", True, 100),)), "NET/Socket/0", 1, 2**28, True),
    ],
)
def test_is_this_bandwidth_good(host, way, busbw_gbps, size_bytes, warns):
    assert found(measured(host, way, busbw_gbps, size_bytes)) == [("low-bandwidth", "warning", [])] * warns


def test_min_busbw_replaces_the_reference():
    assert found(measured(node(NVLINKED), "P2P/IPC", 20, min_busbw_gbps=10)) == []
    assert found(measured(node(NVLINKED), "P2P/IPC", 200, min_busbw_gbps=300)) == [("low-bandwidth", "error", [])]


@pytest.mark.parametrize(
    ("version", "cuda", "imports", "severity"),
    [
        ("1.8.0", "11.1", ("MinkowskiEngine",), "error"),
        ("1.8.1+cu111", "11.1", ("torch",), "warning"),
        ("1.8.1", "10.2", ("MinkowskiEngine",), None),
        ("1.7.1", "11.0", ("MinkowskiEngine",), None),
        ("1.9.0", "11.1", ("MinkowskiEngine",), None),
    ],
)
def test_known_bad_versions(version, cuda, imports, severity):
    loaded = trial(rank_at(0, torch=TorchBuild(version, cuda, targets=("sm_80",))), purpose="inspect")
    report = judged(COMMAND, node(2), imports=imports, trials=[loaded], level="static")
    assert found(report) == ([("known-bad-versions", severity, [])] if severity else [])
