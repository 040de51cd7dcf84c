"""What is known about a host. What was not measured is None."""

from dataclasses import dataclass, field
from typing import Dict, Optional, Tuple

from launchcheck.model.compat import StrEnum
from launchcheck.model.storage import OutputState


@dataclass(frozen=True)
class GpuProcess:
    pid: int
    name: Optional[str] = None
    memory_mib: Optional[int] = None


@dataclass(frozen=True)
class MigInstance:
    uuid: Optional[str] = None
    memory_total_mib: Optional[int] = None
    memory_free_mib: Optional[int] = None


@dataclass(frozen=True)
class GpuHealth:
    answered: bool = True  # False when a call hung, so that some of the rest was never asked
    lost: bool = False
    recovery: Optional[str] = None  # what the driver asks for: reset, reboot, …
    uncorrected_ecc: Optional[int] = None  # since the last reset; the lifetime count says little
    remap_failed: bool = False
    remap_pending: bool = False
    slowdown_reasons: int = 0  # NVML's clock event bits
    compute_mode: Optional[str] = None  # shared, exclusive or prohibited
    fabric: Optional[str] = None  # not started, in progress, up or failed
    pcie_generation: Optional[int] = None  # the best that card and slot share; an idle link drops below it
    pcie_width: Optional[int] = None
    pcie_full_width: Optional[int] = None
    nvlinks: Optional[int] = None  # how many are up
    nvlink_peers: Tuple[int, ...] = ()
    lost_status: Optional[int] = None  # the nvmlReturn_t by which the driver said that it is lost


@dataclass(frozen=True)
class Xid:
    number: int
    pci: str
    age_s: float


@dataclass(frozen=True)
class FabricPort:
    name: str
    kind: str  # InfiniBand, RoCE, EFA or Slingshot. Any Ethernet card that could do RDMA is RoCE
    active: bool
    gigabits: Optional[float] = None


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
    mig: Optional[Tuple[MigInstance, ...]] = None  # None unless MIG mode is on
    health: GpuHealth = GpuHealth()
    minor: Optional[int] = None  # its device file is /dev/nvidia<minor>. That need not be its index


@dataclass(frozen=True)
class PciGpu:
    """An NVIDIA card as the kernel lists it, whatever NVML makes of it."""

    pci: str
    device_id: str  # the same for cards of one model
    driver: Optional[str] = None  # the kernel module that has it: nvidia, nouveau, vfio-pci
    hidden: bool = False  # from this container


@dataclass(frozen=True)
class HostMemory:
    total_bytes: Optional[int] = None
    available_bytes: Optional[int] = None
    swap_bytes: Optional[int] = None
    limit_bytes: Optional[int] = None  # the tightest cgroup limit
    shm_bytes: Optional[int] = None  # free in /dev/shm
    memlock_bytes: Optional[int] = None  # None also when it is unlimited

    @property
    def room_bytes(self) -> Optional[int]:
        return min(filter(None, (self.limit_bytes, self.total_bytes)), default=None)


@dataclass(frozen=True)
class Interface:
    """A network interface that is up and has an address."""

    name: str
    addresses: Tuple[str, ...]  # IPv4 first
    mtu: Optional[int] = None
    megabits: Optional[int] = None
    has_carrier: bool = True
    networks: Tuple[str, ...] = ()  # every address with its prefix length, link-local ones too: 10.0.0.1/24

    @property
    def is_loopback(self) -> bool:
        return is_loopback("".join(self.addresses[:1]))


def is_loopback(address: str) -> bool:
    return address.startswith("127.") or address == "::1"


@dataclass(frozen=True)
class BusyPort:
    number: int
    holder: Optional[str] = None  # "python (pid 4242)"
    free_instead: Optional[int] = None


class NvmlError(StrEnum):
    NO_LIBRARY = "no-library"
    DRIVER_NOT_LOADED = "driver-not-loaded"
    VERSION_MISMATCH = "version-mismatch"
    NO_PYNVML = "no-pynvml"
    TIMEOUT = "timeout"  # the driver did not answer
    SLOW_START = "slow-start"  # time ran out before the driver was asked


class PathState(StrEnum):
    FILE = "file"
    FOLDER = "folder"
    EMPTY = "empty"
    MISSING = "missing"
    PREFIX = "prefix"  # missing, but other names begin with it, as a checkpoint's shards do
    FORBIDDEN = "forbidden"
    HANGS = "hangs"


ABSENT = (PathState.MISSING, PathState.PREFIX)


@dataclass(frozen=True)
class PathInfo:
    state: PathState
    crc32: Optional[str] = None  # of a file that is compared between hosts

    def to_text(self) -> str:
        return f"crc32 {self.crc32}" if self.crc32 else str(self.state)

    @classmethod
    def from_text(cls, text: str) -> "PathInfo":
        word, _, digest = text.partition(" ")
        return cls(PathState.FILE, digest) if word == "crc32" else cls(PathState(text))


@dataclass(frozen=True)
class NodeFacts:
    host: str
    names: Tuple[str, ...] = ()  # its other names and its addresses
    driver: Optional[str] = None
    driver_cuda: Optional[int] = None  # 12040 for CUDA 12.4
    gpus: Tuple[Gpu, ...] = ()
    xids: Optional[Tuple[Xid, ...]] = None
    # Why NVML gave no list: one of NvmlError, or other words for the user.
    nvml_error: Optional[str] = None
    nvidia_pci_devices: int = 0
    other_gpus: Optional[str] = None  # the maker of GPUs that launchcheck cannot check
    cpus: Optional[int] = None  # hardware threads that this process may use
    cores: Optional[int] = None
    cpu_model: Optional[str] = None
    cpu_flags: Tuple[str, ...] = ()
    fabrics: Tuple[FabricPort, ...] = ()
    memory: HostMemory = HostMemory()
    busy_ports: Tuple[BusyPort, ...] = ()
    interfaces: Optional[Tuple[Interface, ...]] = None
    name_address: Optional[str] = None  # what its own name resolves to there; looked up only for several hosts
    paths: Dict[str, PathInfo] = field(default_factory=dict)  # those that the job needs
    nvml_status: Optional[int] = None  # the nvmlReturn_t of a failed start
    pci_gpus: Tuple[PciGpu, ...] = ()
    excluded_pci: Tuple[str, ...] = ()  # cards that the kernel module is told to leave alone
    # By path, what NCCL's files of settings say about interfaces. The one that counts most comes first.
    nccl_files: Dict[str, Dict[str, str]] = field(default_factory=dict)
    outputs: Dict[str, OutputState] = field(default_factory=dict)  # where the job writes

    def path_state(self, path: str) -> Optional[PathState]:
        """None for one that was not looked at."""
        return self.paths[path].state if path in self.paths else None

    @property
    def reachable_as(self) -> Tuple[str, ...]:
        """The names and addresses by which another host may reach it."""
        return (self.host, *(name for name in self.names if name[0].isdigit() and not name.startswith("127.")))

    @property
    def gpus_known(self) -> bool:
        """False when NVML's silence says nothing about what CUDA will find."""
        if self.nvml_error == NvmlError.NO_LIBRARY:
            return self.driver is None
        return self.nvml_error in (None, NvmlError.DRIVER_NOT_LOADED)
