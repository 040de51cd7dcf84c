"""The agents as Ray actors.

Ray is never imported in launchcheck's own process, which later becomes the job: a relay process (ray_relay.py) is
Ray's driver. A private Ray's head lives wholly under that process's supervisor, and each other node under the supervisor of
its host's direct agent, which ends it when the pipe closes or falls silent.
"""

import importlib.util
import os
import re
import resource
import sys
import time
from collections.abc import Mapping, Sequence

from launchcheck.agent.bundle import own_python
from launchcheck.agent.process.supervised import ProcessError
from launchcheck.engines.connection import Connection, Messages, Relay

_PRIVATE = {
    "RAY_AUTH_MODE": "token",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # skips a route lookup toward a public address
    "RAY_worker_niceness": "0",  # the ranks inherit it
    "RAY_memory_monitor_refresh_ms": "0",  # Ray would kill the agent on a host that is short of memory
    "RAY_enable_metrics_collection": "0",
    "RAY_prestart_worker_first_driver": "0",
}
_SET_BY_RAY = re.compile(r"RAY_|\w+_VISIBLE_DEVICES$|OMP_NUM_THREADS$")
_LEAST_LIMIT = 256
_NO_STATISTICS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": ""}


def _relay(env: Mapping[str, str], *arguments: str) -> Relay:
    if importlib.util.find_spec("ray") is None:
        raise ProcessError("Ray is not installed beside launchcheck")
    limits = {"-n": resource.RLIMIT_NOFILE} | ({"-u": resource.RLIMIT_NPROC} if os.geteuid() else {})
    for flag, name in limits.items():
        if 0 <= (limit := resource.getrlimit(name)[0]) < _LEAST_LIMIT:  # Ray would hang, not fail
            raise ProcessError(f"ulimit {flag} is {limit}, too low for Ray")
    return Relay([*own_python("launchcheck.engines.ray.relay"), *arguments], {**env, **_NO_STATISTICS})


def join(address: str, hosts: Sequence[str], here: str, timeout_s: float) -> tuple[Relay, Messages]:
    """An actor on each of these hosts of the user's cluster, and their greetings."""
    deadline = time.monotonic() + timeout_s
    # The user's HOME and RAY_ variables are kept: the cluster's token is there.
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    relay = _relay({"RAY_TMPDIR": os.environ.get("TMPDIR", "/tmp")} | env, "join", address)
    try:
        relay.wait_until_ready(timeout_s)
        messages = {host: {"do": "connect", "name": host, "travels": host != here} for host in hosts}
        greetings = _greeted(relay.ask(messages, deadline - time.monotonic()))
        for greeting in greetings.values():
            greeting["env"] = {name: value for name, value in greeting["env"].items() if not _SET_BY_RAY.match(name)}
        return relay, greetings
    except BaseException:
        relay.close()
        raise


def _greeted(answers: Messages) -> Messages:
    for host, answer in answers.items():
        if "lost" in answer:
            raise ProcessError(f"{host}: {answer['lost']}")
    return answers


class Private:
    """A Ray for this check alone. It starts in the background, until `connect` is called."""

    def __init__(self, head_address: str = "127.0.0.1") -> None:
        env = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH", "LANG", "LC_ALL") if name in os.environ}
        own = {"RAY_AUTH_TOKEN": os.urandom(32).hex(), "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        self._env = env | _PRIVATE | _NO_STATISTICS | own
        self.relay = _relay(self._env, "start", head_address)

    def connect(self, here: str, others: Mapping[str, str], pipes: Connection | None, timeout_s: float) -> None:
        """`others` gives each other host's address. They need launchcheck's Python and its Ray at the same paths."""
        deadline = time.monotonic() + timeout_s
        head = self.relay.wait_until_ready(timeout_s)["address"]
        if others and pipes:
            node = own_python("launchcheck.engines.ray.node")
            orders = {
                host: {"do": "employ", "argv": [*node, head, address, host], "env": self._env}
                for host, address in others.items()
            }
            _greeted(pipes.ask(orders, timeout_s))
            while missing := [
                host
                for host, answer in self.relay.ask({host: {"do": "find", "name": host} for host in others}, 1).items()
                if "lost" in answer
            ]:
                for host, answer in pipes.ask({host: {"do": "look_at_helper"} for host in missing}, timeout_s).items():
                    if answer or time.monotonic() > deadline:
                        raise ProcessError(f"it did not start on {host}: {next(iter(answer.values()), 'time ran out')}")
                time.sleep(0.05)
        messages = {host: {"do": "connect", "name": host, "travels": False} for host in (here, *others)}
        _greeted(self.relay.ask(messages, deadline - time.monotonic()))
