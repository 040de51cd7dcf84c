"""Ray's driver: pins an agent to each host as an actor, and relays messages to them."""

import functools
import gc
import socket
import sys
from typing import Any

from launchcheck.agent.bundle import HOME, UNPACK, pack_sources
from launchcheck.agent.host.network import resolve
from launchcheck.agent.ray.actors import Calls, actor_class, on_node
from launchcheck.agent.ray.joining import join
from launchcheck.agent.rounds import Request
from launchcheck.engines.ray.node import private_options, wait_briefly_for_the_raylet
from launchcheck.engines.relay import Deliver, serve
from launchcheck.model.messages import (
    Done,
    FindRayNode,
    Greet,
    ListRayNodes,
    Lost,
    Names,
    Packed,
    PlaceActor,
    holds,
    pack,
    unpack,
)


class _Actors:
    def __init__(self, ray: Any) -> None:
        self._ray = ray
        self._class = ray.remote(actor_class())
        self._actors: dict[str, Any] = {}
        self._calls = Calls()
        self._bundle = functools.cache(lambda: ray.put(pack_sources()))  # once, for all hosts

    def _node_ids(self) -> dict[str, str]:
        """By every name that a node goes by. The first has the last word."""
        nodes = [node for node in reversed(self._ray.nodes()) if node["Alive"]]
        ids = {node["NodeManagerHostname"].partition(".")[0]: node["NodeID"] for node in nodes}
        for key in ("NodeManagerAddress", "NodeManagerHostname", "NodeName"):
            ids |= {node[key]: node["NodeID"] for node in nodes}
        return ids

    def _place(self, host: str, node_id: str, sends_source: bool) -> None:
        actor = on_node(self._class, node_id)
        if sends_source:
            self._actors[host] = actor.remote(UNPACK, self._bundle())
        else:
            self._actors[host] = actor.remote(f"import sys; sys.path.insert(0, {HOME!r})", None)

    def deliver(self, request: Request) -> dict[str, Packed]:
        node_ids = functools.cache(self._node_ids)
        no_node = pack(Lost("it is not a node of that cluster"))
        replies, calls = {}, {}
        for host, message in request.messages.items():
            if holds(message, FindRayNode):
                replies[host] = pack(Done()) if host in node_ids() else no_node
            elif holds(message, ListRayNodes):
                names = {node["NodeManagerHostname"] for node in self._ray.nodes() if node["Alive"]}
                replies[host] = pack(Names(tuple(names)))
            elif holds(message, PlaceActor):
                sends_source = unpack(message).sends_source
                node_id = node_ids().get(host)
                if node_id is None and sends_source:  # the user's cluster may know the host by its address alone
                    node_id = node_ids().get(resolve(host) or "")
                if node_id is None:
                    replies[host] = no_node
                    continue
                self._place(host, node_id, sends_source)
                calls[host] = self._actors[host].handle.remote(pack(Greet()))
            else:
                calls[host] = self._actors[host].handle.remote(message)
        return replies | self._calls.results(calls, request.timeout_s, request.waits_for_all)


def _start() -> tuple[str, Deliver]:
    gc.set_threshold(100_000)  # importing Ray makes many objects and no garbage
    role, address = sys.argv[1:]
    if "://" in address:
        sys.exit(f"{address} is for Ray's client. Give the head's own HOST:PORT, and run on one of its nodes")
    context = _start_the_head(address) if role == "start" else join(address)
    import ray

    return context.address_info["gcs_address"], _Actors(ray).deliver


def _start_the_head(address: str) -> Any:
    options = private_options()
    import ray

    wait_briefly_for_the_raylet()
    options |= {f"_{name}": options.pop(name) for name in ("plasma_directory", "temp_dir")}
    options |= {"_node_ip_address": address, "_node_name": socket.gethostname(), "include_dashboard": False}
    return ray.init(address="local", log_to_driver=False, **options)


def main() -> None:
    serve(_start)
