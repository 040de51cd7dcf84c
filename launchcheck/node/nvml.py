"""Prints what NVML knows as JSON. Runs as a process of its own, and prints what it has when its time is up."""

import json
import os
import sys
import threading
import time
from typing import Any, Dict, List, Optional

from launchcheck.node.files import read_text

_MIB = 2**20
_INIT_ERRORS = {9: "driver-not-loaded", 12: "no-library", 18: "version-mismatch"}
_REFUSED = (4, 17)  # no permission; blocked by the OS or a cgroup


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

    def read_gpu(self, gpu: Dict[str, Any]) -> None:
        """Fills `gpu` as answers come, so that a call that hangs loses only what follows it."""
        try:
            handle = self._pynvml.nvmlDeviceGetHandleByIndex(gpu["index"])
        except self._pynvml.NVMLError as error:
            gpu["refused"] = error.value in _REFUSED
            return
        gpu["uuid"] = self.ask("nvmlDeviceGetUUID", handle)
        gpu["name"] = self.ask("nvmlDeviceGetName", handle)
        pci = self.ask("nvmlDeviceGetPciInfo", handle)
        gpu["pci"] = pci and f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0"
        capability = self.ask("nvmlDeviceGetCudaComputeCapability", handle)
        gpu["capability"] = capability and capability[0] * 10 + capability[1]
        gpu.update(self._memory(handle))
        gpu["processes"] = [
            {
                "pid": process.pid,
                "name": read_text(f"/proc/{process.pid}/comm") or None,
                "memory_mib": process.usedGpuMemory and process.usedGpuMemory // _MIB,
            }
            for process in self.ask("nvmlDeviceGetComputeRunningProcesses", handle) or ()
        ]

    def _memory(self, handle: Any) -> Dict[str, Optional[int]]:
        memory = self.ask("nvmlDeviceGetMemoryInfo", handle)
        return {"memory_total_mib": memory.total // _MIB, "memory_free_mib": memory.free // _MIB} if memory else {}


def _read(facts: Dict[str, Any]) -> None:
    try:
        import pynvml
    except ImportError:
        facts["nvml_error"] = "no-pynvml"
        return
    try:
        pynvml.nvmlInit()
        gpus = [{"index": index} for index in range(pynvml.nvmlDeviceGetCount())]
    except pynvml.NVMLError as error:
        facts["nvml_error"] = _INIT_ERRORS.get(error.value, f"NVML error {error.value}")
        return
    nvml = Nvml(pynvml)
    facts.update(gpus=gpus, nvml_error=None)
    readers = [threading.Thread(target=nvml.read_gpu, args=(gpu,), daemon=True) for gpu in gpus]
    for reader in readers:
        reader.start()
    facts["driver"] = nvml.ask("nvmlSystemGetDriverVersion")
    for reader in readers:
        reader.join()


def main() -> None:
    deadline = time.monotonic() + float(sys.argv[1])
    facts: Dict[str, Any] = {"nvml_error": "timeout"}
    reader = threading.Thread(target=_read, args=(facts,), daemon=True)
    reader.start()
    reader.join(deadline - time.monotonic())
    gpus: List[Dict[str, Any]] = [dict(gpu) for gpu in facts.get("gpus", ())]
    print("\n" + json.dumps(dict(facts, gpus=[gpu for gpu in gpus if not gpu.get("refused")])), flush=True)
    os._exit(0)
