"""The faults for which a node is taken out of service. The list is short on purpose: docs/slurm.md repeats it."""

import re
from collections.abc import Iterator, Sequence

from launchcheck.model.node import Gpu, NodeFacts
from launchcheck.model.words import count
from launchcheck.rules.diagnosis import (
    CERTAIN,
    Diagnosis,
    diagnosis,
)

_HARDWARE = "gpu-hardware-fault"
_SILENT_DRIVER = {
    "timeout": (_HARDWARE, "the NVIDIA driver does not answer", "look at dmesg for Xid errors, and reboot"),
    "driver-not-loaded": ("no-visible-gpu", "the NVIDIA driver is not loaded", "load it (modprobe nvidia), or reinstall it for this kernel"),
    "version-mismatch": ("driver-library-mismatch", "the NVIDIA libraries do not match the kernel module", "reboot"),
}  # fmt: skip
_DRIVERS_OWN_ERRORS = (8, 10, 11, 14, 15, 16, 999)  # nvmlReturn_t: power, timeout, IRQ, infoROM, lost, reset, unknown


def node_faults(node: NodeFacts, allocated: Sequence[str] | None, confined: bool) -> Iterator[Diagnosis]:
    """`allocated` holds the job's GPUs as numbers or UUIDs, and is None with no job. `confined`: a cgroup hides some."""
    for code, text, fix in _faults(node, allocated, confined):
        yield diagnosis(code, "health", CERTAIN, [text], fix, hosts=[node.host])


def _faults(node: NodeFacts, allocated: Sequence[str] | None, confined: bool) -> Iterator[tuple[str, str, str]]:
    error = node.nvml_error
    if error == "no-library" and node.nvidia_pci_devices and not node.driver:
        error = "driver-not-loaded"
    if error == "driver-not-loaded" and not node.nvidia_pci_devices and (allocated is None or node.other_gpus):
        return  # one image serves CPU nodes too
    if error in _SILENT_DRIVER or node.nvml_status in _DRIVERS_OWN_ERRORS:
        yield _SILENT_DRIVER.get(error or "") or (
            _HARDWARE,
            f"the NVIDIA driver does not answer ({error})",
            "look at dmesg for Xid errors, and reboot",
        )
    if error:
        return
    gpus, missing = _find(node, allocated, confined)
    for name in missing:
        yield (
            "no-visible-gpu",
            f"GPU {name} is allocated, and the driver shows {count(len(node.gpus), 'GPU')}",
            "compare nvidia-smi -L and lspci with gres.conf",
        )
    for gpu in gpus:
        name, health = f"GPU {gpu.index}" + (f" ({gpu.pci})" if gpu.pci else ""), gpu.health
        if health.lost:
            yield _HARDWARE, f"{name} has fallen off the bus", "reboot; if it recurs, reseat or replace the card"
        elif health.uncorrected_ecc:
            errors = count(health.uncorrected_ecc, "uncorrected ECC error")
            yield (
                _HARDWARE,
                f"{name} has had {errors} since its last reset",
                f"nvidia-smi --gpu-reset -i {gpu.index}; if it recurs, replace the card",
            )
        elif not health.answered:
            yield _HARDWARE, f"the driver does not answer for {name}", "look at dmesg for Xid errors, and reboot"


def _find(node: NodeFacts, allocated: Sequence[str] | None, confined: bool) -> tuple[Sequence[Gpu], list[str]]:
    """The GPUs to judge, and the allocated ones that are not there."""
    if allocated is None:
        return node.gpus, []
    if all(name.isdecimal() for name in allocated):
        if confined or any(gpu.mig is not None for gpu in node.gpus):  # Slurm's numbers are not the driver's
            return node.gpus, []
        owners = {str(gpu.index): gpu for gpu in node.gpus}
    else:
        owners = {each.uuid or "": gpu for gpu in node.gpus for each in gpu.mig or ()}
        owners |= {gpu.uuid or "": gpu for gpu in node.gpus}
    # A GPU that does not answer has no UUID to be found by.
    nameless = [gpu for gpu in node.gpus if gpu.uuid is None]
    missing = [
        name for name in allocated if name not in owners and re.fullmatch(r"[0-9]+|(GPU|MIG)-[0-9a-f-]{36}", name)
    ]
    found = list(dict.fromkeys(owners[name] for name in allocated if name in owners))
    return (found + nameless, []) if missing and nameless and not missing[0].isdecimal() else (found, missing)
