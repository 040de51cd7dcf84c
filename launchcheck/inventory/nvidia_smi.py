"""Reads `nvidia-smi -q -x`, from driver 384 on."""

import re
from xml.etree.ElementTree import Element, ParseError, fromstring

from launchcheck.catalog.gpus import capability_of
from launchcheck.model.errors import InputError
from launchcheck.model.node import Gpu, GpuHealth, GpuProcess, MigInstance, NodeFacts

_SLOWDOWNS = {"hw_slowdown": 0x8, "hw_thermal_slowdown": 0x40, "hw_power_brake_slowdown": 0x80}
_COMPUTE_MODES = {
    "default": "shared",
    "exclusive_process": "exclusive",
    "exclusive_thread": "exclusive",
    "prohibited": "prohibited",
}
_FABRIC_STATES = {"not started": "not started", "in progress": "in progress", "completed": "up"}
_NO_VALUE = re.compile(
    r"\[?(N/A|Not Found|Not Supported|Unknown Error|Insufficient Permissions|GPU is lost|GPU requires reset)\]?|",
    re.IGNORECASE,
)


def read_xml(text: str, path: str, host: str) -> NodeFacts:
    """The XML names no host. What a terminal put before and after it is skipped."""
    start, end = text.find("<nvidia_smi_log"), text.find("</nvidia_smi_log>")
    if start < 0:
        raise InputError(f"{path} is neither a launchcheck snapshot nor the output of nvidia-smi -q -x")
    try:
        # Without the prolog there is no DTD, and so no entity to expand. The newlines keep the line numbers.
        root = fromstring("\n" * text.count("\n", 0, start) + text[start : end + 17 if end > 0 else None])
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
    )


def _health(gpu: Element) -> GpuHealth:
    everything = {(element.text or "").strip("[] \n\t") for element in gpu.iter()}
    volatile = [
        *(
            f"ecc_errors/volatile/{element.tag}"
            for element in gpu.findall("ecc_errors/volatile/*")
            if "uncorrectable" in element.tag
        ),
        "ecc_errors/volatile/double_bit/total",
    ]
    counts = [count for path in volatile if (count := _number(gpu, path)) is not None]
    active = [
        element.tag
        for group in ("clocks_event_reasons", "clocks_throttle_reasons")
        for element in gpu.findall(group + "/*")
        if _word(element, ".") == "active"
    ]
    fabric = _FABRIC_STATES.get(_word(gpu, "fabric/state"))
    recovery = _word(gpu, "gpu_recovery_action")
    needs_reset = "GPU requires reset" in everything or _word(gpu, "reset_status/reset_required") == "yes"
    link = "pci/pci_gpu_link_info/"
    return GpuHealth(
        lost="GPU is lost" in everything,
        recovery="reset" if needs_reset else None if recovery in ("", "none") else recovery,
        uncorrected_ecc=sum(counts) if counts else None,
        remap_failed=_word(gpu, "remapped_rows/remapped_row_failure") == "yes",
        remap_pending="yes"
        in [
            _word(gpu, path)
            for path in (
                "remapped_rows/remapped_row_pending",
                "retired_pages/pending_retirement",
                "retired_pages/pending_blacklist",
            )
        ],
        slowdown_reasons=sum(
            bit for name, bit in _SLOWDOWNS.items() if any(tag.endswith("reason_" + name) for tag in active)
        ),
        compute_mode=_COMPUTE_MODES.get(_word(gpu, "compute_mode")),
        fabric="failed" if fabric == "up" and _word(gpu, "fabric/status") not in ("", "success") else fabric,
        pcie_generation=_number(gpu, link + "pcie_gen/max_link_gen"),
        pcie_width=_number(gpu, link + "link_widths/current_link_width"),
        pcie_full_width=_number(gpu, link + "link_widths/max_link_width"),
    )
