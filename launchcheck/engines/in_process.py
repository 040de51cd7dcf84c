"""This host's agent, with no process between. It serves the first look at the job's Python, while an engine starts."""

from launchcheck.agent.agent import Agent
from launchcheck.engines.engine import Engine, Job, Messages
from launchcheck.model.enums import EngineName


class InProcess(Engine):
    name = EngineName.DIRECT

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._agent = job.agent or Agent()

    def deliver(self, messages: Messages, timeout_s: float) -> dict[str, object]:
        return {agent: self._agent.handle(message) for agent, message in messages.items()}

    def close(self, in_order: bool = True) -> None:
        self._agent.close()
