"""The agent as a Ray actor.

Ray is never imported in launchcheck's own process, which later becomes the job: a relay process (ray_relay.py) is
Ray's driver, and a private Ray lives wholly under that process's keeper.
"""

import importlib.util
import os
import secrets
import sys

from launchcheck.engines.connection import Piped
from launchcheck.node.processes import ProcessError, own_python

_PRIVATE = {
    "RAY_AUTH_MODE": "token",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # binds to loopback, and skips a route lookup toward a public address
    "RAY_worker_niceness": "0",  # the ranks inherit it
    "RAY_memory_monitor_refresh_ms": "0",  # Ray would kill the agent on a host that is short of memory
    "RAY_enable_metrics_collection": "0",
    "RAY_prestart_worker_first_driver": "0",
}
_NO_STATISTICS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": ""}


def connect(address: str | None, start_s: float) -> Piped:
    """Joins the cluster at `address`, or starts a private one."""
    if importlib.util.find_spec("ray") is None:
        raise ProcessError("Ray is not installed beside launchcheck")
    argv = [*own_python("launchcheck.engines.ray_relay"), address or ""]
    return Piped(argv, _joining_env if address else _private_env, start_s)


def _joining_env(scratch: str) -> dict[str, str]:
    """Keeps the user's HOME and RAY_ variables: the cluster's token is there."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    return env | _NO_STATISTICS | {"RAY_TMPDIR": os.environ.get("RAY_TMPDIR") or os.environ.get("TMPDIR", "/tmp")}


def _private_env(scratch: str) -> dict[str, str]:
    # Without this file in HOME, Ray asks the cloud metadata addresses where it runs.
    with open(os.path.join(scratch, "ray_bootstrap_config.yaml"), "w") as file:
        file.write("{}\n")
    env = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH", "LANG", "LC_ALL") if name in os.environ}
    own = {"HOME": scratch, "TMPDIR": scratch, "RAY_TMPDIR": scratch, "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    return env | _PRIVATE | _NO_STATISTICS | own | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
