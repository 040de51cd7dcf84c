"""The GPUs' health, as NVML and the kernel's log give it. An idle card's low clocks and link speed are no fault."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from launchcheck.analysis.case import Case
from launchcheck.catalog.cuda import INIT_ERRORS
from launchcheck.catalog.xids import HARDWARE_XIDS
from launchcheck.model.enums import Basis, CheckStatus, Device
from launchcheck.model.node import Gpu, NodeFacts, NvmlError
from launchcheck.model.report import Check
from launchcheck.model.stages import Stage
from launchcheck.model.words import count, listed, numbered
from launchcheck.rules.diagnosis import CERTAIN, OBSERVED, Diagnosis, Impact, certain_if, diagnosis, fact

_SLOWDOWNS = {0x8: "hardware slowdown", 0x40: "too hot", 0x80: "power brake"}
_HARDWARE = "gpu-hardware-fault"


class Fault(NamedTuple):
    code: str
    fatal: bool  # no job can use the GPU
    text: str  # follows "GPU 1: "
    fix: str | None = None


def gpu_faults(gpu: Gpu, node: NodeFacts, stale: bool = False) -> Iterator[Fault]:
    """`stale` is for facts from a file, whose processes may be long gone."""
    health, reset = gpu.health, f"as root, once it is idle: nvidia-smi --gpu-reset -i {gpu.index}"
    if health.lost:
        yield Fault(_HARDWARE, True, "it has fallen off the bus", "use another GPU; the host needs a reboot")
    if health.recovery:
        yield Fault(
            _HARDWARE,
            health.recovery in ("reset", "reboot", "drain and reset"),
            f"the driver asks for: {health.recovery}",
        )
    if health.uncorrected_ecc:
        yield Fault(_HARDWARE, True, f"{count(health.uncorrected_ecc, 'uncorrected ECC error')} since the last reset")
    if health.remap_failed:
        yield Fault(_HARDWARE, True, "a memory row could not be remapped")
    if health.remap_pending:
        yield Fault(_HARDWARE, False, "a repair of its memory waits for the next reset", reset)
    reasons = [text for bit, text in _SLOWDOWNS.items() if health.slowdown_reasons & bit]
    if reasons:
        yield Fault(
            _HARDWARE, False, f"its clocks are cut ({', '.join(reasons)})", "have its cooling and power supply examined"
        )
    if health.pcie_width or health.nvlinks is not None:
        yield from _link_faults(gpu, [other for other in node.gpus if other.name == gpu.name])
    for xid in node.xids or ():
        if xid.pci == gpu.pci and xid.number in HARDWARE_XIDS:
            yield Fault(
                _HARDWARE, False, f"Xid {xid.number} ({HARDWARE_XIDS[xid.number]}) {max(0, xid.age_s) / 60:.0f} min ago"
            )
    if health.fabric not in (None, "up"):
        yield Fault("fabric-manager-down", False, f"its NVLink fabric is not up ({health.fabric})")
    if health.compute_mode == "prohibited":
        yield Fault(
            "gpu-busy", True, "its compute mode is Prohibited", f"as root: nvidia-smi -i {gpu.index} -c DEFAULT"
        )
    holders = [process for process in gpu.processes if not (process.name or "").startswith("nvidia-cuda-mps")]
    if health.compute_mode == "exclusive" and holders and len(holders) == len(gpu.processes):
        unnamed = holders[0].name is None  # in another container, so it may be the MPS server
        yield Fault(
            "gpu-busy", not stale and not unnamed, f"it takes one process at a time, and pid {holders[0].pid} has it"
        )


def _link_faults(gpu: Gpu, alike: Sequence[Gpu]) -> Iterator[Fault]:
    """Half the lanes is common in a VM or a shared slot. A Grace chip's GPU does not depend on PCIe.

    A card with no bridge has no active NVLink.
    """
    width, full = gpu.health.pcie_width, gpu.health.pcie_full_width
    peers_width = [other.health.pcie_width or 0 for other in alike if other.index != gpu.index]
    odd_one_out = len(peers_width) > 1 and min(peers_width) > (width or 0)
    if width and full and (width * 4 <= full or odd_one_out) and not re.search(r"\bG[BH]\d+", gpu.name or ""):
        yield Fault(
            _HARDWARE,
            False,
            f"its PCIe link has {width} of {full} lanes",
            "have the card reseated or its slot examined",
        )
    links, most = gpu.health.nvlinks, max(other.health.nvlinks or 0 for other in alike)
    if (
        links is not None
        and links < most
        and (links or "SXM" in (gpu.name or "") or "HBM" in (gpu.name or ""))
        and gpu.mig is None
    ):
        yield Fault(_HARDWARE, False, f"{links} of its {most} NVLinks are up")


def node_findings(node: NodeFacts) -> Iterator[Diagnosis]:
    """With no job in view, every GPU counts."""
    yield from _driver_mismatch(node, cuda_works=False)
    if node.nvidia_pci_devices and node.gpus_known and not node.gpus:
        lines = [f"{node.host} has NVIDIA hardware, and no driver shows it"]
        yield diagnosis("no-visible-gpu", "health", CERTAIN, lines, hosts=[node.host])
    for fault, gpus in _grouped(node, node.gpus, stale=False).items():
        yield _diagnosis(fault, gpus, node, CERTAIN, [])


def _grouped(node: NodeFacts, gpus: Sequence[Gpu], stale: bool) -> dict[Fault, list[int]]:
    groups: dict[Fault, list[int]] = {}
    for gpu in gpus:
        for fault in gpu_faults(gpu, node, stale):
            groups.setdefault(fault, []).append(gpu.index)
    return groups


def _diagnosis(fault: Fault, gpus: list[int], node: NodeFacts, basis: Basis, ranks: list[int]) -> Diagnosis:
    lines = [
        fact("{gpus} on {hosts}: {text}", gpus=numbered("GPU", gpus), text=fault.text),
        fact("That is where {ranks} would run.") if ranks else None,
    ]
    impact = Impact.STOPS if fault.fatal else Impact.HARMS
    return diagnosis(fault.code, "health", basis, lines, fault.fix, impact=impact, ranks=ranks, hosts=[node.host])


def _driver_mismatch(node: NodeFacts, cuda_works: bool, doubt: str | None = None) -> Iterator[Diagnosis]:
    if node.nvml_error == NvmlError.VERSION_MISMATCH:
        module = f" ({node.driver})" if node.driver else ""
        lines = [
            fact("the NVIDIA libraries on {hosts} do not match its kernel module{module}", module=module),
            "CUDA starts all the same, but NCCL may not." if cuda_works else None,
        ]
        basis = certain_if(not cuda_works)
        yield diagnosis("driver-library-mismatch", "health", basis, lines, doubt=doubt, hosts=[node.host])


def checks(case: Case) -> Iterator[Check]:
    gpus = [assignment.gpu for assignments in case.assignments.values() for assignment in assignments if assignment.gpu]
    silent = [node.nvml_error for node, _ in case.hosts if node.nvml_error] + [
        "timeout" for gpu in gpus if not gpu.health.answered
    ]
    if case.device == Device.CPU:
        yield Check("health", CheckStatus.SKIPPED, "the job has no GPUs")
    elif silent or not gpus:
        yield Check(
            "health", CheckStatus.SKIPPED, f"NVML did not answer ({silent[0]})" if silent else "no GPU to ask about"
        )
    else:
        asked = {
            "ECC": all(gpu.health.uncorrected_ecc is not None for gpu in gpus),
            "compute mode": all(gpu.health.compute_mode for gpu in gpus),
            "PCIe": all(gpu.health.pcie_width for gpu in gpus),
            "NVLink": all(gpu.health.nvlinks for gpu in gpus),
            "Xids": all(node.xids is not None for node, _ in case.hosts),
        }
        seen = [name for name, answered in asked.items() if answered]
        yield Check(
            "health",
            CheckStatus.PASS if seen else CheckStatus.SKIPPED,
            f"no fault in {listed(seen)}" if seen else "these GPUs report no health data",
        )


def findings(case: Case) -> Iterator[Diagnosis]:
    for node, _ in case.hosts if case.device == Device.CUDA else ():
        view = case.driver_view(node.host)
        if view and view.init_error in INIT_ERRORS:
            code, meaning = INIT_ERRORS[view.init_error or 0]
            lines = [
                fact(
                    "CUDA does not start on {hosts}: {meaning} (error {number})",
                    meaning=meaning,
                    number=view.init_error,
                ),
                view.path and f"The job loads {view.path}.",
            ]
            yield diagnosis(
                code, "health", OBSERVED, lines, doubt=case.gpu_doubt, hosts=[node.host], stage=Stage.DRIVER
            )
        yield from _driver_mismatch(node, bool(view and view.devices), case.gpu_doubt)
        yield from _for_the_job(case, node)


def _for_the_job(case: Case, node: NodeFacts) -> Iterator[Diagnosis]:
    for fault, gpus in _grouped(node, node.gpus, stale=case.request.inventory).items():
        assignments = case.assignments.get(node.host, [])
        visible = {gpu.index for assignment in assignments for gpu in assignment.visible.gpus}
        ranks = [assignment.rank.rank for assignment in assignments if assignment.gpu and assignment.gpu.index in gpus]
        if visible & set(gpus):
            basis = certain_if(ranks and case.is_sure_to_use(assignments, gpus))
            yield _diagnosis(fault, [index for index in gpus if index in visible], node, basis, ranks)
        elif fault.fatal and fault.code == _HARDWARE:
            found = _diagnosis(fault, gpus, node, CERTAIN, [])
            yield replace(found, impact=Impact.NONE, facts=(*found.facts, "The job does not see it."))
