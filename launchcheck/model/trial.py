"""A trial: some ranks, started once, and what each of them measured."""

from typing import Dict, Optional, Sequence, Set, Tuple

from launchcheck.model.plan import Rank
from launchcheck.model.program import Import
from launchcheck.model.records import cached, dataclass, field, replace

# In the order that they run. A rank needs no peer for the local ones.
LOCAL_STAGES = ("start", "packages", "driver", "import", "extensions", "device", "kernel", "memory", "events")
GROUP_STAGES = ("rendezvous", "allreduce", "async", "bandwidth", "horovod", "mpi", "teardown")
STAGES = LOCAL_STAGES + GROUP_STAGES
TORCH_GROUP_STAGES = GROUP_STAGES[:4]


@dataclass(frozen=True)
class Store:
    """Where ranks that several agents started meet."""

    address: str
    port: int
    server_rank: int


@dataclass(frozen=True)
class Order:
    """What the probe is to do. It reads this as JSON."""

    stages: Tuple[str, ...]
    ranks: Tuple[Rank, ...]
    size: int  # of the whole group
    store: Optional[Store] = None
    device: str = "cpu"
    ordinals: Tuple[int, ...] = ()  # each rank's cuda:N
    required: Tuple[str, ...] = ()  # packages whose failed import is a failure and not a skip
    imports: Tuple[Import, ...] = ()
    extensions: Tuple[Import, ...] = ()  # the imports to load
    list_devices: bool = False  # in the driver stage; starting the driver can take seconds
    search_path: Optional[str] = None
    gpu_memory_bytes: Optional[int] = None
    thorough: bool = False
    variables: Dict[str, str] = field(default_factory=dict)  # set just before the group is formed
    program_variables: Dict[str, Optional[str]] = field(default_factory=dict)  # that the program sets or deletes
    task_variables: Tuple[str, ...] = ()  # those of a rank's that the launcher does not set by itself
    backend: str = ""  # gloo, where a job with GPUs makes its torch group with that
    timed_stack: str = ""  # the stage, horovod or mpi, that measures the bandwidth in place of a torch group
    steps: int = 0  # of a rehearsal
    script: Optional[str] = None  # to be parsed by the job's Python, where launchcheck's could not


@dataclass(frozen=True)
class TrialSpec:
    # inspect; job; rehearsal; spawn: one rank a GPU, for a process that may start its own workers;
    # and to find a fault: retry with `changes` or, to see the fault again, without; host (one by itself), hosts (two), gpus (two of one host)
    purpose: str
    order: Order
    interpreter: Tuple[str, ...]
    launcher_argv: Tuple[str, ...] = ()
    wrappers: Tuple[str, ...] = ()
    members: Tuple[int, ...] = ()  # the job's numbers for its ranks, where they differ
    changes: Dict[str, str] = field(default_factory=dict)
    host_variables: Dict[str, Dict[str, str]] = field(default_factory=dict)
    store_address: Optional[str] = None  # of the first rank's host, for a group on several
    patience_s: Optional[float] = None  # a silent group is given up after this long, or a third of the time
    doubts_launcher: bool = False  # so is a launcher that starts nothing


@dataclass(frozen=True)
class Setting:
    """Where ranks start. It holds the job's whole environment, so it is never stored."""

    env: Dict[str, str]
    cwd: str
    limits: Dict[str, Tuple[int, ...]]


@dataclass(frozen=True)
class Progress:
    """A host's part of a trial that is under way."""

    stages: Tuple[Optional[str], ...]  # each rank's
    ended: Tuple[bool, ...]
    broke: Tuple[bool, ...]
    silent_s: float
    exit_status: Optional[int] = None  # of what this host started
    world_size: int = 0  # as a rehearsed program has it
    starting_nccl: bool = False  # some rank is
    misplaced: bool = False  # the launcher has put a rank here that was not planned so


@dataclass(frozen=True)
class Failure:
    kind: str  # import, value (a failed value check) or exception
    type: str
    message: str
    time: float = 0.0
    suspects: Tuple[int, ...] = ()  # ranks whose contribution to a collective was wrong
    place: Optional[str] = None  # the last line of the program's own, in a rehearsal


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
    size_bytes: int
    seconds: float

    @property
    def algbw_gbps(self) -> float:
        return self.size_bytes / max(self.seconds, 1e-9) / 1e9

    def busbw_gbps(self, ranks: int) -> float:
        return self.algbw_gbps * 2 * (ranks - 1) / ranks


@dataclass(frozen=True)
class Membership:
    """A rank's place as Horovod or MPI sees it."""

    version: str
    rank: int
    size: int
    local_rank: Optional[int] = None
    built_with: Tuple[str, ...] = ()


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


@dataclass(frozen=True)
class Sighting:
    """Something wrong that the rehearsal's hook saw go into an operator or a data loader."""

    kind: str  # index, dtype, size, empty, exit; or raised, when only the operator's exception was seen
    operator: str
    text: str
    place: str
    time: float = 0.0
    raised: Optional[str] = None
    steps: int = 0  # made before it


@dataclass(frozen=True)
class RankResult:
    rank: int
    host: str
    stage: Optional[str] = None  # the last one begun; None when the rank never started
    steps: int = 0  # collectives entered in that stage
    passed: Tuple[str, ...] = ()
    skipped: Dict[str, str] = field(default_factory=dict)  # stage -> reason
    finished: bool = False
    failure: Optional[Failure] = None
    exit_status: Optional[int] = None  # negative for a signal; None when it was still running
    stack: str = ""  # innermost frame last
    output: str = ""  # the end of what it printed
    helper: bool = False  # in a rehearsal: a process that this rank started, and that may fail without harm
    # At the deadline:
    silent_s: float = 0.0
    state: Optional[str] = None  # stopped, working or waiting
    starting_nccl: bool = False  # NCCL has yet to log that its start is complete
    # Measurements:
    python: Optional[str] = None
    packages: Tuple[Package, ...] = ()
    versions: Dict[str, str] = field(default_factory=dict)
    syntax_error: Optional[str] = None
    driver: Optional[DriverView] = None
    torch: Optional[TorchBuild] = None
    runtimes: Tuple[Runtime, ...] = ()
    trap: Optional[Trap] = None
    transports: Tuple[str, ...] = ()  # as NCCL logs them: P2P/CUMEM, SHM/direct, NET/IB/0/GDRDMA
    device: Optional[DeviceSeen] = None
    memory: Optional[MemorySeen] = None
    timings: Tuple[Timing, ...] = ()
    horovod: Optional[Membership] = None
    mpi: Optional[Membership] = None
    rehearsed: Optional[Rehearsed] = None
    sightings: Tuple[Sighting, ...] = ()

    @property
    def broke(self) -> bool:
        return self.failure is not None or (self.exit_status is not None and not self.finished)


@dataclass(frozen=True)
class Trial:
    purpose: str
    stages: Tuple[str, ...]
    ranks: Tuple[RankResult, ...]
    timeout_s: float = 0.0
    timed_out: bool = False
    exit_status: Optional[int] = None  # the launcher's
    output: str = ""
    oom_kills: int = 0
    stalled: bool = False  # given up before the deadline, to leave time for finding the cause
    members: Tuple[int, ...] = ()
    changes: Dict[str, str] = field(default_factory=dict)
    process_limit: Optional[int] = None  # ulimit -u, if the trial came close to it
    misplaced: Optional[str] = None  # how the launcher's layout differed from the plan

    def passed(self, stage: str) -> bool:
        return all(stage in passed for passed in self._passed)

    @cached
    def _passed(self) -> Set[Tuple[str, ...]]:
        return {rank.passed for rank in self.ranks}

    @property
    def collective_stages(self) -> Tuple[str, ...]:
        """Those in which its all-reduce is verified and timed."""
        own = tuple(stage for stage in self.stages if stage in ("horovod", "mpi"))
        return TORCH_GROUP_STAGES if "allreduce" in self.stages else own

    @cached
    def finished(self) -> bool:
        return all(rank.finished for rank in self.ranks)

    @cached
    def hosts(self) -> Tuple[str, ...]:
        return tuple(dict.fromkeys(rank.host for rank in self.ranks))


def merge_trials(parts: Sequence[Trial], by_launcher: bool = False) -> Trial:
    """One trial out of what each agent saw of it. A launcher's status and output are those of all hosts."""
    unfinished = [part for part in parts if not part.finished]
    telling = parts if by_launcher and (unfinished or parts[0].purpose == "rehearsal") else unfinished
    ranks = sorted((rank for part in parts for rank in part.ranks), key=lambda rank: rank.rank)
    return replace(
        parts[0],
        ranks=tuple(ranks),
        timed_out=any(part.timed_out for part in parts) and not any(rank.broke for rank in ranks),
        exit_status=next((part.exit_status for part in telling if part.exit_status is not None), None),
        output=next((part.output for part in telling if part.output), ""),
        misplaced=next((part.misplaced for part in parts if part.misplaced), None),
        oom_kills=sum(part.oom_kills for part in parts),
        process_limit=next((part.process_limit for part in parts if part.process_limit), None),
    )
