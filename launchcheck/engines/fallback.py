"""The choice of engine, and the one place where a failing engine gives way to another."""

from collections.abc import Callable
from dataclasses import replace

from launchcheck.engines.direct.engine import Direct
from launchcheck.engines.engine import Engine, Job
from launchcheck.engines.ray.joined import JoinedRay
from launchcheck.engines.ray.private import PrivateRay
from launchcheck.model.enums import EngineName
from launchcheck.model.errors import ProcessError
from launchcheck.model.evidence import Evidence
from launchcheck.model.settings import Settings


def choose_engine(settings: Settings, job: Job) -> Engine:
    """Nothing is started yet. Inside a task there is no Ray: every task would start one."""
    direct = Direct(job)
    if settings.engine == EngineName.DIRECT or job.plan.task_of:
        return direct
    return JoinedRay(direct, settings.ray_address) if settings.ray_address else PrivateRay(direct)


class WithFallback:
    """Holds the engine in use, and closes it."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def __enter__(self) -> "WithFallback":
        return self

    def __exit__(self, interruption: object, *_: object) -> None:
        self.engine.close(in_order=interruption is None)

    def attempt(self, work: Callable[[Engine, Evidence], Evidence], evidence: Evidence) -> Evidence:
        """launchcheck's own failure is never raised. It ends up in the evidence, and makes a note or `inconclusive`."""
        while True:
            try:
                return work(self.engine, evidence)
            except (ProcessError, OSError) as error:
                successor = self.engine.fall_back()
                if successor is None:
                    return replace(evidence, interrupted=str(error))
                self.engine, evidence = successor, replace(evidence, engine_reason=str(error))
