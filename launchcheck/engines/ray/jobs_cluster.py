"""The agents as actors in the Ray cluster that the job itself will use. This host need not be one of its nodes."""

import contextlib
from dataclasses import replace

from launchcheck.agent.bundle import in_python, pack_sources
from launchcheck.engines.engine import AgentOf, Engine, Job, Messages
from launchcheck.engines.ray.driver import NO_STATISTICS
from launchcheck.engines.relay import Relay
from launchcheck.model.activity import Activity
from launchcheck.model.enums import EngineName
from launchcheck.model.errors import ProcessError
from launchcheck.model.messages import DRIVER, JoinCluster, LeaveCluster, Reserve
from launchcheck.model.plan import Plan
from launchcheck.model.ray_job import RayCluster, RayJob
from launchcheck.model.trial import RankEnvironment

_JOINING_SHARE = 0.4  # of the time
_BRIDGE_S, _LEAVE_S = 5.0, 15.0


class JobsCluster(Engine):
    name = EngineName.RAY

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._bridge: Relay | None = None
        self._has_joined = False

    def join(self, ray_job: RayJob, wants_gpus: bool) -> RayCluster:
        self.job.show(Activity("joining the job's Ray cluster"))
        plan, env = self.job.plan, self.job.environment.env
        try:
            argv = [*plan.wrappers, *in_python(ray_job.python, "launchcheck.agent.ray.bridge")]
            self._bridge = Relay(argv, {**env, **NO_STATISTICS}, _BRIDGE_S, self.job.environment.cwd)
            self.ask({DRIVER: JoinCluster(ray_job, pack_sources())}, self.job.left_s() * _JOINING_SHARE)
            cluster = self.ask({DRIVER: Reserve(wants_gpus)}, self.job.left_s() * _JOINING_SHARE)[DRIVER]
        except (ProcessError, OSError) as error:
            return RayCluster(failure=str(error))
        self._has_joined = True
        return cluster

    def serve(self, plan: Plan) -> None:
        """For the plan that has the cluster's ranks. Each agent has its node's environment already."""
        self.environments = dict.fromkeys(plan.hosts, RankEnvironment({}, "/", {}))
        self.launcher_agent = first = plan.hosts[0]
        self.job = replace(
            self.job, plan=plan, here=first, environment=self.environments[first], agent=AgentOf(self, first)
        )

    def deliver(self, messages: Messages, timeout_s: float, waits_for_all: bool = True) -> dict[str, object]:
        if self._bridge is None:
            raise ProcessError("Ray has not been joined")
        return self._bridge.deliver(messages, timeout_s, waits_for_all)

    def post(self, messages: Messages, timeout_s: float) -> dict[str, object]:
        return self.deliver(messages, timeout_s, waits_for_all=False)

    def close(self, in_order: bool = True) -> None:
        bridge, self._bridge = self._bridge, None
        if bridge is None:
            return
        with contextlib.closing(bridge), contextlib.suppress(ProcessError):
            if in_order and self._has_joined:
                bridge.deliver({DRIVER: LeaveCluster()}, _LEAVE_S)
