"""The agents as actors in the user's own Ray cluster (--ray-address)."""

import contextlib
import os
import re
import time
from collections.abc import Sequence
from dataclasses import replace

from launchcheck.engines.direct.engine import Direct
from launchcheck.engines.engine import Engine, Messages
from launchcheck.engines.inheritance import add_hosts
from launchcheck.engines.ray.driver import failures_in, start_driver, time_to_start_s
from launchcheck.engines.relay import Relay
from launchcheck.logs.classify import is_unreachable
from launchcheck.model.activity import Activity
from launchcheck.model.enums import EngineName
from launchcheck.model.errors import ProcessError
from launchcheck.model.evidence import Evidence
from launchcheck.model.messages import DRIVER, Greeting, ListRayNodes, Names, PlaceActor
from launchcheck.model.network import MissingHost
from launchcheck.model.trial import TrialSpec
from launchcheck.model.words import count

_SET_BY_RAY = re.compile(r"RAY_|\w+_VISIBLE_DEVICES$|OMP_NUM_THREADS$")


class JoinedRay(Engine):
    name = EngineName.RAY

    def __init__(self, direct: Direct, address: str) -> None:
        """`direct` takes over if the cluster cannot be joined, and looks for hosts that are lost."""
        super().__init__(direct.job)
        self._direct, self._address = direct, address
        self._driver: Relay | None = None

    def deliver(self, messages: Messages, timeout_s: float, waits_for_all: bool = True) -> dict[str, object]:
        if self._driver is None:
            raise ProcessError("Ray has not been joined")
        return self._driver.deliver(messages, timeout_s, waits_for_all)

    def post(self, messages: Messages, timeout_s: float) -> dict[str, object]:
        return self.deliver(messages, timeout_s, waits_for_all=False)

    def _join(self, other_hosts: Sequence[str]) -> dict[str, object]:
        """Each actor's greeting. A job needs them all, and a cluster check only this host's."""
        self.job.show(Activity("starting Ray"))
        timeout_s = time_to_start_s(self.job)
        deadline = time.monotonic() + timeout_s
        self._driver = _driver_in(self._address)
        self._driver.wait_until_ready(timeout_s)
        requests = {host: PlaceActor(sends_source=host != self.job.here) for host in (self.job.here, *other_hosts)}
        replies = self._driver.deliver(requests, deadline - time.monotonic())
        for host, reason in failures_in(replies).items():
            if host == self.job.here or not self.job.plan.cluster_hosts:
                raise ProcessError(f"{host}: {reason}")
        return replies

    def reach_other_hosts(self, evidence: Evidence) -> Evidence:
        hosts = evidence.plan.other_hosts
        replies = self._join(hosts)
        self.job.show(Activity(f"asking {count(len(hosts), 'other host')}"))
        greetings = {host: _as_without_ray(reply) for host in hosts if isinstance(reply := replies[host], Greeting)}
        absences = tuple(MissingHost(host, reason) for host, reason in failures_in(replies).items())
        return add_hosts(self, replace(evidence, absences=absences), greetings, in_step=False)

    def before_ranks(self, evidence: Evidence, spec: TrialSpec) -> None:
        if self._driver is None:
            self._join(())

    def with_losses(self, evidence: Evidence) -> Evidence:
        # The user's cluster may have no sshd at all, so a refusal says nothing of a host.
        missing = [
            replace(each, refused=each.refused and is_unreachable(each.reason))
            for each in self._direct.look_for(self.new_losses(evidence))
        ]
        return replace(evidence, absences=(*evidence.absences, *missing))

    def fall_back(self) -> Engine | None:
        """Once the other hosts have been asked through Ray, it is too late: there may be no other way to them."""
        if len(self.environments) > 1:
            return None
        self._leave()
        return self._direct

    def _leave(self) -> None:
        if self._driver:
            self._driver.close()

    def close(self, in_order: bool = True) -> None:
        try:
            self._leave()
        finally:
            self._direct.close(in_order)


def _driver_in(address: str) -> Relay:
    """The user's HOME and RAY_ variables are kept: the cluster's token is there."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    return start_driver({"RAY_TMPDIR": os.environ.get("TMPDIR", "/tmp")} | env, "join", address)


def hosts_of(address: str, timeout_s: float) -> tuple[str, ...]:
    """The hosts of that cluster's live nodes. Raises ProcessError."""
    with contextlib.closing(_driver_in(address)) as driver:
        driver.wait_until_ready(timeout_s)
        reply = driver.deliver({DRIVER: ListRayNodes()}, timeout_s)[DRIVER]
    return reply.names if isinstance(reply, Names) else ()


def _as_without_ray(greeting: Greeting) -> Greeting:
    return replace(greeting, env={name: value for name, value in greeting.env.items() if not _SET_BY_RAY.match(name)})
