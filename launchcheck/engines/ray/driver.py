"""Starts the relay that is Ray's driver, and has it place actors. Both kinds of Ray begin so."""

import importlib.util
import os
import resource
from collections.abc import Mapping

from launchcheck.agent.bundle import own_python
from launchcheck.engines.engine import Job
from launchcheck.engines.relay import Relay
from launchcheck.model.errors import ProcessError
from launchcheck.model.messages import Failed, Lost

NO_STATISTICS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": ""}
_LEAST_LIMIT = 256
_LONGEST_START_S = 30.0


def start_driver(env: Mapping[str, str], *arguments: str) -> Relay:
    if importlib.util.find_spec("ray") is None:
        raise ProcessError("Ray is not installed beside launchcheck")
    limits = {"-n": resource.RLIMIT_NOFILE}
    if os.geteuid() != 0:
        limits["-u"] = resource.RLIMIT_NPROC
    for flag, name in limits.items():
        if 0 <= (limit := resource.getrlimit(name)[0]) < _LEAST_LIMIT:  # Ray would hang, not fail
            raise ProcessError(f"ulimit {flag} is {limit}, too low for Ray")
    return Relay([*own_python("launchcheck.engines.ray.relay"), *arguments], {**env, **NO_STATISTICS})


def time_to_start_s(job: Job) -> float:
    """At least half of what is left is kept for the engine that would take over."""
    return min(_LONGEST_START_S + len(job.plan.hosts) / 8, job.left_s() / 2)


def failures_in(replies: Mapping[str, object]) -> dict[str, str]:
    """The reason, by host."""
    return {host: reply.reason for host, reply in replies.items() if isinstance(reply, Lost | Failed)}
