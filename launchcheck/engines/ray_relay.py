"""Ray's driver: starts the agent as an actor on this host and relays messages to it."""

import os
import socket
import sys
from collections.abc import Callable
from typing import Any

from launchcheck.node.agent import Message, serve

_SMALLEST_OBJECT_STORE_BYTES = 80 * 2**20


def _start_private(ray: Any) -> None:
    from ray._private.node import Node

    # ray.init has no switch for these three processes. The dashboard's is also the one that calls outside.
    for unused in ("start_api_server", "start_monitor", "start_log_monitor"):
        setattr(Node, unused, lambda *_, **__: None)
    ray.init(
        address="local",
        num_cpus=1,
        num_gpus=0,
        object_store_memory=_SMALLEST_OBJECT_STORE_BYTES,
        include_dashboard=False,
        log_to_driver=False,
        _node_ip_address="127.0.0.1",
        _temp_dir=os.environ["RAY_TMPDIR"],
    )


def _connect() -> Callable[[Message], Message]:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    home = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))

    class LaunchcheckAgent:
        """Defined here so that it travels by value: a cluster's workers need not have launchcheck installed."""

        def __init__(self) -> None:
            sys.path.insert(0, home)
            from launchcheck.node.agent import Agent

            self._agent = Agent()

        def handle(self, message: Message) -> Message:
            return self._agent.handle(message)

    if sys.argv[1]:
        ray.init(address=sys.argv[1], log_to_driver=False)
    else:
        _start_private(ray)
    here = [node for node in ray.nodes() if node["Alive"] and node["NodeManagerHostname"] == socket.gethostname()]
    if not here:
        sys.exit("this host is not a node of that cluster")
    pinned = NodeAffinitySchedulingStrategy(here[0]["NodeID"], soft=False)
    actor = ray.remote(LaunchcheckAgent).options(num_cpus=0, scheduling_strategy=pinned).remote()
    return lambda message: ray.get(actor.handle.remote(message))


def main() -> None:
    serve(_connect)
