"""The faults for which a node is taken out of service. The list is short on purpose: docs/slurm.md repeats it.

Each text begins with the cause, because `sinfo -R` shows only 20 characters.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from launchcheck.analysis.node_gpus import NodeRequest, cards_without_nvml, excluded_and_gone, is_excluded, select
from launchcheck.catalog.xids import HARDWARE_XIDS
from launchcheck.model.node import Gpu, NodeFacts, NvmlError
from launchcheck.model.words import count
from launchcheck.rules.devices.faults import HARDWARE_FAULT, how_it_is_lost, needs_a_restart
from launchcheck.rules.diagnosis import CERTAIN, Diagnosis, diagnosis


class _Fault(NamedTuple):
    code: str
    text: str
    fix: str


_REBOOT = "look at dmesg for Xid errors, and reboot"
_NOT_LOADED = _Fault("no-visible-gpu", "no NVIDIA driver: it is not loaded", "load it (modprobe nvidia), or reinstall it for this kernel")  # fmt: skip
_MISMATCH = _Fault("driver-library-mismatch", "driver mismatch: the NVIDIA libraries do not match the kernel module", "reboot")  # fmt: skip
_DRIVERS_OWN_ERRORS = (8, 10, 11, 14, 15, 16, 999)  # nvmlReturn_t: power, timeout, IRQ, infoROM, lost, reset, unknown
_FRESH_XID_S = 3600


def node_faults(node: NodeFacts, request: NodeRequest) -> Iterator[Diagnosis]:
    for code, text, fix in _faults(node, request):
        yield diagnosis(code, "health", CERTAIN, [text], fix, hosts=[node.host])


def silent_parts(node: NodeFacts, request: NodeRequest) -> list[str]:
    """What gave no answer in time: the whole driver, or some of the GPUs that count."""
    if node.nvml_error == NvmlError.TIMEOUT:
        return ["the NVIDIA driver"]
    gpus = [gpu for gpu in select(node, request).gpus if not is_excluded(gpu, request)]
    return [f"GPU {gpu.index}" for gpu in gpus if not gpu.health.answered]


def _faults(node: NodeFacts, request: NodeRequest) -> Iterator[_Fault]:
    if request.minors is not None and not (request.minors or request.allocated or request.expected):
        return  # Slurm uses none of its cards
    if node.nvml_error is None:
        gpus, missing = select(node, request)
        yield from filter(None, (_gpu_fault(gpu) for gpu in gpus if not is_excluded(gpu, request)))
        yield from _missing_gpus(node, request, missing)
    elif fault := _driver_fault(node, request):
        yield fault
    if sign := _sign_of_a_hang(node, request):
        for part in silent_parts(node, request):
            yield _Fault(HARDWARE_FAULT, f"no answer from {part}, and {sign}", _REBOOT)


def _sign_of_a_hang(node: NodeFacts, request: NodeRequest) -> str | None:
    """Silence alone is no fault: without persistence mode, a healthy driver can take half a minute to attach."""
    for xid in node.xids or ():
        if xid.number in HARDWARE_XIDS and xid.age_s < _FRESH_XID_S and xid.pci not in request.excluded:
            return f"the kernel logged Xid {xid.number} ({HARDWARE_XIDS[xid.number]})"
    return "the check before this one got none either" if request.was_silent else None


def _driver_fault(node: NodeFacts, request: NodeRequest) -> _Fault | None:
    error = node.nvml_error
    if error == NvmlError.VERSION_MISMATCH:
        return _MISMATCH
    if error == NvmlError.DRIVER_NOT_LOADED or (error == NvmlError.NO_LIBRARY and not node.driver):
        return _NOT_LOADED if _should_have_a_driver(node, request) else None
    if node.nvml_status in _DRIVERS_OWN_ERRORS:
        return _Fault(HARDWARE_FAULT, f"the driver fails to start ({error})", _REBOOT)
    return None


def _should_have_a_driver(node: NodeFacts, request: NodeRequest) -> bool:
    """CPU nodes often run the same image, with NVIDIA's libraries in it, and may have a card for a display or a VM."""
    if request.minors or request.expected:
        return True
    if request.allocated and not node.other_gpus and (node.pci_gpus or node.nvml_error == NvmlError.DRIVER_NOT_LOADED):
        return True
    return any(card.driver in (None, "nvidia") and not is_excluded(card, request) for card in node.pci_gpus)


def faulty_gpus(node: NodeFacts) -> list[int]:
    """Whether or not they count."""
    return [gpu.index for gpu in node.gpus if _gpu_fault(gpu)]


def _gpu_fault(gpu: Gpu) -> _Fault | None:
    name, health = f"GPU {gpu.index}", gpu.health
    where = f" ({gpu.pci})" if gpu.pci else ""
    reset = f"nvidia-smi --gpu-reset -i {gpu.index}"
    if health.lost:
        text, fix = f"{name} {how_it_is_lost(gpu)}", "reboot; if it recurs, reseat or replace the card"
    elif needs_a_restart(gpu):
        text, fix = f"{name} needs {health.recovery}, the driver says", f"reboot, or for a plain reset: {reset}"
    elif health.remap_failed:
        text, fix = f"{name} remap failed: a bad memory row is still in use", "replace the card"
    elif health.uncorrected_ecc:
        text = f"{name} has ECC errors: {health.uncorrected_ecc} uncorrected since its last reset"
        fix = f"{reset}; if it recurs, replace the card"
    else:
        return None
    return _Fault(HARDWARE_FAULT, text + where, fix)


def _missing_gpus(node: NodeFacts, request: NodeRequest, missing: Sequence[str]) -> Iterator[_Fault]:
    shows = f"the driver shows {count(len(node.gpus), 'GPU')}"
    if len(missing) <= excluded_and_gone(node, request):
        missing = ()
    for name in missing:
        held_by = "is allocated" if request.allocated else "is in gres.conf"
        yield _Fault("no-visible-gpu", f"GPU missing: {name} {held_by}, and {shows}", "compare nvidia-smi -L and lspci with gres.conf")  # fmt: skip
    for card in cards_without_nvml(node, request):
        text = f"GPU missing: {card.pci} is on the PCI bus, and the driver does not list it"
        yield _Fault(HARDWARE_FAULT, text, "look at dmesg for RmInitAdapter, and reboot")
    expected = [gpu for gpu in request.expected if not is_excluded(gpu, request)]
    present = [gpu for gpu in node.gpus if gpu.uuid is None or not _was_excluded(gpu, request)]
    if len(present) < len(expected) and not request.confined:
        yield _Fault("no-visible-gpu", f"GPU missing: the inventory has {len(request.expected)}, and {shows}", _REBOOT)


def _was_excluded(gpu: Gpu, request: NodeRequest) -> bool:
    """The numbers shift when a GPU goes, so it is looked up in the inventory by its address."""
    return is_excluded(next((each for each in request.expected if each.pci == gpu.pci), gpu), request)
