"""Reads `nvidia-smi -q -x`, from driver 384 on."""

import re
from xml.etree.ElementTree import Element, ParseError, fromstring

from launchcheck.catalog.gpus import capability_of
from launchcheck.model.errors import InputError
from launchcheck.model.node import Gpu, GpuHealth, GpuProcess, MigInstance, NodeFacts

_SLOWDOWNS = {"gpu_idle": 0x1, "hw_slowdown": 0x8, "hw_thermal_slowdown": 0x40, "hw_power_brake_slowdown": 0x80}
_COMPUTE_MODES = {
    "default": "shared",
    "exclusive_process": "exclusive",
    "exclusive_thread": "exclusive",
    "prohibited": "prohibited",
}
_FABRIC_STATES = {"not started": "not started", "in progress": "in progress", "completed": "up"}
_PENDING_REPAIRS = (
    "remapped_rows/remapped_row_pending",
    "retired_pages/pending_retirement",
    "retired_pages/pending_blacklist",
)
_CLOSING_TAG = "</nvidia_smi_log>"
_NO_VALUE = re.compile(
    r"\[?(N/A|Not Found|Not Supported|Unknown Error|Insufficient Permissions|GPU is lost|GPU requires reset)\]?|",
    re.IGNORECASE,
)


def read_xml(text: str, path: str, host: str) -> NodeFacts:
    """The XML names no host. What a terminal put before and after it is skipped."""
    start, end = text.find("<nvidia_smi_log"), text.find(_CLOSING_TAG)
    if start < 0:
        raise InputError(f"{path} is neither a launchcheck snapshot nor the output of nvidia-smi -q -x")
    document = text[start : end + len(_CLOSING_TAG)] if end > 0 else text[start:]
    try:
        # Without the prolog there is no DTD, and so no entity to expand. The newlines keep the line numbers.
        root = fromstring("\n" * text.count("\n", 0, start) + document)
    except ParseError as error:
        raise InputError(f"{path} is cut short or damaged: {error}") from error
    cuda = re.fullmatch(r"([0-9]{1,3})\.([0-9]{1,2})", _text(root, "cuda_version") or "")
    return NodeFacts(
        host=host,
        driver=_text(root, "driver_version"),
        driver_cuda=int(cuda[1]) * 1000 + int(cuda[2]) * 10 if cuda else None,
        gpus=tuple(_gpu(index, element) for index, element in enumerate(root.findall("gpu"))),
    )


def _text(element: Element, path: str) -> str | None:
    text = " ".join((element.findtext(path) or "").split())
    return None if _NO_VALUE.fullmatch(text) else text


def _word(element: Element, path: str) -> str:
    return (_text(element, path) or "").lower()


def _number(element: Element, path: str) -> int | None:
    match = re.match(r"[0-9]{1,15}", _text(element, path) or "")
    return int(match[0]) if match else None


def _gpu(index: int, gpu: Element) -> Gpu:
    name = _text(gpu, "product_name")
    pci = (_text(gpu, "pci/pci_bus_id") or gpu.get("id") or "").lower()
    instances = [
        MigInstance(None, _number(instance, "fb_memory_usage/total"), _number(instance, "fb_memory_usage/free"))
        for instance in gpu.findall("mig_devices/mig_device")
    ]
    processes = [
        GpuProcess(
            _number(process, "pid") or 0,
            (_text(process, "process_name") or "").split(" ")[0].rpartition("/")[2],
            _number(process, "used_memory"),
        )
        for process in gpu.findall("processes/process_info")
        if _word(process, "type") != "g"
    ]
    return Gpu(
        index=index,
        uuid=_text(gpu, "uuid"),
        name=name,
        pci=re.sub(r"^0000(?=\w{4}:)", "", pci) or None,
        capability=capability_of(name or "", _text(gpu, "product_architecture") or ""),
        memory_total_mib=_number(gpu, "fb_memory_usage/total"),
        memory_free_mib=_number(gpu, "fb_memory_usage/free"),
        processes=tuple(processes),
        mig=tuple(instances) if _word(gpu, "mig_mode/current_mig") == "enabled" else None,
        health=_health(gpu),
        minor=_number(gpu, "minor_number"),
    )


def _health(gpu: Element) -> GpuHealth:
    # A GPU that is lost or needs a reset says so in place of any value.
    values = {(element.text or "").strip("[] \n\t") for element in gpu.iter()}
    link = "pci/pci_gpu_link_info/"
    return GpuHealth(
        lost="GPU is lost" in values,
        recovery="reset" if "GPU requires reset" in values else _recovery(gpu),
        uncorrected_ecc=_uncorrected_ecc(gpu),
        remap_failed=_word(gpu, "remapped_rows/remapped_row_failure") == "yes",
        remap_pending=any(_word(gpu, path) == "yes" for path in _PENDING_REPAIRS),
        slowdown_reasons=_slowdown_reasons(gpu),
        compute_mode=_COMPUTE_MODES.get(_word(gpu, "compute_mode")),
        fabric=_fabric(gpu),
        pcie_generation=_number(gpu, link + "pcie_gen/max_link_gen"),
        pcie_width=_number(gpu, link + "link_widths/current_link_width"),
        pcie_full_width=_number(gpu, link + "link_widths/max_link_width"),
    )


def _recovery(gpu: Element) -> str | None:
    if _word(gpu, "reset_status/reset_required") == "yes":
        return "reset"
    action = _word(gpu, "gpu_recovery_action")
    return None if action in ("", "none") else action


def _uncorrected_ecc(gpu: Element) -> int | None:
    """Older drivers call them double-bit errors."""
    names = [element.tag for element in gpu.findall("ecc_errors/volatile/*") if "uncorrectable" in element.tag]
    counts = [_number(gpu, f"ecc_errors/volatile/{name}") for name in (*names, "double_bit/total")]
    known = [count for count in counts if count is not None]
    return sum(known) if known else None


def _slowdown_reasons(gpu: Element) -> int:
    reasons = [*gpu.findall("clocks_event_reasons/*"), *gpu.findall("clocks_throttle_reasons/*")]
    active = [element.tag for element in reasons if _word(element, ".") == "active"]
    return sum(bit for name, bit in _SLOWDOWNS.items() if any(tag.endswith("reason_" + name) for tag in active))


def _fabric(gpu: Element) -> str | None:
    state = _FABRIC_STATES.get(_word(gpu, "fabric/state"))
    return "failed" if state == "up" and _word(gpu, "fabric/status") not in ("", "success") else state
