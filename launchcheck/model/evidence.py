"""Everything that a verdict rests on."""

from dataclasses import dataclass, field
from typing import Dict, Iterator, Optional, Tuple

from launchcheck.model.compat import cached_property
from launchcheck.model.container import ContainerVisit
from launchcheck.model.enums import Device, EngineName, Level, Purpose
from launchcheck.model.history import PastRun
from launchcheck.model.measurements import TorchBuild
from launchcheck.model.network import MissingHost, NetworkSurvey
from launchcheck.model.node import NodeFacts
from launchcheck.model.plan import Plan
from launchcheck.model.questions import Answers
from launchcheck.model.ray_job import RayCluster
from launchcheck.model.trial import RankResult, Trial, with_the_jobs_numbers
from launchcheck.model.watch import Watch


@dataclass(frozen=True)
class Request:
    """The options that bear on the verdict."""

    level: Level = Level.QUICK
    device: Device = Device.AUTO
    gpu_memory_bytes: Optional[int] = None
    host_memory_bytes: Optional[int] = None
    min_busbw_gbps: Optional[float] = None
    ignore: Tuple[str, ...] = ()
    inventory: bool = False  # the hosts' facts come from a file
    rehearse_steps: int = 0
    stop_on: Tuple[str, ...] = ()  # codes, and `warning` for every one
    passed_before: bool = False  # a script has launched this layout before, and the probe passed then
    burn_s: float = 0.0


@dataclass(frozen=True)
class Evidence:
    plan: Plan
    nodes: Tuple[NodeFacts, ...]
    request: Request = Request()
    trials: Tuple[Trial, ...] = ()
    engine: Optional[EngineName] = None
    engine_reason: Optional[str] = None  # why not the one asked for
    interrupted: Optional[str] = None  # why launchcheck could not run a trial that it wanted
    copies: int = 1  # of launchcheck inside the job, whose evidence this is
    absent: Optional[str] = None  # which of them is missing
    seconds: float = 0.0
    absences: Tuple[MissingHost, ...] = ()
    survey: Optional[NetworkSurvey] = field(default=None, metadata={"json_key": "sweep"})
    cwd: str = ""
    history: Tuple[PastRun, ...] = ()
    cluster: Optional[RayCluster] = None  # where launchcheck has tried to join the job's Ray
    visit: Optional[ContainerVisit] = None  # where launchcheck has tried to enter the job's container
    answers: Optional[Answers] = None  # where the job's Python was asked about its libraries
    watch: Optional[Watch] = None  # what was seen once the job had started
    date: Optional[str] = None  # when the check began, with the time zone

    def node(self, host: str) -> Optional[NodeFacts]:
        return self._nodes_by_host.get(host)

    @cached_property
    def _nodes_by_host(self) -> Dict[str, NodeFacts]:
        return {node.host: node for node in reversed(self.nodes)}

    @cached_property
    def job_trial(self) -> Optional[Trial]:
        """In a cluster check it has the ranks of the good hosts alone, and may be a second try."""
        trial = next((trial for trial in reversed(self.trials) if trial.purpose in (Purpose.JOB, Purpose.SPAWN)), None)
        return trial and with_the_jobs_numbers(trial)

    @property
    def decisive_trial(self) -> Optional[Trial]:
        """The trial whose failures count. The job's meets again whatever an inspection met, and knows on which ranks."""
        return self.job_trial or (self.trials[-1] if self.trials and self.request.level == Level.STATIC else None)

    def results(self) -> Iterator[RankResult]:
        return (rank for trial in self.trials for rank in trial.ranks)

    @property
    def torch(self) -> Optional[TorchBuild]:
        return next((rank.torch for rank in self.results() if rank.torch), None)
