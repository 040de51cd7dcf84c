"""What is known about a host. What was not measured is None."""

from dataclasses import dataclass
from typing import Optional, Tuple


@dataclass(frozen=True)
class GpuProcess:
    pid: int
    name: Optional[str] = None
    memory_mib: Optional[int] = None


@dataclass(frozen=True)
class Gpu:
    index: int  # NVML's, as nvidia-smi shows it
    uuid: Optional[str] = None
    name: Optional[str] = None
    pci: Optional[str] = None  # 0000:3b:00.0
    capability: Optional[int] = None  # 80 for 8.0
    memory_total_mib: Optional[int] = None
    memory_free_mib: Optional[int] = None
    processes: Tuple[GpuProcess, ...] = ()


@dataclass(frozen=True)
class HostMemory:
    total_bytes: Optional[int] = None
    available_bytes: Optional[int] = None
    swap_bytes: Optional[int] = None
    limit_bytes: Optional[int] = None  # the tightest cgroup limit


@dataclass(frozen=True)
class BusyPort:
    number: int
    holder: Optional[str] = None  # "python (pid 4242)"
    free_instead: Optional[int] = None


@dataclass(frozen=True)
class NodeFacts:
    host: str
    names: Tuple[str, ...] = ()  # its other names and its addresses
    driver: Optional[str] = None
    gpus: Tuple[Gpu, ...] = ()
    # Why NVML gave no list: no-library, driver-not-loaded, version-mismatch, no-pynvml, timeout, or its own text.
    nvml_error: Optional[str] = None
    nvidia_pci_devices: int = 0
    other_gpus: Optional[str] = None  # the maker of GPUs that launchcheck cannot check
    cpus: Optional[int] = None  # hardware threads that this process may use
    cores: Optional[int] = None
    memory: HostMemory = HostMemory()
    busy_ports: Tuple[BusyPort, ...] = ()

    @property
    def gpus_known(self) -> bool:
        """False when NVML's silence says nothing about what CUDA will find."""
        if self.nvml_error == "no-library":
            return self.driver is None
        return self.nvml_error in (None, "driver-not-loaded")
