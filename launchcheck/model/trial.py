"""A trial: some ranks, started once, and what each of them measured."""

from dataclasses import dataclass, field, replace
from typing import Dict, Optional, Sequence, Set, Tuple, TypeVar

from launchcheck.model.compat import StrEnum, cached_property
from launchcheck.model.enums import Device, Purpose
from launchcheck.model.plan import Rank
from launchcheck.model.program import Import, JaxStart
from launchcheck.model.stages import ALL_REDUCE_STAGES, Measurements, Stage

T = TypeVar("T")


@dataclass(frozen=True)
class Store:
    """Where ranks that several agents started meet."""

    address: str
    port: int
    server_rank: int


@dataclass(frozen=True)
class ProbeConfig:
    """What the probe is to do. It reads this as JSON."""

    stages: Tuple[Stage, ...]
    ranks: Tuple[Rank, ...]
    size: int  # of the whole group
    store: Optional[Store] = None
    device: Device = Device.CPU
    ordinals: Tuple[int, ...] = ()  # each rank's cuda:N
    required: Tuple[str, ...] = ()  # packages whose failed import is a failure and not a skip
    imports: Tuple[Import, ...] = ()
    extensions: Tuple[Import, ...] = ()  # the imports to load
    list_devices: bool = False  # in the driver stage; starting the driver can take seconds
    search_path: Optional[str] = None
    gpu_memory_bytes: Optional[int] = None
    thorough: bool = False
    times_collectives: bool = False  # besides the all-reduce
    needs_matmul: bool = False  # one that cannot be timed is then a failure and not a skip
    burn_s: float = 0.0
    variables: Dict[str, str] = field(default_factory=dict)  # set just before the group is formed
    program_variables: Dict[str, Optional[str]] = field(default_factory=dict)  # that the program sets or deletes
    task_variables: Tuple[str, ...] = ()  # those of a rank's that the launcher does not set by itself
    backend: str = ""  # gloo, where a job with GPUs makes its torch group with that
    timed_stack: Optional[Stage] = (
        None  # Horovod's or MPI's, where that measures the bandwidth in place of a torch group
    )
    jax: Optional[JaxStart] = None
    steps: int = 0  # of a rehearsal
    script: Optional[str] = None  # to be parsed by the job's Python, where launchcheck's could not


@dataclass(frozen=True)
class TrialSpec:
    """A trial that is yet to be run."""

    purpose: Purpose
    config: ProbeConfig
    interpreter: Tuple[str, ...]
    launcher_argv: Tuple[str, ...] = ()
    wrappers: Tuple[str, ...] = ()
    members: Tuple[int, ...] = ()  # the job's numbers for its ranks, where they differ
    changes: Dict[str, str] = field(default_factory=dict)
    host_variables: Dict[str, Dict[str, str]] = field(default_factory=dict)
    store_address: Optional[str] = None  # of the first rank's host, for a group on several
    patience_s: Optional[float] = None  # a silent group is given up after this long, or a third of the time
    doubts_launcher: bool = False  # so is a launcher that starts nothing
    enough_s: Optional[float] = (
        None  # where other trials follow: a hang gets this long, within a third to a half of the time
    )


@dataclass(frozen=True)
class RankEnvironment:
    """Where ranks start. It holds the job's whole environment, so it is never stored."""

    env: Dict[str, str]
    cwd: str
    limits: Dict[str, Tuple[int, ...]]


@dataclass(frozen=True)
class RankProgress:
    stage: Optional[Stage] = None  # None until it has started
    ended: bool = False
    broke: bool = False


@dataclass(frozen=True)
class Progress:
    """An agent's part of a trial that is under way."""

    ranks: Tuple[RankProgress, ...]  # in a rehearsal, every Python process
    silent_s: float
    exit_status: Optional[int] = None  # of what this host started
    world_size: int = 0  # as a rehearsed program has it
    ranks_done: int = 0  # of a rehearsed program
    starting_nccl: bool = False  # some rank is
    misplaced: bool = False  # the launcher has put a rank here that was not planned so

    @property
    def is_over(self) -> bool:
        return self.exit_status is not None or all(rank.ended for rank in self.ranks)


class ProcessState(StrEnum):
    STOPPED = "stopped"  # by a signal or a debugger
    WORKING = "working"
    WAITING = "waiting"


class FailureKind(StrEnum):
    IMPORT = "import"
    VALUE = "value"  # a result was wrong
    EXCEPTION = "exception"


@dataclass(frozen=True)
class Failure:
    kind: FailureKind
    type: str
    message: str
    time: float = 0.0
    suspects: Tuple[int, ...] = ()  # ranks whose contribution to a collective was wrong
    place: Optional[str] = None  # the last line of the program's own, in a rehearsal
    out_of_order: bool = False  # a result was right on an idle device, and wrong on a busy one


@dataclass(frozen=True)
class _RankOutcome:
    """How far a rank got, and how it ended."""

    rank: int
    host: str
    stage: Optional[Stage] = None  # the last one begun; None when the rank never started
    steps: int = 0  # collectives entered in that stage
    passed: Tuple[Stage, ...] = ()
    skipped: Dict[str, str] = field(default_factory=dict)  # stage -> reason
    finished: bool = False
    failure: Optional[Failure] = None
    exit_status: Optional[int] = None  # negative for a signal; None when it was still running
    stack: str = ""  # innermost frame last
    output: str = ""  # the end of what it printed
    helper: bool = False  # in a rehearsal: a process that this rank started, and that may fail without harm
    # At the deadline:
    silent_s: float = 0.0
    state: Optional[ProcessState] = None
    starting_nccl: bool = False  # NCCL has yet to log that its start is complete


@dataclass(frozen=True)
class RankResult(Measurements, _RankOutcome):
    """All that is known of one rank of a trial."""

    @property
    def broke(self) -> bool:
        return self.failure is not None or (self.exit_status is not None and not self.finished)


@dataclass(frozen=True)
class Trial:
    purpose: Purpose
    stages: Tuple[Stage, ...]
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

    def passed(self, stage: Stage) -> bool:
        return all(stage in passed for passed in self._passed)

    @cached_property
    def _passed(self) -> Set[Tuple[Stage, ...]]:
        return {rank.passed for rank in self.ranks}

    @property
    def collective_stages(self) -> Tuple[Stage, ...]:
        """Those in which its all-reduce is verified and timed."""
        own = tuple(stage for stage in self.stages if stage.is_jobs_own_stack)
        return ALL_REDUCE_STAGES if Stage.ALLREDUCE in self.stages else own

    @cached_property
    def finished(self) -> bool:
        return all(rank.finished for rank in self.ranks)

    @cached_property
    def hosts(self) -> Tuple[str, ...]:
        return tuple(dict.fromkeys(rank.host for rank in self.ranks))


def with_the_jobs_numbers(trial: Trial) -> Trial:
    """A trial of some of the job's ranks counts them from 0. This gives them their numbers in the job."""
    members = trial.members
    if not members:
        return trial

    def renumbered(rank: RankResult) -> RankResult:
        failure = rank.failure and replace(
            rank.failure, suspects=tuple(members[each] for each in rank.failure.suspects)
        )
        return replace(rank, rank=members[rank.rank], failure=failure)

    return replace(trial, ranks=tuple(map(renumbered, trial.ranks)), members=())


def merge_trials(parts: Sequence[Trial], by_launcher: bool = False) -> Trial:
    """One trial out of what each agent saw of it."""
    ranks = sorted((rank for part in parts for rank in part.ranks), key=lambda rank: rank.rank)
    counted = _parts_whose_ending_counts(parts, by_launcher)
    return replace(
        parts[0],
        ranks=tuple(ranks),
        timed_out=any(part.timed_out for part in parts) and not any(rank.broke for rank in ranks),
        exit_status=next((part.exit_status for part in counted if part.exit_status is not None), None),
        output=_first([part.output for part in counted]) or "",
        misplaced=_first([part.misplaced for part in parts]),
        oom_kills=sum(part.oom_kills for part in parts),
        process_limit=_first([part.process_limit for part in parts]),
    )


def _parts_whose_ending_counts(parts: Sequence[Trial], by_launcher: bool) -> Sequence[Trial]:
    """A launcher's status and output speak for all hosts, though it runs on one whose own ranks may have finished."""
    unfinished = [part for part in parts if not part.finished]
    if by_launcher and (unfinished or parts[0].purpose == Purpose.REHEARSAL):
        return parts
    return unfinished


def _first(values: Sequence[Optional[T]]) -> Optional[T]:
    return next(filter(None, values), None)
