"""What is a fault on one model of GPU and normal on another."""

import pytest

from launchcheck.model.node import GpuHealth, GpuProcess, Xid
from tests.support.evidence import found, gpu, judged, node

IDLE, SLOWED = 0x1, 0x8


def findings(cards, **host):
    return judged(f"torchrun --nproc-per-node {len(cards)} train.py", node(cards, **host)).findings


@pytest.mark.parametrize(
    ("name", "healthy", "faulty"),
    [
        ("NVIDIA H100 80GB HBM3", 18, 0),
        ("NVIDIA H200", 18, 0),
        ("NVIDIA H20", 18, 0),
        ("NVIDIA B200", 18, 16),
        ("NVIDIA GB200", 18, 0),
        ("NVIDIA H800", 8, 0),
        ("NVIDIA A800-SXM4-80GB", 8, 0),
        ("NVIDIA A100-SXM4-80GB", 12, 0),
        ("Tesla V100-SXM2-16GB", 4, 0),
    ],
)
def test_a_module_has_its_models_nvlinks_even_if_all_have_lost_them(name, healthy, faulty):
    def host(links, count=4):
        return [gpu(index, name=name, health=GpuHealth(nvlinks=links)) for index in range(count)]

    [finding] = findings(host(faulty))
    assert (finding.severity, "NVLinks" in finding.message) == ("warning", True)
    assert not findings(host(healthy)) and not findings(host(0, count=1))


@pytest.mark.parametrize("name", ["NVIDIA H100 PCIe", "NVIDIA H200 NVL", "NVIDIA A800 80GB PCIe", "NVIDIA GH200 480GB"])
def test_a_card_with_no_bridge_has_none(name):
    assert not findings([gpu(index, name=name, health=GpuHealth(nvlinks=0)) for index in range(2)])


@pytest.mark.parametrize(
    ("widths", "reasons", "warns"),
    [
        ([16, 16, 16, 8], 0, False),
        ([1, 1, 1, 1], IDLE, False),
        ([4], IDLE, False),
        ([4], 0, True),
        ([16, 16, 16, 4], IDLE, True),
        ([16], IDLE | SLOWED, False),
        ([16], SLOWED, True),
    ],
)
def test_an_idle_gpu_and_a_narrow_slot(widths, reasons, warns):
    healths = [GpuHealth(pcie_width=width, pcie_full_width=16, slowdown_reasons=reasons) for width in widths]
    assert bool(findings([gpu(index, health=health) for index, health in enumerate(healths)])) == warns


@pytest.mark.parametrize("number", [46, 109, 110, 144, 149, 150, 154, 155, 156, 158, 13, 31, 43, 94])
def test_xids(number):
    assert bool(findings([gpu(0)], xids=(Xid(number, gpu(0).pci, 60),))) == (number not in (13, 31, 43, 94))


@pytest.mark.parametrize(
    ("name", "processes", "is_held"),
    [("NVIDIA GH200 480GB", (), False), ("NVIDIA GB200", (GpuProcess(7),), True), ("NVIDIA H200", (), True)],
)
def test_memory_that_the_system_keeps_on_grace(name, processes, is_held):
    host = node([gpu(0, name=name, memory_free_mib=9000, processes=processes)])
    for request in ({}, {"gpu_memory_bytes": 2**34}):
        assert bool(found(judged("torchrun --nproc-per-node 1 train.py", host, **request))) == is_held
