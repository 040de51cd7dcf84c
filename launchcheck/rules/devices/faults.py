"""What can be wrong with one GPU, as NVML and the kernel's log give it. An idle card's low clocks are no fault."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from launchcheck.catalog.gpus import is_on_grace, least_nvlinks
from launchcheck.catalog.xids import HARDWARE_XIDS
from launchcheck.model.node import Gpu, NodeFacts, Xid
from launchcheck.model.words import count

HARDWARE_FAULT = "gpu-hardware-fault"
_IDLE, _HARDWARE_SLOWDOWN = 0x1, 0x8
_SLOWDOWNS = {_HARDWARE_SLOWDOWN: "hardware slowdown", 0x40: "too hot", 0x80: "power brake"}
_WAYS_TO_BE_LOST = {
    8: "has too little power (NVML error 8)",
    11: "gets no interrupts (NVML error 11)",
    999: "is lost to the driver (NVML error 999)",
}


class Fault(NamedTuple):
    text: str  # follows "GPU 1: "
    fix: str | None = None
    fatal: bool = False  # no job can use the GPU
    code: str = HARDWARE_FAULT


def how_it_is_lost(gpu: Gpu) -> str:
    return _WAYS_TO_BE_LOST.get(gpu.health.lost_status or 0, "has fallen off the bus")


def needs_a_restart(gpu: Gpu) -> bool:
    """Whether the driver asks for a reset or a reboot. Its other recovery actions leave the GPU in use."""
    return any(
        word in (gpu.health.recovery or "") for word in ("reset", "reboot", "recovery action 6", "recovery action 7")
    )


def gpu_faults(gpu: Gpu, node: NodeFacts, stale: bool = False) -> Iterator[Fault]:
    """`stale` is for facts from a file, whose processes may be long gone."""
    health = gpu.health
    if health.lost:
        yield Fault(f"it {how_it_is_lost(gpu)}", "use another GPU; the host needs a reboot", fatal=True)
    if health.recovery:
        yield Fault(f"the driver asks for: {health.recovery}", fatal=needs_a_restart(gpu))
    yield from _memory_faults(gpu)
    if reasons := _slowdowns(gpu):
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


def _is_idle(gpu: Gpu) -> bool:
    return bool(gpu.health.slowdown_reasons & _IDLE)


def _slowdowns(gpu: Gpu) -> list[str]:
    """A GPU may show the general bit while it changes its power state."""
    reasons = [text for bit, text in _SLOWDOWNS.items() if gpu.health.slowdown_reasons & bit]
    return [] if _is_idle(gpu) and reasons == [_SLOWDOWNS[_HARDWARE_SLOWDOWN]] else reasons


def _memory_faults(gpu: Gpu) -> Iterator[Fault]:
    health = gpu.health
    if health.uncorrected_ecc:  # it ended the work that met it. If later work is at risk, the driver asks for a reset
        yield Fault(f"{count(health.uncorrected_ecc, 'uncorrected ECC error')} since the last reset")
    if health.remap_failed:
        yield Fault("a memory row could not be remapped", fatal=True)
    if health.remap_pending:
        fix = f"as root, once it is idle: nvidia-smi --gpu-reset -i {gpu.index}"
        yield Fault("a repair of its memory waits for the next reset", fix)


def _narrow_pcie(gpu: Gpu, same_model: Sequence[Gpu]) -> Iterator[Fault]:
    """Half the lanes is common in a VM or a shared slot."""
    width, full = gpu.health.pcie_width, gpu.health.pcie_full_width
    if not (width and full) or width * 4 > full or is_on_grace(gpu.name or ""):
        return
    # An idle link may shed lanes. Other idle cards show whether this model does so.
    others = [other for other in same_model if other.index != gpu.index and _is_idle(other)]
    model_keeps_its_lanes = len(others) > 1 and all(other.health.pcie_width == full for other in others)
    if model_keeps_its_lanes or not _is_idle(gpu):
        yield Fault(f"its PCIe link has {width} of {full} lanes", "have the card reseated or its slot examined")


def _nvlinks_down(gpu: Gpu, same_model: Sequence[Gpu]) -> Iterator[Fault]:
    """A PCIe card with no bridge has none up, and neither has a VM's only GPU."""
    links = gpu.health.nvlinks
    if links is None or gpu.mig is not None or len(same_model) < 2:
        return
    least = least_nvlinks(gpu.name or "")
    most = max(least, *(other.health.nvlinks or 0 for other in same_model))
    if links < most and (links or least):
        yield Fault(f"{links} of its {most} NVLinks are up" if most > 1 else "none of its NVLinks is up")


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
