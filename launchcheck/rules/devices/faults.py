"""What can be wrong with one GPU, as NVML and the kernel's log give it. An idle card's low clocks are no fault."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from launchcheck.catalog.xids import HARDWARE_XIDS
from launchcheck.model.node import Gpu, NodeFacts, Xid
from launchcheck.model.words import count

HARDWARE_FAULT = "gpu-hardware-fault"
_SLOWDOWNS = {0x8: "hardware slowdown", 0x40: "too hot", 0x80: "power brake"}


class Fault(NamedTuple):
    text: str  # follows "GPU 1: "
    fix: str | None = None
    fatal: bool = False  # no job can use the GPU
    code: str = HARDWARE_FAULT


def gpu_faults(gpu: Gpu, node: NodeFacts, stale: bool = False) -> Iterator[Fault]:
    """`stale` is for facts from a file, whose processes may be long gone."""
    health = gpu.health
    if health.lost:
        yield Fault("it has fallen off the bus", "use another GPU; the host needs a reboot", fatal=True)
    if health.recovery:
        fatal = health.recovery in ("reset", "reboot", "drain and reset")
        yield Fault(f"the driver asks for: {health.recovery}", fatal=fatal)
    yield from _memory_faults(gpu)
    if reasons := [text for bit, text in _SLOWDOWNS.items() if health.slowdown_reasons & bit]:
        yield Fault(f"its clocks are cut ({', '.join(reasons)})", "have its cooling and power supply examined")
    if health.pcie_width or health.nvlinks is not None:
        same_model = [other for other in node.gpus if other.name == gpu.name]
        yield from _narrow_pcie(gpu, same_model)
        yield from _nvlinks_down(gpu, same_model)
    if node.xids:
        yield from _logged_xids(gpu, node.xids)
    if health.fabric not in (None, "up"):
        yield Fault(f"its NVLink fabric is not up ({health.fabric})", code="fabric-manager-down")
    yield from _closed_to_the_job(gpu, stale)


def _memory_faults(gpu: Gpu) -> Iterator[Fault]:
    health = gpu.health
    if health.uncorrected_ecc:
        yield Fault(f"{count(health.uncorrected_ecc, 'uncorrected ECC error')} since the last reset", fatal=True)
    if health.remap_failed:
        yield Fault("a memory row could not be remapped", fatal=True)
    if health.remap_pending:
        fix = f"as root, once it is idle: nvidia-smi --gpu-reset -i {gpu.index}"
        yield Fault("a repair of its memory waits for the next reset", fix)


def _narrow_pcie(gpu: Gpu, same_model: Sequence[Gpu]) -> Iterator[Fault]:
    """Half the lanes is common in a VM or a shared slot. A Grace chip's GPU does not depend on PCIe."""
    width, full = gpu.health.pcie_width, gpu.health.pcie_full_width
    if not (width and full):
        return
    others = [other.health.pcie_width or 0 for other in same_model if other.index != gpu.index]
    is_the_narrowest = len(others) > 1 and min(others) > width
    if (width * 4 <= full or is_the_narrowest) and not re.search(r"\bG[BH]\d+", gpu.name or ""):
        yield Fault(f"its PCIe link has {width} of {full} lanes", "have the card reseated or its slot examined")


def _nvlinks_down(gpu: Gpu, same_model: Sequence[Gpu]) -> Iterator[Fault]:
    """A PCIe card with no bridge has no active NVLink. An SXM module always has some."""
    links, name = gpu.health.nvlinks, gpu.name or ""
    if links is None or gpu.mig is not None:
        return
    most = max(other.health.nvlinks or 0 for other in same_model)
    if links < most and (links or "SXM" in name or "HBM" in name):
        yield Fault(f"{links} of its {most} NVLinks are up")


def _logged_xids(gpu: Gpu, xids: Sequence[Xid]) -> Iterator[Fault]:
    for xid in xids:
        if xid.pci == gpu.pci and xid.number in HARDWARE_XIDS:
            yield Fault(f"Xid {xid.number} ({HARDWARE_XIDS[xid.number]}) {max(0, xid.age_s) / 60:.0f} min ago")


def _closed_to_the_job(gpu: Gpu, stale: bool) -> Iterator[Fault]:
    if gpu.health.compute_mode == "prohibited":
        fix = f"as root: nvidia-smi -i {gpu.index} -c DEFAULT"
        yield Fault("its compute mode is Prohibited", fix, fatal=True, code="gpu-busy")
    if gpu.health.compute_mode != "exclusive" or not gpu.processes:
        return
    if any((process.name or "").startswith("nvidia-cuda-mps") for process in gpu.processes):
        return  # the MPS server shares the GPU among its clients
    holder = gpu.processes[0]
    may_be_mps = holder.name is None  # it runs in another container
    text = f"it takes one process at a time, and pid {holder.pid} has it"
    yield Fault(text, fatal=not (stale or may_be_mps), code="gpu-busy")
