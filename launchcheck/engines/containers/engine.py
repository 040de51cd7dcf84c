"""One container on each host serves the whole check, so the runtime's start is paid for once."""

import os
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

from launchcheck.engines.containers.way_in import pipe_into, take_images_command
from launchcheck.engines.direct.boot import boot_command, boot_script, pipe_to
from launchcheck.engines.direct.engine import Direct
from launchcheck.engines.engine import AgentOf, Job
from launchcheck.engines.inheritance import forwarded
from launchcheck.engines.sites.container import InContainer
from launchcheck.engines.sites.site import Here, Site
from launchcheck.engines.sites.srun import Srun
from launchcheck.model.activity import Activity
from launchcheck.model.container import Container, Runtime
from launchcheck.model.errors import ProcessError
from launchcheck.model.evidence import Evidence
from launchcheck.model.messages import Greeting, Lost, OpenPipe
from launchcheck.model.plan import Plan, RemoteLaunch, SiteKind
from launchcheck.model.trial import RankEnvironment
from launchcheck.plan.interpreter import is_python

_OUTSIDE = "the agent outside the container"  # no host has such a name
_PYTHONS = ("python3", "python", "/opt/conda/bin/python", "/opt/venv/bin/python", "/usr/bin/python3")
_NO_SHELL = re.compile(
    r"/bin/sh\W*: (stat /bin/sh: )?no such file|`/bin/sh` not found|no /bin/sh|/bin/sh.{0,40}no such file",
    re.IGNORECASE,
)
_STARTS_SHARE = 0.6  # of the time
_CONNECT_S = 15.0


class InContainers(Direct):
    def __init__(self, job: Job, container: Container) -> None:
        """`job` has the plan as far as the container."""
        super().__init__(job)
        self._container, self._outside = container, job
        self.environments = {}
        self.images_command: tuple[tuple[str, ...], tuple[str, ...]] = ((), ())
        self.unpacking_s: float | None = None

    def enter(self) -> dict[str, Lost]:
        """Starts an agent wherever the job starts a container. Returns why, for the hosts on which that failed."""
        container, job = self._container, self.job
        job.show(Activity("starting the job's container"))
        deadline = time.monotonic() + job.left_s() * _STARTS_SHARE
        hosts = job.plan.hosts if container.in_each_task else (job.here,)
        failed = dict.fromkeys(hosts, Lost("it does not exist"))
        if container.runtime != Runtime.PYXIS or container.options:
            failed = self._start(container, hosts, deadline)
        to_unpack = [host for host, loss in failed.items() if "does not exist" in loss.reason + loss.output]
        if container.unpacking_options and to_unpack:
            began = time.monotonic()
            again = self._start(replace(container, options=container.unpacking_options), to_unpack, deadline)
            failed = {host: loss for host, loss in failed.items() if host not in to_unpack} | again
            self.unpacking_s = time.monotonic() - began
        return failed

    def _start(self, container: Container, hosts: Sequence[str], deadline: float) -> dict[str, Lost]:
        pythons = self._pythons()
        failed = self._open(container, hosts, ["/bin/sh", "-c", boot_script(pythons)], deadline)
        # An image need not have a shell.
        without_shell = [host for host, loss in failed.items() if _NO_SHELL.search(loss.output)]
        others = {host: loss for host, loss in failed.items() if host not in without_shell}
        return others | self._open(container, without_shell, boot_command(pythons[0]), deadline)

    def _pythons(self) -> list[str]:
        """The job's own is likeliest to be there."""
        program = self.job.plan.program
        word = program.name if program else ""
        if is_python(word):
            return [word, *_PYTHONS]
        return [os.path.join(os.path.dirname(word), "python3"), *_PYTHONS] if word.startswith("/") else list(_PYTHONS)

    def _open(
        self, container: Container, hosts: Sequence[str], argv: Sequence[str], deadline: float
    ) -> dict[str, Lost]:
        requests = {host: self._request(container, host, argv) for host in hosts}
        replies = self.deliver(requests, deadline - time.monotonic())
        for host, reply in replies.items():
            if isinstance(reply, Greeting):
                self.images_command = take_images_command(reply.env)
                self.environments[host] = RankEnvironment(reply.env, reply.cwd, reply.limits)
                self._connected.append(host)
        return {host: reply for host, reply in replies.items() if isinstance(reply, Lost)}

    def _request(self, container: Container, host: str, argv: Sequence[str]) -> OpenPipe:
        plan, environment = self._outside.plan, self._outside.environment
        via: Site = Here()
        exports: Mapping[str, str] = {}
        if container.runtime == Runtime.PYXIS:
            via = Srun(container.command, self._slurm_names.get(host, host))
        elif plan.remote and (host != self.job.here or plan.remote.kind == SiteKind.SRUN):
            via = self._site(plan.remote, host, _CONNECT_S)
            exports = {} if plan.remote.kind == SiteKind.SRUN else forwarded(plan, environment.env)
        return pipe_into(InContainer(container, via), argv, environment, exports)

    def serve(self, plan: Plan) -> None:
        """For the whole plan, once that has been made from within."""
        container = plan.container_run
        self.job = replace(self.job, plan=plan)
        if container and container.runs_launcher_outside:
            self.launcher_agent = _OUTSIDE
        else:
            self.launcher_agent = next(iter(self.environments))
            self.job = replace(self.job, environment=self.environments[self.launcher_agent])
        self.job = replace(self.job, agent=AgentOf(self, next(iter(self.environments))))

    def reach_other_hosts(self, evidence: Evidence) -> Evidence:
        return evidence if self._container.in_each_task else super().reach_other_hosts(evidence)

    def _connect(
        self, remote: RemoteLaunch, hosts: Sequence[str], connect_s: float, timeout_s: float
    ) -> dict[str, object]:
        if self._container.in_each_task:  # an agent that is lost is not started again
            raise ProcessError(f"the agent in the container on {hosts[0]}: {self.first_loss}")
        return super()._connect(remote, hosts, connect_s, timeout_s)

    def _pipe(self, remote: RemoteLaunch, host: str, connect_s: float, pythons: Sequence[str]) -> OpenPipe:
        """A launcher inside the container reaches the other hosts from there, with the container's own ssh."""
        site = InContainer(self._container)
        request = pipe_to(self._site(remote, host, connect_s, site), pythons, self._outside.environment)
        return replace(request, undo=tuple(site.undo()))
