"""Prints what NVML knows as JSON. Runs as a process of its own, and prints what it has when its time is up."""

import ctypes
import json
import os
import sys
import threading
import time
from typing import Any, Dict, List, Optional

from launchcheck.agent.host.files import read_text

_MIB = 2**20
_NO_LIBRARY = 12
_INIT_ERRORS = {9: "driver-not-loaded", _NO_LIBRARY: "no-library", 18: "version-mismatch"}
_REFUSED = (4, 17)  # no permission; blocked by the OS or a cgroup
_LOST = (8, 11, 15, 999)  # no power, no interrupt, lost, unknown: a lost GPU more often gives the last
_NEEDS_RESET = 16
_UNCORRECTED, _VOLATILE, _P2P_NVLINK, _RECOVERY_FIELD, _MOST_NVLINKS = 1, 0, 2, 230, 36
_COMPUTE_MODES = {0: "shared", 1: "exclusive", 2: "prohibited", 3: "exclusive"}
_RECOVERIES = {
    1: "reset",
    2: "reboot",
    3: "drain P2P",
    4: "drain and reset",
    5: "recover IMEX domain",
    6: "bus reset",
    7: "system reboot",
}
_FABRIC_STATES = {1: "not started", 2: "in progress", 3: "up"}


class Nvml:
    def __init__(self, pynvml: Any) -> None:
        self._pynvml = pynvml

    def ask(self, function: str, *arguments: Any) -> Any:
        """None where the card, the driver or this pynvml has no answer."""
        try:
            answer = getattr(self._pynvml, function)(*arguments)
        except (self._pynvml.NVMLError, AttributeError, UnicodeDecodeError):
            return None
        return answer.decode(errors="replace") if isinstance(answer, bytes) else answer

    def read_gpu(self, gpu: Dict[str, Any], count: int) -> None:
        """Fills `gpu` as answers come, so that a call that hangs loses only what follows it."""
        health = gpu["health"]
        try:
            handle = self._pynvml.nvmlDeviceGetHandleByIndex(gpu["index"])
            self._identity(handle, gpu)
            self._pynvml.nvmlDeviceGetMemoryInfo(handle)  # unlike the name, it is not cached: a lost GPU says so here
        except self._pynvml.NVMLError as error:
            gpu["refused"] = error.value in _REFUSED and "uuid" not in gpu
            if error.value in _LOST:
                health.update(lost=True, lost_status=error.value)
            if error.value == _NEEDS_RESET:
                health["recovery"] = "reset"
            if "uuid" not in gpu or error.value in _LOST:
                health["answered"] = True
                return
        gpu.update(self._memory(handle))
        gpu["mig"] = self._mig_instances(handle)
        gpu["processes"] = [
            {
                "pid": process.pid,
                "name": read_text(f"/proc/{process.pid}/comm") or None,
                "memory_mib": process.usedGpuMemory and process.usedGpuMemory // _MIB,
            }
            for process in self.ask("nvmlDeviceGetComputeRunningProcesses", handle) or ()
        ]
        self._faults(handle, health)
        self._links(handle, health, [index for index in range(count) if index != gpu["index"]])
        health["answered"] = True

    def excluded_cards(self) -> List[str]:
        count = self.ask("nvmlGetExcludedDeviceCount") or 0
        cards = (self.ask("nvmlGetExcludedDeviceInfoByIndex", index) for index in range(count))
        return [_address(card.pci) for card in cards if card]

    def _identity(self, handle: Any, gpu: Dict[str, Any]) -> None:
        gpu["uuid"] = self.ask("nvmlDeviceGetUUID", handle)
        gpu["name"] = self.ask("nvmlDeviceGetName", handle)
        pci = self.ask("nvmlDeviceGetPciInfo", handle)
        gpu["pci"] = pci and _address(pci)
        gpu["minor"] = self.ask("nvmlDeviceGetMinorNumber", handle)
        capability = self.ask("nvmlDeviceGetCudaComputeCapability", handle)
        gpu["capability"] = capability and capability[0] * 10 + capability[1]

    def _memory(self, handle: Any) -> Dict[str, Optional[int]]:
        memory = self.ask("nvmlDeviceGetMemoryInfo", handle)
        return {"memory_total_mib": memory.total // _MIB, "memory_free_mib": memory.free // _MIB} if memory else {}

    def _mig_instances(self, handle: Any) -> Optional[List[Dict[str, Any]]]:
        if not (self.ask("nvmlDeviceGetMigMode", handle) or [0])[0]:
            return None
        slots = range(self.ask("nvmlDeviceGetMaxMigDeviceCount", handle) or 0)
        instances = filter(None, (self.ask("nvmlDeviceGetMigDeviceHandleByIndex", handle, slot) for slot in slots))
        return [dict(self._memory(instance), uuid=self.ask("nvmlDeviceGetUUID", instance)) for instance in instances]

    def _faults(self, handle: Any, health: Dict[str, Any]) -> None:
        health["uncorrected_ecc"] = self.ask("nvmlDeviceGetTotalEccErrors", handle, _UNCORRECTED, _VOLATILE)
        _, _, pending, failed = self.ask("nvmlDeviceGetRemappedRows", handle) or (0, 0, 0, 0)
        pending = pending or self.ask("nvmlDeviceGetRetiredPagesPendingStatus", handle)
        health.update(remap_pending=bool(pending), remap_failed=bool(failed))
        reasons = self.ask("nvmlDeviceGetCurrentClocksEventReasons", handle)
        health["slowdown_reasons"] = reasons or self.ask("nvmlDeviceGetCurrentClocksThrottleReasons", handle) or 0
        health["compute_mode"] = _COMPUTE_MODES.get(self.ask("nvmlDeviceGetComputeMode", handle))
        for field in self.ask("nvmlDeviceGetFieldValues", handle, [_RECOVERY_FIELD]) or ():
            if field.nvmlReturn == 0 and field.value.uiVal:
                health["recovery"] = _RECOVERIES.get(field.value.uiVal, f"recovery action {field.value.uiVal}")

    def _links(self, handle: Any, health: Dict[str, Any], others: List[int]) -> None:
        health["pcie_generation"] = self.ask("nvmlDeviceGetMaxPcieLinkGeneration", handle)
        health["pcie_width"] = self.ask("nvmlDeviceGetCurrPcieLinkWidth", handle)
        health["pcie_full_width"] = self.ask("nvmlDeviceGetMaxPcieLinkWidth", handle)
        states = [self.ask("nvmlDeviceGetNvLinkState", handle, link) for link in range(_MOST_NVLINKS)]
        health["nvlinks"] = sum(map(bool, states)) if any(state is not None for state in states) else None
        peers = {index: self.ask("nvmlDeviceGetHandleByIndex", index) for index in others if health["nvlinks"]}
        health["nvlink_peers"] = [
            index
            for index, peer in peers.items()
            if peer and self.ask("nvmlDeviceGetP2PStatus", handle, peer, _P2P_NVLINK) == 0
        ]
        for structure, function in (
            ("c_nvmlGpuFabricInfoV_t", "nvmlDeviceGetGpuFabricInfoV"),
            ("c_nvmlGpuFabricInfo_t", "nvmlDeviceGetGpuFabricInfo"),
        ):
            info = self.ask(structure)
            if info is not None and self.ask(function, handle, ctypes.byref(info)) is not None:
                health["fabric"] = "failed" if info.state == 3 and info.status else _FABRIC_STATES.get(info.state)
                break


def _address(pci: Any) -> str:
    return f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0"


def _read(facts: Dict[str, Any]) -> None:
    try:
        ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:  # as pynvml would say, but an agent that has travelled needs long to compile that
        facts.update(nvml_error=_INIT_ERRORS[_NO_LIBRARY], nvml_status=_NO_LIBRARY)
        return
    try:
        import pynvml
    except ImportError:
        facts["nvml_error"] = "no-pynvml"
        return
    facts["nvml_error"] = "timeout"  # from here on, slowness is the driver's
    try:
        pynvml.nvmlInit()
        gpus = [{"index": index, "health": {"answered": False}} for index in range(pynvml.nvmlDeviceGetCount())]
    except pynvml.NVMLError as error:
        facts["nvml_error"] = _INIT_ERRORS.get(error.value, f"NVML error {error.value}")
        facts["nvml_status"] = error.value
        return
    nvml = Nvml(pynvml)
    facts.update(gpus=gpus, nvml_error=None)
    readers = [threading.Thread(target=nvml.read_gpu, args=(gpu, len(gpus)), daemon=True) for gpu in gpus]
    for reader in readers:
        reader.start()
    facts["driver"] = nvml.ask("nvmlSystemGetDriverVersion")
    facts["driver_cuda"] = nvml.ask("nvmlSystemGetCudaDriverVersion")
    facts["excluded_pci"] = nvml.excluded_cards()
    for reader in readers:
        reader.join()


def main() -> None:
    deadline = time.monotonic() + float(sys.argv[1])
    facts: Dict[str, Any] = {"nvml_error": "slow-start"}

    def note_own_failure(thread: Any) -> None:
        """Or it would pass for the driver's silence, for which a node is drained."""
        facts.update(gpus=[], nvml_error=f"launchcheck itself failed: {thread.exc_value!r}")

    threading.excepthook = note_own_failure  # Python 3.7 does not call it, and no prolog runs there
    reader = threading.Thread(target=_read, args=(facts,), daemon=True)
    reader.start()
    reader.join(deadline - time.monotonic())
    gpus: List[Dict[str, Any]] = [dict(gpu, health=dict(gpu["health"])) for gpu in facts.get("gpus", ())]
    print("\n" + json.dumps(dict(facts, gpus=[gpu for gpu in gpus if not gpu.get("refused")])), flush=True)
    os._exit(0)
