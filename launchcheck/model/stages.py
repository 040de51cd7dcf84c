"""The probe's stages: what each needs, what a failure in it means, and what it measures."""

from dataclasses import dataclass, field
from typing import Dict, Optional, Tuple

from launchcheck.model.compat import StrEnum, cached_property
from launchcheck.model.enums import Collective
from launchcheck.model.measurements import (
    DeviceSeen,
    DriverView,
    Membership,
    MemorySeen,
    Package,
    Rehearsed,
    Runtime,
    Sighting,
    Speed,
    Timing,
    TorchBuild,
    Trap,
)
from launchcheck.model.watch import Beat


class Stage(StrEnum):
    """In the order that they run. The probe's method `stage_<value>` does the work."""

    START = "start"
    PACKAGES = "packages"
    DRIVER = "driver"
    IMPORT = "import"
    EXTENSIONS = "extensions"
    DEVICE = "device"
    KERNEL = "kernel"
    MEMORY = "memory"
    EVENTS = "events"
    SPEED = "speed"
    BURN = "burn"
    RENDEZVOUS = "rendezvous"
    ALLREDUCE = "allreduce"
    ASYNC = "async"
    BANDWIDTH = "bandwidth"
    HOROVOD = "horovod"
    MPI = "mpi"
    JAX = "jax"
    COLLECTIVES = "collectives"  # last, since a job may do without them
    TEARDOWN = "teardown"

    @property
    def info(self) -> "StageInfo":
        return STAGES[self]

    @cached_property
    def position(self) -> int:
        """A rank that is further on has a higher one."""
        return list(Stage).index(self)

    @property
    def is_jobs_own_stack(self) -> bool:
        """Whether the ranks talk through Horovod, MPI or JAX in it, and not through torch."""
        return self.info.package not in (None, "torch")


@dataclass(frozen=True)
class StageInfo:
    check: str  # the line of the report that it counts toward
    # When it runs:
    in_every_job: bool = False
    in_isolation: bool = False  # in the short trials that look for a bad host or link
    needs_gpu: bool = False
    needs_torch_group: bool = False
    without_torch_too: bool = False  # although its package is torch
    # What a failure in it means:
    package: Optional[str] = None  # the job would fail too only if it uses this one
    needs_peers: bool = False  # a rank may be stuck here through another's fault
    on_own_gpu: bool = False  # it says nothing of a job that picks another GPU
    needs_jobs_setup: bool = False  # a line of the job's script that was not run may cure it
    loads_libraries: bool = False  # on a slow file system that takes minutes, and is no hang
    wrong_value_code: str = "allreduce-wrong"


STAGES: Dict[Stage, StageInfo] = {
    Stage.START: StageInfo("ranks", in_every_job=True, in_isolation=True, needs_jobs_setup=True),
    Stage.PACKAGES: StageInfo("imports"),
    Stage.DRIVER: StageInfo("devices", package="torch"),
    Stage.IMPORT: StageInfo("imports", in_every_job=True, in_isolation=True, package="torch", needs_jobs_setup=True, loads_libraries=True),
    Stage.EXTENSIONS: StageInfo("imports", in_every_job=True, needs_jobs_setup=True, loads_libraries=True),
    Stage.DEVICE: StageInfo("devices", in_every_job=True, in_isolation=True, package="torch", on_own_gpu=True),
    Stage.KERNEL: StageInfo("kernels", in_every_job=True, needs_gpu=True, package="torch", on_own_gpu=True, wrong_value_code="kernel-wrong"),
    Stage.MEMORY: StageInfo("memory", in_every_job=True, without_torch_too=True, package="torch", on_own_gpu=True),
    Stage.EVENTS: StageInfo("events", in_every_job=True, package="torch", on_own_gpu=True, wrong_value_code="event-sync-failed"),
    Stage.SPEED: StageInfo("speed", in_every_job=True, package="torch", on_own_gpu=True),
    Stage.BURN: StageInfo("burn", package="torch", on_own_gpu=True, wrong_value_code="kernel-wrong"),
    Stage.RENDEZVOUS: StageInfo("allreduce", in_isolation=True, needs_torch_group=True, package="torch", needs_peers=True),
    Stage.ALLREDUCE: StageInfo("allreduce", in_isolation=True, needs_torch_group=True, package="torch", needs_peers=True),
    Stage.ASYNC: StageInfo("async", needs_torch_group=True, package="torch", needs_peers=True, wrong_value_code="event-sync-failed"),
    Stage.BANDWIDTH: StageInfo("bandwidth", in_isolation=True, needs_torch_group=True, package="torch", needs_peers=True),
    Stage.HOROVOD: StageInfo("horovod", package="horovod", needs_peers=True, needs_jobs_setup=True),
    Stage.MPI: StageInfo("mpi", package="mpi4py", needs_peers=True, needs_jobs_setup=True),
    Stage.JAX: StageInfo("jax", package="jax", needs_peers=True, needs_jobs_setup=True),
    Stage.COLLECTIVES: StageInfo("collectives", needs_torch_group=True, package="torch", needs_peers=True),
    Stage.TEARDOWN: StageInfo("ranks", in_every_job=True, in_isolation=True, needs_peers=True),
}  # fmt: skip

GROUP_STAGES = frozenset(stage for stage in Stage if stage.info.needs_peers)
ALL_REDUCE_STAGES = (Stage.RENDEZVOUS, Stage.ALLREDUCE, Stage.ASYNC, Stage.BANDWIDTH)

# The lines of a report from top to bottom: the stages' checks, among those that need no stage.
CHECK_ORDER = (
    "command", "container", "cluster", "model", "program", "sizes", "storage", "workers", "hosts", "network", "ranks", "imports", "devices", "health", "software", "kernels",
    "memory", "events", "speed", "burn", "allreduce", "async", "bandwidth", "collectives", "pairs", "horovod", "mpi", "jax", "rehearsal", "watch",
)  # fmt: skip


@dataclass(frozen=True)
class Measurements:
    """`journal.measure(name, value)` in the probe fills the field of that name. Each needs a default, for saved reports."""

    python: Optional[str] = None  # start
    packages: Tuple[Package, ...] = ()  # packages, as are the next two
    versions: Dict[str, str] = field(default_factory=dict)
    syntax_error: Optional[str] = None
    driver: Optional[DriverView] = None  # driver
    torch: Optional[TorchBuild] = None  # import
    runtimes: Tuple[Runtime, ...] = ()  # extensions
    trap: Optional[Trap] = None  # any stage that ends in SIGILL
    transports: Tuple[str, ...] = ()  # as NCCL logs them: P2P/CUMEM, SHM/direct, NET/IB/0/GDRDMA
    ofi_provider: Optional[str] = None  # that the aws-ofi-nccl plugin chose: efa, cxi or tcp
    device: Optional[DeviceSeen] = None  # device
    memory: Optional[MemorySeen] = None  # memory
    speed: Optional[Speed] = None  # speed, or burn
    xids: Tuple[int, ...] = ()  # burn: those that the kernel logged for its GPU meanwhile
    timings: Tuple[Timing, ...] = ()  # bandwidth. All ranks agree on them
    # By collective, this rank's own time for one call, in each round at the largest size.
    own_times: Dict[str, Tuple[float, ...]] = field(default_factory=dict)
    collective: Optional[Collective] = None  # collectives: the last one begun
    collectives_left_out: Dict[str, str] = field(default_factory=dict)  # with the reason
    collective_timings: Dict[str, Tuple[Timing, ...]] = field(default_factory=dict)
    horovod: Optional[Membership] = None  # horovod
    mpi: Optional[Membership] = None  # mpi
    jax: Optional[Membership] = None  # jax
    rehearsed: Optional[Rehearsed] = None  # a rehearsal, as are the next two
    beat: Optional[Beat] = None
    sightings: Tuple[Sighting, ...] = ()
