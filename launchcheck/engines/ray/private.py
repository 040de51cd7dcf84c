"""The agents as actors in a Ray that is started for this check alone.

Its head lives wholly under the driver's supervisor. On other hosts the direct engine's agents come first: they serve the
survey and the inspection, and then each starts its host's node of Ray, which ends when their pipe closes or falls silent.
A host on which Ray fails goes on with that agent.
"""

import contextlib
import os
import socket
import sys
import time
from collections.abc import Collection, Mapping
from dataclasses import replace

from launchcheck.agent.agent import Agent
from launchcheck.agent.bundle import own_python
from launchcheck.analysis.case import Case
from launchcheck.analysis.interfaces import failed_connections, working
from launchcheck.engines.direct.engine import Direct
from launchcheck.engines.engine import Engine, Messages
from launchcheck.engines.ray.driver import NO_STATISTICS, failures_in, start_driver, time_to_start_s
from launchcheck.engines.relay import Relay
from launchcheck.model.activity import Activity
from launchcheck.model.enums import EngineName
from launchcheck.model.errors import ProcessError
from launchcheck.model.evidence import Evidence
from launchcheck.model.messages import (
    CheckHelper,
    FindRayNode,
    PlaceActor,
    Prepare,
    StartHelper,
    StopHelper,
)
from launchcheck.model.trial import TrialSpec
from launchcheck.model.words import host_ranges

_PRIVATE = {
    "RAY_AUTH_MODE": "token",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # skips a route lookup toward a public address
    "RAY_worker_niceness": "0",  # the ranks inherit it
    "RAY_memory_monitor_refresh_ms": "0",  # Ray would kill the agent on a host that is short of memory
    "RAY_enable_metrics_collection": "0",
    "RAY_prestart_worker_first_driver": "0",
    # The raylet often tries its object store a moment too early, and would then sleep for a second. The 10 s in all stay.
    "RAY_raylet_client_connect_timeout_milliseconds": "10",
    "RAY_raylet_client_num_connect_attempts": "1000",
}
_LOOPBACK = "127.0.0.1"
_EARLY_AGENT = "the launcher's agent"  # no host has such a name
_STOP_NODES_S = 30.0


class PrivateRay(Engine):
    name = EngineName.RAY

    def __init__(self, direct: Direct) -> None:
        super().__init__(direct.job)
        self._direct = direct
        self.environments = direct.environments
        env = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH", "LANG", "LC_ALL") if name in os.environ}
        own = {"RAY_AUTH_TOKEN": os.urandom(32).hex(), "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        self._env = env | _PRIVATE | NO_STATISTICS | own
        self._driver: Relay | None = None  # it may still be starting
        self._on_ray: set[str] = set()  # the hosts that have an actor
        self._without_ray: dict[str, str] = {}  # those on which it failed, and why
        self._failing: dict[str, str] = {}  # the same, until `fall_back` has dealt with them
        self._is_needed = False
        self._early_agent = Agent()

    def warm_up(self) -> None:
        with contextlib.suppress(ProcessError, OSError):
            self._driver = start_driver(self._env, "start", _LOOPBACK)

    def reach_other_hosts(self, evidence: Evidence) -> Evidence:
        return self._direct.reach_other_hosts(evidence)

    def before_ranks(self, evidence: Evidence, spec: TrialSpec) -> None:
        """While Ray still starts, the launcher is run from this process. Its ranks wait for the actor to take them over."""
        self._is_needed = True
        self.launcher_agent, self.starts_launcher_early = self.job.here, False
        if self._on_ray:
            return
        if self._driver and spec.launcher_argv:
            self.launcher_agent, self.starts_launcher_early = _EARLY_AGENT, True
        else:
            addresses, self._without_ray = _addresses(evidence)
            self._place_actors(addresses)

    def deliver(self, messages: Messages, timeout_s: float, waits_for_all: bool = True) -> dict[str, object]:
        others = {agent: message for agent, message in messages.items() if agent != _EARLY_AGENT}
        needs_an_actor = self._is_needed and any(isinstance(message, Prepare) for message in others.values())
        if needs_an_actor and not self._on_ray:
            self._place_actors({})
        replies: dict[str, object] = {}
        if self._driver and self._on_ray:
            for_actors = {host: message for host, message in others.items() if host in self._on_ray}
            replies |= self._driver.deliver(for_actors, timeout_s, waits_for_all)
        replies |= self._direct.deliver({host: others[host] for host in others if host not in self._on_ray}, timeout_s)
        if _EARLY_AGENT in messages:
            replies[_EARLY_AGENT] = self._early_agent.handle(messages[_EARLY_AGENT])
        return replies

    def post(self, messages: Messages, timeout_s: float) -> dict[str, object]:
        return self.deliver(messages, timeout_s, waits_for_all=False)

    def _place_actors(self, addresses: Mapping[str, str]) -> None:
        """`addresses` is empty for a job on this host alone."""
        self.job.show(Activity("starting Ray"))
        here, timeout_s = self.job.here, time_to_start_s(self.job)
        deadline = time.monotonic() + timeout_s
        others = {host: address for host, address in addresses.items() if host != here}
        self._need_another_host(others)
        driver = self._driver = self._driver or start_driver(self._env, "start", addresses.get(here, _LOOPBACK))
        head_address = driver.wait_until_ready(timeout_s)
        if others:
            self._go_without_ray(self._start_nodes(driver, head_address, others, deadline))
            self._need_another_host(others)
            deadline = time.monotonic() + time_to_start_s(self.job)  # a node that hung may have used it all up
        hosts = [host for host in (here, *others) if host not in self._without_ray]
        failures = failures_in(driver.deliver(dict.fromkeys(hosts, PlaceActor(False)), deadline - time.monotonic()))
        if here in failures:
            raise ProcessError(f"{here}: {failures[here]}")
        self._go_without_ray(failures)
        self._need_another_host(others)
        self._on_ray = set(hosts) - failures.keys()

    def _need_another_host(self, others: Collection[str]) -> None:
        """Ray is given up for all hosts when this one alone would be left with it."""
        if self._without_ray and self._without_ray.keys() >= set(others):
            raise ProcessError(self._first_reason)

    @property
    def _first_reason(self) -> str:
        return f"it failed on {host_ranges(self._without_ray)}: {next(iter(self._without_ray.values()))}"

    def _go_without_ray(self, reasons: Mapping[str, str]) -> None:
        """These hosts go on with the direct engine's agents, which have been there all along."""
        self._without_ray |= reasons
        self._on_ray -= reasons.keys()
        self._direct.deliver(dict.fromkeys(reasons, StopHelper()), _STOP_NODES_S)

    def _start_nodes(self, driver: Relay, head: str, addresses: Mapping[str, str], deadline: float) -> dict[str, str]:
        """Returns why, for the hosts on which none starts. They need launchcheck's Python and Ray at the same paths as here."""
        node, timeout_s = own_python("launchcheck.engines.ray.node"), deadline - time.monotonic()
        requests = {host: StartHelper((*node, head, address, host), self._env) for host, address in addresses.items()}
        failures = failures_in(self._direct.deliver(requests, timeout_s))
        while True:
            awaited = [host for host in addresses if host not in failures]
            missing = failures_in(driver.deliver(dict.fromkeys(awaited, FindRayNode()), 1))
            if not missing or time.monotonic() > deadline:
                return failures | dict.fromkeys(missing, "time ran out before it had started")
            failures |= failures_in(self._direct.deliver(dict.fromkeys(missing, CheckHelper()), timeout_s))
            time.sleep(0.05 + len(addresses) / 1000)

    def with_losses(self, evidence: Evidence) -> Evidence:
        lost = self.new_losses(evidence)
        if still_there := self._direct.answering(lost.keys() & self._on_ray):  # so it is Ray that failed on them
            self._failing = {host: lost[host].reason for host in still_there}
            raise ProcessError(next(iter(self._failing.values())))
        absences = (*evidence.absences, *self._direct.look_for(lost))
        return replace(
            evidence,
            absences=absences,
            engine_reason=self._first_reason if self._without_ray else evidence.engine_reason,
        )

    def fall_back(self) -> Engine | None:
        if not self._is_needed:
            return None  # it was the direct engine that failed
        failing, self._failing = self._failing, {}
        with contextlib.suppress(ProcessError, OSError):
            if failing and self.job.here not in failing and len(self._on_ray) > len(failing) + 1:
                self._go_without_ray(failing)
                self.lost = {host: loss for host, loss in self.lost.items() if host not in failing}
                return self
        self._stop()
        self._direct.lost |= {host: loss for host, loss in self.lost.items() if host not in {*failing, self.job.here}}
        with contextlib.suppress(ProcessError, OSError):
            self._direct.deliver(dict.fromkeys(self.environments.keys() - {self.job.here}, StopHelper()), _STOP_NODES_S)
        return self._direct

    def _stop(self) -> None:
        try:
            self._early_agent.close()
        finally:
            if self._driver:
                self._driver.close()

    def close(self, in_order: bool = True) -> None:
        try:
            self._stop()
        finally:
            self._direct.close(in_order)


def _addresses(evidence: Evidence) -> tuple[dict[str, str], dict[str, str]]:
    """For Ray on several hosts: where each is reached, this one included; and why, for those that cannot take part."""
    here, absent = evidence.nodes[0].host, {each.host for each in evidence.absences}
    others = [host for host in evidence.plan.other_hosts if host not in absent]
    case = Case(evidence)
    known = {host: endpoint.address for host, endpoint in working(case).items()} if others else {}
    left_out = {host: "it has no address" for host in others if host not in known}
    for miss in failed_connections(case):  # only the way to the head matters
        if here in (miss.source, miss.target) and not miss.instead:
            left_out[miss.target if miss.source == here else miss.source] = f"it has no connection with {here}"
    addresses = {host: known[host] for host in others if host not in left_out}
    if addresses:  # the job may have no rank here
        addresses[here] = known.get(here) or _own_address_toward(next(iter(addresses.values())))
    return addresses, left_out


def _own_address_toward(address: str) -> str:
    """Only the route is looked up: nothing is sent."""
    with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, socket.SOCK_DGRAM) as lookup:
        lookup.connect((address, 9))
        return str(lookup.getsockname()[0])
