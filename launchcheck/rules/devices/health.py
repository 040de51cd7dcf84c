"""Drivers that do not start, and faulty GPUs that the job would use. faults.py lists what can be wrong with one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from launchcheck.analysis.case import Case
from launchcheck.catalog.cuda import INIT_ERRORS
from launchcheck.model.enums import Basis, CheckStatus, Device
from launchcheck.model.node import Gpu, NodeFacts, NvmlError
from launchcheck.model.report import Check
from launchcheck.model.stages import Stage
from launchcheck.model.words import listed, numbered
from launchcheck.rules.devices.faults import HARDWARE_FAULT, Fault, gpu_faults
from launchcheck.rules.diagnosis import CERTAIN, OBSERVED, Diagnosis, Impact, certain_if, diagnosis, fact


def node_findings(node: NodeFacts, among: Sequence[Gpu] | None = None, stale: bool = False) -> Iterator[Diagnosis]:
    """With no ranks in view, each of these GPUs counts: by default, all of the host's."""
    yield from _driver_mismatch(node, cuda_works=False)
    if node.nvidia_pci_devices and node.gpus_known and not node.gpus:
        lines = [f"{node.host} has NVIDIA hardware, and no driver shows it"]
        yield diagnosis("no-visible-gpu", "health", CERTAIN, lines, hosts=[node.host])
    for fault, gpus in _grouped(node, node.gpus if among is None else among, stale).items():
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
    yield health_check(case, case.assigned_gpus, [node for node, _ in case.hosts])


def health_check(case: Case, gpus: Sequence[Gpu], nodes: Sequence[NodeFacts]) -> Check:
    if reason := _why_unchecked(case, gpus, nodes):
        return Check("health", CheckStatus.SKIPPED, reason)
    if subjects := _reported_by_all(gpus, nodes):
        return Check("health", CheckStatus.PASS, f"no fault in {listed(subjects)}")
    return Check("health", CheckStatus.SKIPPED, "these GPUs report no health data")


def _why_unchecked(case: Case, gpus: Sequence[Gpu], nodes: Sequence[NodeFacts]) -> str | None:
    if case.device == Device.CPU:
        return "the job has no GPUs"
    errors = [node.nvml_error for node in nodes if node.nvml_error]
    if not all(gpu.health.answered for gpu in gpus):
        errors.append(NvmlError.TIMEOUT)
    if errors:
        return f"NVML did not answer ({errors[0]})"
    return None if gpus else "no GPU to ask about"


def _reported_by_all(gpus: Sequence[Gpu], nodes: Sequence[NodeFacts]) -> list[str]:
    reported = {
        "ECC": all(gpu.health.uncorrected_ecc is not None for gpu in gpus),
        "compute mode": all(gpu.health.compute_mode for gpu in gpus),
        "PCIe": all(gpu.health.pcie_width for gpu in gpus),
        "NVLink": all(gpu.health.nvlinks for gpu in gpus),
        "Xids": all(node.xids is not None for node in nodes),
    }
    return [subject for subject, by_all in reported.items() if by_all]


def findings(case: Case) -> Iterator[Diagnosis]:
    if case.device != Device.CUDA:
        return
    for node, _ in case.hosts:
        view = case.driver_view(node.host)
        if view and view.init_error in INIT_ERRORS:
            code, meaning = INIT_ERRORS[view.init_error or 0]
            template = "CUDA does not start on {hosts}: {meaning} (error {number})"
            lines = [
                fact(template, meaning=meaning, number=view.init_error),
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
        elif fault.fatal and fault.code == HARDWARE_FAULT:
            found = _diagnosis(fault, gpus, node, CERTAIN, [])
            yield replace(found, impact=Impact.NONE, facts=(*found.facts, "The job does not see it."))
