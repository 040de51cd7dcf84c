"""Ray's driver: pins an agent to each host as an actor, and relays messages to them."""

import functools
import gc
import socket
import sys
from collections.abc import Callable
from typing import Any

from launchcheck.agent.agent import Message
from launchcheck.agent.bundle import HOME, UNPACK, pack
from launchcheck.agent.host.network import resolve
from launchcheck.engines.connection import Messages, serve
from launchcheck.engines.ray.node import private_options, wait_briefly_for_the_raylet
from launchcheck.model.redaction import shortened


def _actor_class() -> type:
    class LaunchcheckAgent:
        """Defined here so that it travels by value: a cluster's workers need not have launchcheck installed."""

        def __init__(self, unpack: str, bundle: str | None) -> None:
            self._unpacked = {"bundle": bundle}
            exec(unpack, self._unpacked)
            from launchcheck.agent.agent import Agent

            self._agent = Agent()

        def handle(self, message: dict[str, Any]) -> dict[str, Any]:
            return self._agent.handle(message)

    return LaunchcheckAgent


class _Actors:
    def __init__(self, ray: Any) -> None:
        self._ray = ray
        self._class = ray.remote(_actor_class())
        self._actors: dict[str, Any] = {}
        self._bundle = functools.cache(pack)

    def _node_ids(self) -> dict[str, str]:
        """By every name that a node goes by. The first has the last word."""
        nodes = [node for node in reversed(self._ray.nodes()) if node["Alive"]]
        ids = {node["NodeManagerHostname"].partition(".")[0]: node["NodeID"] for node in nodes}
        for key in ("NodeManagerAddress", "NodeManagerHostname", "NodeName"):
            ids |= {node[key]: node["NodeID"] for node in nodes}
        return ids

    def _connect(self, host: str, node_id: str, travels: bool) -> None:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        actor = self._class.options(num_cpus=0, scheduling_strategy=NodeAffinitySchedulingStrategy(node_id, soft=False))
        source = (UNPACK, self._bundle()) if travels else (f"import sys; sys.path.insert(0, {HOME!r})", None)
        self._actors[host] = actor.remote(*source)

    def ask(self, messages: Messages, timeout_s: float) -> Messages:
        node_ids = functools.cache(self._node_ids)
        answers: Messages = {}
        calls = {}
        for host, message in messages.items():
            if message["do"] in ("find", "connect"):
                name = message["name"]
                node_id = node_ids().get(name) or (message.get("travels") and node_ids().get(resolve(name) or ""))
                if not node_id or message["do"] == "find":
                    answers[host] = {} if node_id else {"lost": "it is not a node of that cluster"}
                    continue
                self._connect(host, node_id, message["travels"])
                message = {"do": "greet"}
            calls[host] = self._actors[host].handle.remote(message)
        ready = (
            set(self._ray.wait(list(calls.values()), num_returns=len(calls), timeout=max(0, timeout_s))[0])
            if calls
            else ()
        )
        for host, call in calls.items():
            try:
                answers[host] = self._ray.get(call) if call in ready else {"lost": f"no answer in {timeout_s:.0f} s"}
            except self._ray.exceptions.RayError as error:
                answers[host] = {"lost": shortened(str(error).strip().splitlines()[-1], 300)}
        return answers


def _start() -> tuple[Message, Callable[[Messages, float], Messages]]:
    gc.set_threshold(100_000)  # importing Ray makes many objects and no garbage
    role, address = sys.argv[1:]
    options = private_options() if role == "start" else {}
    import ray

    if role == "start":
        wait_briefly_for_the_raylet()
        hidden = {f"_{name}": options.pop(name) for name in ("plasma_directory", "temp_dir")}
        options |= hidden | {
            "_node_ip_address": address,
            "_node_name": socket.gethostname(),
            "include_dashboard": False,
        }
    context = ray.init(address="local" if role == "start" else address, log_to_driver=False, **options)
    return {"address": context.address_info["gcs_address"]}, _Actors(ray).ask


def main() -> None:
    serve(_start)
