"""What a real H100 and a real H200 gave, judged again: driver 580, torch 2.11.0, CUDA 13.0 and NCCL 2.28.9.

The reports come from scripts/gpu-acceptance and from small jobs, and the logs from such jobs without launchcheck.
Paths, the cards' UUIDs and serial numbers were replaced, and one long variable was cut. Two ranks share the card by
having different NCCL_HOSTID values.
"""

from pathlib import Path

import pytest

from launchcheck.inventory.nvidia_smi import read_xml
from launchcheck.rules.judge import judge
from launchcheck.store.saved import load_evidence
from launchcheck.workflows.explain import explain_logs

H100, H200 = Path(__file__).with_name("h100"), Path(__file__).with_name("h200")


def judged(name, card=H100):
    return judge(load_evidence(str(card / f"{name}.json")))


def counted(report):
    return [(each.code, list(each.ranks)) for each in report.findings if each.severity != "note"]


@pytest.mark.parametrize(
    "name", ["torchrun", "mpirun", "accelerate", "jax", "ray-engine", "cluster", "rehearsal", "two-ranks-one-gpu"]
)
def test_a_healthy_launch_passes(name):
    report = judged(name)
    assert (report.verdict, counted(report)) == ("pass", [])
    assert next(each.status for each in report.checks if each.name == "allreduce") == "pass"


@pytest.mark.parametrize(
    ("name", "code", "ranks"),
    [
        ("ordinal", "device-ordinal-out-of-range", [1]),
        ("duplicate", "duplicate-gpu", [0, 1]),
        ("illegal-address", "illegal-memory-access", [0]),
        ("memory-held", "gpu-out-of-memory", [0]),
        ("no-such-interface", "network-interface", [0]),
        ("no-such-network", "rdma-failed", [0]),
        ("rehearsal-bad-label", "index-out-of-range", [0]),
        ("rehearsal-fork", "cuda-after-fork", [0]),
    ],
)
def test_a_planted_fault_is_the_one_finding(name, code, ranks):
    report = judged(name)
    assert (report.verdict, counted(report)) == ("fail", [(code, ranks)])


@pytest.mark.parametrize(("name", "code"), [("watch-stuck", "rank-stuck"), ("watch-slow", "slow-rank")])
def test_the_watcher_names_the_rank_that_nccl_waits_for(name, code):
    assert (code, [1]) in counted(judged(name))


def test_the_watcher_sees_a_collective_that_one_rank_adds():
    assert judged("watch-mismatch").findings[0].code == "collective-mismatch"


def test_nccls_transport_is_read():
    assert "over NET/Socket" in next(
        each.detail for each in judged("two-ranks-one-gpu").checks if each.name == "bandwidth"
    )


@pytest.mark.parametrize(
    ("name", "found"),
    [
        ("healthy", []),
        ("ordinal", [("device-ordinal-out-of-range", [1])]),
        ("duplicate", [("duplicate-gpu", [0, 1])]),
        ("hidden", [("no-visible-gpu", [0])]),
        ("architecture", [("arch-unsupported", [0])]),
        ("bad-label", [("device-side-assert", [0])]),
        ("no-such-interface", [("network-interface", [0])]),
        ("no-such-network", [("rdma-failed", [0])]),
        ("late-rank", [("rank-stuck", [1])]),
        ("out-of-memory", [("gpu-out-of-memory", [])]),
        ("tensor-on-the-cpu", [("device-mismatch", [])]),
        ("illegal-address", [("illegal-memory-access", [])]),
        ("fork", [("cuda-after-fork", [])]),
    ],
)
def test_a_log_is_explained(name, found):
    assert counted(explain_logs([str(H100 / f"{name}.log")], (), (), {})) == found


def test_a_network_that_was_asked_for_by_name_is_not_worked_around():
    """The job had NCCL_NET=IB, so NCCL_IB_DISABLE=1 would fail in the same way."""
    reports = judged("no-such-network"), explain_logs([str(H100 / "no-such-network.log")], (), (), {})
    assert all(report.findings[0].fix.startswith("unset NCCL_NET") for report in reports)


def test_nvidia_smi_and_nvml_describe_the_same_card():
    [by_xml] = read_xml((H100 / "nvidia-smi.xml").read_text(), "nvidia-smi.xml", "vm").gpus
    [by_nvml] = judged("torchrun").evidence.nodes[0].gpus
    for name in ("uuid", "name", "pci", "capability", "memory_total_mib"):
        assert getattr(by_xml, name) == getattr(by_nvml, name) is not None


def test_a_healthy_h200_passes():
    assert judged("torchrun", H200).verdict == "pass"


@pytest.mark.parametrize(
    ("name", "code", "fix"),
    [
        ("architecture", "arch-unsupported", "TORCH_CUDA_ARCH_LIST"),
        ("address-limit", "host-out-of-memory", "ulimit -v"),
        ("stub-libcuda", "driver-library-mismatch", "LD_LIBRARY_PATH"),
        ("no-room-for-a-context", "gpu-out-of-memory", "end the processes"),
    ],
)
def test_a_gpu_that_cannot_be_used_is_told_with_its_fix(name, code, fix):
    first = judged(name, H200).findings[0]
    assert (first.code, first.severity, fix in first.fix) == (code, "error", True)
