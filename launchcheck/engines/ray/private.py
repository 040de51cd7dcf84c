"""The agents as actors in a Ray that is started for this check alone.

Its head lives wholly under the driver's supervisor. On other hosts the direct engine's agents come first: they serve the
survey and the inspection, and then each starts its host's node of Ray, which ends when their pipe closes or falls silent.
"""

import contextlib
import os
import socket
import sys
import time
from collections.abc import Mapping
from dataclasses import replace

from launchcheck.agent.agent import Agent
from launchcheck.agent.bundle import own_python
from launchcheck.analysis.case import Case
from launchcheck.analysis.interfaces import working
from launchcheck.engines.direct.engine import Direct
from launchcheck.engines.engine import Engine, Messages
from launchcheck.engines.ray.driver import NO_STATISTICS, insist_on, place_actors, start_driver, time_to_start_s
from launchcheck.engines.relay import Relay
from launchcheck.model.activity import Activity
from launchcheck.model.enums import EngineName
from launchcheck.model.errors import ProcessError
from launchcheck.model.evidence import Evidence
from launchcheck.model.messages import (
    CheckHelper,
    Failed,
    FindRayNode,
    Lost,
    PlaceActor,
    Prepare,
    StartHelper,
    StopHelper,
)
from launchcheck.model.trial import TrialSpec

_PRIVATE = {
    "RAY_AUTH_MODE": "token",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # skips a route lookup toward a public address
    "RAY_worker_niceness": "0",  # the ranks inherit it
    "RAY_memory_monitor_refresh_ms": "0",  # Ray would kill the agent on a host that is short of memory
    "RAY_enable_metrics_collection": "0",
    "RAY_prestart_worker_first_driver": "0",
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
        self._actors: Relay | None = None  # the same, once they are placed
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
        if self._actors:
            return
        if self._driver and spec.launcher_argv:
            self.launcher_agent, self.starts_launcher_early = _EARLY_AGENT, True
        else:
            self._place_actors(_addresses(evidence))

    def deliver(self, messages: Messages, timeout_s: float) -> dict[str, object]:
        others = {agent: message for agent, message in messages.items() if agent != _EARLY_AGENT}
        needs_an_actor = self._is_needed and any(isinstance(message, Prepare) for message in others.values())
        if needs_an_actor and not self._actors:
            self._place_actors({})
        replies = (self._actors or self._direct).deliver(others, timeout_s)
        if _EARLY_AGENT in messages:
            replies[_EARLY_AGENT] = self._early_agent.handle(messages[_EARLY_AGENT])
        return replies

    def _place_actors(self, addresses: Mapping[str, str]) -> None:
        """`addresses` is empty for a job on this host alone."""
        self.job.show(Activity("starting Ray"))
        timeout_s = time_to_start_s(self.job)
        deadline = time.monotonic() + timeout_s
        others = {host: address for host, address in addresses.items() if host != self.job.here}
        driver = self._driver = self._driver or start_driver(
            self._env, "start", addresses.get(self.job.here, _LOOPBACK)
        )
        head_address = driver.wait_until_ready(timeout_s)
        if others:
            self._start_nodes(driver, head_address, others, deadline)
        requests = dict.fromkeys((self.job.here, *others), PlaceActor(sends_source=False))
        place_actors(driver, requests, deadline - time.monotonic())
        self._actors = driver

    def _start_nodes(self, driver: Relay, head_address: str, addresses: Mapping[str, str], deadline: float) -> None:
        """The hosts need launchcheck's Python and its Ray at the same paths as here."""
        node, timeout_s = own_python("launchcheck.engines.ray.node"), deadline - time.monotonic()
        requests = {
            host: StartHelper((*node, head_address, address, host), self._env) for host, address in addresses.items()
        }
        insist_on(self._direct.deliver(requests, timeout_s))
        while True:
            found = driver.deliver(dict.fromkeys(addresses, FindRayNode()), 1)
            missing = [host for host, reply in found.items() if isinstance(reply, Lost)]
            if not missing:
                return
            for host, reply in self._direct.deliver(dict.fromkeys(missing, CheckHelper()), timeout_s).items():
                if isinstance(reply, Lost | Failed):
                    raise ProcessError(f"it did not start on {host}: {reply.reason}")
            if time.monotonic() > deadline:
                raise ProcessError(f"it did not start on {missing[0]}: time ran out")
            time.sleep(0.05)

    def with_losses(self, evidence: Evidence) -> Evidence:
        if self.lost and self._actors and self._direct.all_answer(self.lost):
            raise ProcessError(self.first_loss)  # the hosts are there, so it is Ray that failed
        return replace(evidence, absences=(*evidence.absences, *self._direct.look_for(self.lost)))

    def fall_back(self) -> Engine | None:
        if not self._is_needed:
            return None  # it was the direct engine that failed
        self._stop()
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


def _addresses(evidence: Evidence) -> dict[str, str]:
    """For Ray on several hosts: where each is reached, this one included."""
    others, here = evidence.plan.other_hosts, evidence.nodes[0].host
    if not others:
        return {}
    if evidence.survey and any(not miss.instead for miss in evidence.survey.misses):
        raise ProcessError("some of the hosts do not reach each other")
    addresses = {host: address for host, (_, address) in working(Case(evidence)).items()}
    if not addresses.keys() >= set(others):
        raise ProcessError("a host has no address")
    if here not in addresses:  # the job has no rank here
        addresses[here] = _own_address_toward(addresses[others[0]])
    return addresses


def _own_address_toward(address: str) -> str:
    """Only the route is looked up: nothing is sent."""
    with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, socket.SOCK_DGRAM) as lookup:
        lookup.connect((address, 9))
        return str(lookup.getsockname()[0])
