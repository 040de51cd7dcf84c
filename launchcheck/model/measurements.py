"""The kinds of thing that the probe measures. stages.py says which stage measures what."""

from dataclasses import dataclass
from typing import Optional, Tuple

from launchcheck.model.compat import StrEnum


@dataclass(frozen=True)
class GpuCode:
    targets: Tuple[str, ...]  # sm_80 is machine code, compute_80 PTX
    size_bytes: int  # of all the code that comes in just these forms


@dataclass(frozen=True)
class Library:
    path: str
    needed: Tuple[str, ...] = ()
    gpu_code: Tuple[GpuCode, ...] = ()
    ptx_isa: Optional[int] = None  # 85 for 8.5
    cuda: Optional[str] = None  # the runtime that it was linked with
    own_nccl: Optional[str] = None  # the version of an NCCL inside it
    needs_avx512: bool = False

    @property
    def links_torch(self) -> bool:
        return any(name.startswith(("libtorch", "libc10")) for name in self.needed)


@dataclass(frozen=True)
class Package:
    name: str
    found: bool
    version: Optional[str] = None
    built_on_site: bool = False  # not a portable wheel or a conda package
    built_for_torch: Optional[str] = None
    libraries: Tuple[Library, ...] = ()
    needed_files: Optional[Tuple[str, ...]] = None  # the libraries that its import is sure to load; None for all


@dataclass(frozen=True)
class Runtime:
    name: str  # nccl or cudart
    path: str
    version: str


@dataclass(frozen=True)
class Trap:
    """Where SIGILL struck."""

    code: str  # the instruction's bytes, in hex
    library: Optional[str] = None


@dataclass(frozen=True)
class TorchBuild:
    version: str
    cuda: Optional[str] = None
    hip: Optional[str] = None
    nccl: Optional[str] = None
    targets: Tuple[str, ...] = ()


@dataclass(frozen=True)
class DeviceSeen:
    ordinal: int
    name: Optional[str] = None
    uuid: Optional[str] = None
    pci: Optional[str] = None
    capability: Optional[int] = None


@dataclass(frozen=True)
class DriverView:
    """What libcuda says in the job's environment, which may hold a newer one than the driver's own."""

    cuda: Optional[int] = None  # 12040 for CUDA 12.4
    path: Optional[str] = None
    init_error: Optional[int] = None
    devices: Optional[Tuple[DeviceSeen, ...]] = None  # None when it was not asked or could not say


@dataclass(frozen=True)
class MemorySeen:
    resident_bytes: int
    gpu_free_bytes: Optional[int] = None
    gpu_total_bytes: Optional[int] = None


@dataclass(frozen=True)
class Timing:
    """One message size. It is timed in several rounds, and the slowest rank's time counts for each."""

    size_bytes: int
    seconds: float  # of one call, in the median round
    shortest_s: Optional[float] = None  # the same in the best round, and in the worst
    longest_s: Optional[float] = None
    stall_s: float = 0.0  # what the worst round took in all, beyond the usual

    @property
    def algbw_gbps(self) -> float:
        return self.size_bytes / max(self.seconds, 1e-9) / 1e9

    def busbw_gbps(self, ranks: int) -> float:
        return self.algbw_gbps * 2 * (ranks - 1) / ranks


@dataclass(frozen=True)
class Sensors:
    """What NVML read while the GPU was under load."""

    clock_mhz: Optional[int] = None
    top_clock_mhz: Optional[int] = None
    power_w: Optional[int] = None
    power_limit_w: Optional[int] = None
    temperature_c: Optional[int] = None
    slowdown_reasons: int = 0  # every clock event bit that was seen
    new_corrected_ecc: Optional[int] = None  # since the load began
    new_uncorrected_ecc: Optional[int] = None


@dataclass(frozen=True)
class Speed:
    tflops: float
    to_gpu_gbps: Optional[float] = None
    from_gpu_gbps: Optional[float] = None
    sensors: Optional[Sensors] = None


@dataclass(frozen=True)
class Membership:
    """A rank's place as Horovod, MPI or JAX sees it."""

    version: str
    rank: int
    size: int
    local_rank: Optional[int] = None
    built_with: Tuple[str, ...] = ()
    platform: Optional[str] = None  # JAX's, as are the next two: gpu or cpu
    own_devices: int = 0
    all_devices: int = 0


@dataclass(frozen=True)
class Rehearsed:
    """What the real program did in one rank."""

    steps: int = 0
    step_s: Optional[float] = None
    device: Optional[str] = None  # of the optimizer's parameters: cuda:1
    gpu_peak_bytes: Optional[int] = None
    gpu_total_bytes: Optional[int] = None
    host_peak_bytes: Optional[int] = None
    world_size: int = 1
    watched_operators: bool = True


class SightingKind(StrEnum):
    INDEX = "index"
    DTYPE = "dtype"
    SIZE = "size"
    EMPTY = "empty"
    EXIT = "exit"
    RAISED = "raised"  # only the operator's exception was seen


@dataclass(frozen=True)
class Sighting:
    """Something wrong that the rehearsal's hook saw go into an operator or a data loader."""

    kind: SightingKind
    operator: str
    text: str
    place: str
    time: float = 0.0
    raised: Optional[str] = None
    steps: int = 0  # made before it
