"""Starts a node of the private Ray, with nothing that launchcheck does not use. It runs in a supervisor's scratch folder."""

import inspect
import os
import re
import signal
import sys
import threading
import time
from collections.abc import Collection
from typing import Any

from launchcheck.model.words import ending

_SMALLEST_OBJECT_STORE_BYTES = 80 * 2**20
_IDLE = '/bin/sh -c "exec sleep 1000000"'  # the raylet adds arguments, and ends when an agent does
_UNUSED_PORT = "1"  # with a port given, the raylet does not wait to be told of one
_HELPERS = ("start_api_server", "start_monitor", "start_log_monitor")
# What Ray tells its raylet of the agents, and what it is told here instead.
_AGENT_FLAGS = {
    "--metrics-agent-port": _UNUSED_PORT,
    "--metrics_export_port": _UNUSED_PORT,
    "--runtime_env_agent_port": _UNUSED_PORT,
    "--dashboard_agent_command": _IDLE,
    "--runtime_env_agent_command": _IDLE,
}


def private_options() -> dict[str, Any]:
    """Call it before Ray is imported. The names are those of `RayParams`."""
    scratch = os.getcwd()
    os.environ.update(HOME=scratch, TMPDIR=scratch, RAY_TMPDIR=scratch)
    with open(
        "ray_bootstrap_config.yaml", "w"
    ) as file:  # without it, Ray asks the cloud metadata addresses where it runs
        file.write("{}\n")
    _leave_out_helpers()
    return {
        "num_cpus": 1,
        "num_gpus": 0,
        "object_store_memory": _SMALLEST_OBJECT_STORE_BYTES,
        "plasma_directory": scratch,  # /dev/shm may be small, and is the job's
        "temp_dir": os.path.join(scratch, "r"),  # Ray opens this folder to every user; the one above keeps them out
    }


def _end_with(process: Any, name: str) -> None:
    """Ray would wait for it for half a minute."""
    os.write(2, f"Ray's {name} {ending(process.wait())}\n".encode())
    os._exit(1)


def _require(present: Collection[str], *targets: str) -> None:
    """A patch to Ray's private API that missed its target would let Ray call outside, or listen without a token."""
    from ray import __version__

    if missing := [target for target in targets if target not in present]:
        sys.exit(f"launchcheck cannot keep Ray {__version__} private: it has no {', '.join(missing)}")


def _leave_out_helpers() -> None:
    """Ray has no switch for these processes. The dashboard's is the one that calls outside, and the agents listen."""
    from ray._private import services
    from ray._private.node import Node

    _require(dir(Node), *_HELPERS)
    _require(dir(services), "start_ray_process", "start_raylet")
    _require(re.findall(r"--[\w-]+", inspect.getsource(services.start_raylet)), *_AGENT_FLAGS)
    for helper in _HELPERS:
        setattr(Node, helper, lambda *_, **__: None)
    start_process = services.start_ray_process
    changes = _AGENT_FLAGS | {"--dashboard_agent_listen_port": _UNUSED_PORT}

    def without_agents(command: list[str], kind: str, *arguments: Any, **options: Any) -> Any:
        if kind == "raylet":
            flags = {word.partition("=")[0]: word for word in command}
            command = list((flags | {flag: f"{flag}={value}" for flag, value in changes.items()}).values())
        started = start_process(command, kind, *arguments, **options)
        if kind in ("raylet", "gcs_server"):
            threading.Thread(target=_end_with, args=(started.process, kind), daemon=True).start()
        return started

    services.start_ray_process = without_agents


def wait_briefly_for_the_raylet() -> None:
    """Ray looks once for its own node, and if that is too early sleeps for a whole second."""
    from ray._private import services

    _require(dir(services), "get_node", "GcsClient")
    get_node = services.get_node

    def when_it_is_there(gcs_address: str, node_id: str) -> Any:
        client, give_up = services.GcsClient(address=gcs_address), time.monotonic() + 10
        while not client.get_all_node_info() and time.monotonic() < give_up:
            time.sleep(0.01)
        return get_node(gcs_address, node_id)

    services.get_node = when_it_is_there


def main() -> None:
    head, address, name = sys.argv[1:]
    options = private_options()
    from ray._private.node import Node
    from ray._private.parameter import RayParams
    from ray._private.resource_isolation_config import ResourceIsolationConfig

    # `ray start --address` would look up a route toward a public address, and leave processes that outlive it.
    parameters = RayParams(
        gcs_address=head,
        node_ip_address=address,
        node_name=name,
        resource_isolation_config=ResourceIsolationConfig(),
        **options,
    )
    Node(parameters, head=False, shutdown_at_exit=False, spawn_reaper=False)
    signal.pause()
