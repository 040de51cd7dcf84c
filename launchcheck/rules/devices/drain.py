"""The faults for which a node is taken out of service. The list is short on purpose: docs/slurm.md repeats it."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from launchcheck.model.node import Gpu, NodeFacts, NvmlError
from launchcheck.model.words import count
from launchcheck.rules.diagnosis import CERTAIN, Diagnosis, diagnosis


class _Fault(NamedTuple):
    code: str
    text: str
    fix: str


_HARDWARE = "gpu-hardware-fault"
_REBOOT = "look at dmesg for Xid errors, and reboot"
_DRIVER_FAULTS: dict[str, _Fault] = {
    NvmlError.TIMEOUT: _Fault(_HARDWARE, "the NVIDIA driver does not answer", _REBOOT),
    NvmlError.DRIVER_NOT_LOADED: _Fault("no-visible-gpu", "the NVIDIA driver is not loaded", "load it (modprobe nvidia), or reinstall it for this kernel"),
    NvmlError.VERSION_MISMATCH: _Fault("driver-library-mismatch", "the NVIDIA libraries do not match the kernel module", "reboot"),
}  # fmt: skip
_DRIVERS_OWN_ERRORS = (8, 10, 11, 14, 15, 16, 999)  # nvmlReturn_t: power, timeout, IRQ, infoROM, lost, reset, unknown


def node_faults(node: NodeFacts, allocated: Sequence[str] | None, confined: bool) -> Iterator[Diagnosis]:
    """`allocated` holds the job's GPUs as numbers or UUIDs, and is None with no job. `confined`: a cgroup hides some."""
    for code, text, fix in _faults(node, allocated, confined):
        yield diagnosis(code, "health", CERTAIN, [text], fix, hosts=[node.host])


def _faults(node: NodeFacts, allocated: Sequence[str] | None, confined: bool) -> Iterator[_Fault]:
    if fault := _driver_fault(node, has_a_job=allocated is not None):
        yield fault
    if node.nvml_error:
        return
    gpus: Sequence[Gpu] = node.gpus
    if allocated is not None and _can_be_looked_up(node, allocated, confined):
        gpus, missing = _look_up(node, allocated)
        for name in missing:
            text = f"GPU {name} is allocated, and the driver shows {count(len(node.gpus), 'GPU')}"
            yield _Fault("no-visible-gpu", text, "compare nvidia-smi -L and lspci with gres.conf")
    yield from filter(None, map(_gpu_fault, gpus))


def _driver_fault(node: NodeFacts, has_a_job: bool) -> _Fault | None:
    error = node.nvml_error
    if error == NvmlError.NO_LIBRARY and node.nvidia_pci_devices and not node.driver:
        error = NvmlError.DRIVER_NOT_LOADED
    if error == NvmlError.DRIVER_NOT_LOADED and not node.nvidia_pci_devices and (not has_a_job or node.other_gpus):
        return None  # CPU nodes often run the same image, with NVIDIA's libraries in it
    if error in _DRIVER_FAULTS:
        return _DRIVER_FAULTS[error]
    if node.nvml_status in _DRIVERS_OWN_ERRORS:
        return _Fault(_HARDWARE, f"the NVIDIA driver does not answer ({error})", _REBOOT)
    return None


def _gpu_fault(gpu: Gpu) -> _Fault | None:
    name, health = f"GPU {gpu.index}" + (f" ({gpu.pci})" if gpu.pci else ""), gpu.health
    if health.lost:
        return _Fault(_HARDWARE, f"{name} has fallen off the bus", "reboot; if it recurs, reseat or replace the card")
    if health.uncorrected_ecc:
        text = f"{name} has had {count(health.uncorrected_ecc, 'uncorrected ECC error')} since its last reset"
        return _Fault(_HARDWARE, text, f"nvidia-smi --gpu-reset -i {gpu.index}; if it recurs, replace the card")
    if not health.answered:
        return _Fault(_HARDWARE, f"the driver does not answer for {name}", _REBOOT)
    return None


def _are_numbers(allocated: Sequence[str]) -> bool:
    return all(name.isdecimal() for name in allocated)


def _can_be_looked_up(node: NodeFacts, allocated: Sequence[str], confined: bool) -> bool:
    """Under a cgroup or with MIG, Slurm's numbers are not the driver's."""
    is_renumbered = confined or any(gpu.mig is not None for gpu in node.gpus)
    return not (is_renumbered and _are_numbers(allocated))


class _Allocation(NamedTuple):
    gpus: Sequence[Gpu]
    missing: list[str]


def _look_up(node: NodeFacts, allocated: Sequence[str]) -> _Allocation:
    by_name = {str(gpu.index): gpu for gpu in node.gpus} if _are_numbers(allocated) else _by_uuid(node)
    found = list(dict.fromkeys(by_name[name] for name in allocated if name in by_name))
    missing = [
        name for name in allocated if name not in by_name and re.fullmatch(r"[0-9]+|(GPU|MIG)-[0-9a-f-]{36}", name)
    ]
    if missing and not missing[0].isdecimal():
        # A GPU that does not answer has no UUID to be found by, so it may be the missing one.
        silent = [gpu for gpu in node.gpus if gpu.uuid is None]
        if silent:
            return _Allocation(found + silent, missing=[])
    return _Allocation(found, missing)


def _by_uuid(node: NodeFacts) -> dict[str, Gpu]:
    by_instance = {instance.uuid or "": gpu for gpu in node.gpus for instance in gpu.mig or ()}
    return by_instance | {gpu.uuid or "": gpu for gpu in node.gpus}
