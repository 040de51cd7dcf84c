"""What every engine does: it puts agents where the job's ranks will run, and carries messages to them."""

import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, TypeVar

from launchcheck.model.activity import ShowActivity
from launchcheck.model.enums import EngineName
from launchcheck.model.errors import ProcessError
from launchcheck.model.evidence import Evidence
from launchcheck.model.messages import Failed, Lost, Message
from launchcheck.model.plan import Plan
from launchcheck.model.trial import RankEnvironment, TrialSpec

Reply = TypeVar("Reply")
Messages = Mapping[str, Message[Any]]  # by agent
_CLEAN_UP_S = 0.4
_LEAST_ANSWER_S, _ANSWER_S = 5.0, 40.0


class LocalAgent(Protocol):
    def handle(self, message: Message[Any]) -> object: ...

    def close(self) -> None: ...


@dataclass(frozen=True)
class Job:
    """What an engine needs to know of the check that it serves."""

    plan: Plan
    here: str  # this host
    environment: RankEnvironment  # of a rank on this host
    deadline: float  # on time.monotonic()
    show: ShowActivity
    agent: LocalAgent | None = None  # in the job's container. It takes the place of one in launchcheck's own process

    def left_s(self) -> float:
        return max(0.0, self.deadline - time.monotonic() - _CLEAN_UP_S)


class Engine(ABC):
    """An agent goes by the name of its host, unless the engine says otherwise."""

    name: ClassVar[EngineName]  # in the report

    def __init__(self, job: Job) -> None:
        self.job = job
        self.environments = {job.here: job.environment}  # where each agent starts its ranks
        self.launcher_agent = job.here  # the one that runs the job's launcher
        self.starts_launcher_early = False  # before the agents of its ranks are ready
        self.lost: dict[str, Lost] = {}

    @abstractmethod
    def deliver(self, messages: Messages, timeout_s: float) -> dict[str, object]:
        """Each agent's reply, or `Failed`, or `Lost`. Raises ProcessError when the engine itself has failed."""

    @abstractmethod
    def close(self, in_order: bool = True) -> None:
        """In order, it returns when the other hosts are clean too. Otherwise their agents see to that by themselves."""

    def ask(self, messages: Mapping[str, Message[Reply]], timeout_s: float) -> dict[str, Reply]:
        """The replies of the agents that are still there. The others are added to `lost`, and are not asked again."""
        wanted = {agent: message for agent, message in messages.items() if agent not in self.lost}
        return self._without_losses(self.deliver(wanted, timeout_s) if wanted else {})

    def post(self, messages: Messages, timeout_s: float) -> dict[str, object]:
        """As `deliver`, but an engine may return early, and give the other replies at later calls."""
        return self.deliver(messages, timeout_s)

    def ask_and_go_on(self, messages: Mapping[str, Message[Reply]], timeout_s: float) -> dict[str, Reply]:
        """As `ask`, through `post`. A slow host then holds up no other."""
        wanted = {agent: message for agent, message in messages.items() if agent not in self.lost}
        return self._without_losses(self.post(wanted, timeout_s))

    def _without_losses(self, replies: Mapping[str, Any]) -> dict[str, Any]:
        self.lost |= {agent: reply for agent, reply in replies.items() if isinstance(reply, Lost)}
        for agent, reply in replies.items():
            if isinstance(reply, Failed) and self.job.plan.cluster_hosts:  # the other hosts go on
                self.lost[agent] = Lost(reply.reason)
            elif isinstance(reply, Failed):
                is_here = agent in (self.job.here, self.launcher_agent)
                raise ProcessError(reply.reason if is_here else f"{agent}: {reply.reason}")
        return {agent: reply for agent, reply in replies.items() if agent not in self.lost}

    def ask_one(self, agent: str, message: Message[Reply]) -> Reply:
        replies = self.ask({agent: message}, max(_LEAST_ANSWER_S, min(_ANSWER_S, self.job.left_s())))
        if agent not in replies:
            raise ProcessError(f"the agent on {agent}: {self.lost[agent].reason}")
        return replies[agent]

    def agent_for(self, host: str, job_rank: int) -> str:
        return host

    def warm_up(self) -> None:
        """Begins a slow start in the background, for a job on one host. A failure is met again when it matters."""
        return

    def reach_other_hosts(self, evidence: Evidence) -> Evidence:
        """Puts an agent on each, and adds their variables to the plan and those that fail to `absences`."""
        return evidence

    def before_ranks(self, evidence: Evidence, spec: TrialSpec) -> None:
        """Called before each trial but an inspection, whose errors should not wait for a slow start."""
        return

    def with_losses(self, evidence: Evidence) -> Evidence:
        """Adds what the loss of agents means. Raises ProcessError where it says nothing of the job's hosts."""
        if self.lost:
            raise ProcessError(self.first_loss)
        return evidence

    def new_losses(self, evidence: Evidence) -> dict[str, Lost]:
        known = {each.host for each in evidence.absences}
        return {agent: loss for agent, loss in self.lost.items() if agent not in known}

    @property
    def first_loss(self) -> str:
        return next(iter(self.lost.values())).reason

    def fall_back(self) -> "Engine | None":
        """After a failure: the engine that takes over, once this one has stopped. None if no other would do better."""
        return None


@dataclass(frozen=True)
class AgentOf:
    """One of an engine's agents, for those who would otherwise have an agent of their own."""

    engine: Engine
    agent: str

    def handle(self, message: Message[Any]) -> object:
        try:
            return self.engine.ask_one(self.agent, message)
        except ProcessError as error:
            return Failed(str(error))

    def close(self) -> None:
        """The engine ends its agents itself."""
