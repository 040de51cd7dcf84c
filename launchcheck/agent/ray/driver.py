"""A driver in the job's own Ray. It takes the free GPUs through Ray's scheduling, and passes messages to agents."""

import time
from collections import Counter
from typing import Any, Dict, List

import ray

from launchcheck.agent.bundle import UNPACK
from launchcheck.agent.ray.actors import Calls, actor_class, holder_class, on_node
from launchcheck.agent.ray.worker import PYTHON
from launchcheck.agent.rounds import Request
from launchcheck.model.messages import DRIVER, Done, Greet, Greeting, Packed, Reserve, pack, unpack
from launchcheck.model.ray_job import RayCluster, RayNode

_RELEASE_S, _NEXT_GPU_S = 5.0, 10.0


class Driver:
    def __init__(self, sources: str) -> None:
        self._sources = ray.put(sources)  # once, for all hosts
        self._calls = Calls()
        self._agents: Dict[str, Any] = {}
        self._holders: List[Any] = []
        self._free_before = 0.0

    def deliver(self, request: Request) -> Dict[str, Packed]:
        messages, timeout_s, waits_for_all = request
        if DRIVER not in messages:
            calls = {host: self._agents[host].handle.remote(each) for host, each in messages.items()}
            return self._calls.results(calls, timeout_s, waits_for_all)
        message = unpack(messages[DRIVER])
        reply = self._reserve(message.wants_gpus, timeout_s) if isinstance(message, Reserve) else self._leave()
        return {DRIVER: pack(reply)}

    def _reserve(self, wants_gpus: bool, timeout_s: float) -> RayCluster:
        """It asks only for what is free: a request that had to wait would make an autoscaler add hosts."""
        deadline, nodes, free = time.monotonic() + timeout_s * 0.8, _nodes_by_host(), _free_gpus()
        self._free_before = sum(free.values())
        has_gpus = wants_gpus and any(node["Resources"].get("GPU") for node in nodes.values())
        wanted = {host: int(free[node["NodeID"]]) if has_gpus else 0 for host, node in nodes.items()}
        # Without GPUs, workers go where there are CPUs. A head often has none, to keep them away.
        hosts = [host for host in nodes if (wanted[host] if has_gpus else nodes[host]["Resources"].get("CPU"))]
        agent, holder = ray.remote(actor_class()), ray.remote(holder_class())
        self._agents = {
            host: on_node(agent, nodes[host]["NodeID"]).remote(UNPACK, self._sources, True) for host in hosts
        }
        holders = {
            host: [on_node(holder, nodes[host]["NodeID"], num_gpus=1).remote() for _ in range(wanted[host])]
            for host in hosts
        }
        greetings = self.deliver(Request(dict.fromkeys(hosts, pack(Greet())), deadline - time.monotonic()))
        reserved = self._gpus_of(holders, deadline)
        described = []
        for host, node in nodes.items():
            greeting = unpack(greetings[host]) if host in greetings else None
            variables = dict(greeting.env) if isinstance(greeting, Greeting) else {}
            python, gpus = variables.pop(PYTHON, ""), node["Resources"].get("GPU", 0)
            described.append(
                RayNode(
                    host, gpus, free[node["NodeID"]], tuple(reserved.get(host, ())), bool(python), python, variables
                )
            )
        return RayCluster(tuple(described), ray.__version__)

    def _gpus_of(self, holders: Dict[str, List[Any]], deadline: float) -> Dict[str, List[str]]:
        """Another job may have been quicker, or hold parts of several GPUs. Those requests are taken back."""
        calls = {each.gpus.remote(): (host, each) for host, own in holders.items() for each in own}
        waiting = list(calls)
        gpus: Dict[str, List[str]] = {host: [] for host in holders}
        while waiting:
            ready, waiting = ray.wait(waiting, timeout=min(_NEXT_GPU_S, max(0.0, deadline - time.monotonic())))
            if not ready:
                break
            host, holder = calls[ready[0]]
            gpus[host] += ray.get(ready[0])
            self._holders.append(holder)
        for call in waiting:
            ray.kill(calls[call][1])
        return {host: sorted(own, key=lambda name: (len(name), name)) for host, own in gpus.items()}

    def _leave(self) -> Done:
        """The job may count the free GPUs in its first second."""
        for actor in (*self._agents.values(), *self._holders):
            ray.kill(actor)
        give_up = time.monotonic() + _RELEASE_S
        while self._holders and sum(_free_gpus().values()) < self._free_before and time.monotonic() < give_up:
            time.sleep(0.05)
        return Done()


def _nodes_by_host() -> Dict[str, Any]:
    """Where several nodes share a host's name, the later ones get a number."""
    nodes = {}
    seen: Counter[str] = Counter()
    for node in sorted(ray.nodes(), key=lambda node: (node["NodeManagerHostname"], node["NodeID"])):
        name = node["NodeManagerHostname"]
        if node["Alive"]:
            seen[name] += 1
            nodes[name if seen[name] == 1 else f"{name}/{seen[name]}"] = node
    return nodes


def _free_gpus() -> "Counter[str]":
    """By node. Ray's client cannot tell, so there a task on the cluster asks."""

    def ask() -> Dict[str, float]:
        from ray._private.state import available_resources_per_node

        return {node: resources.get("GPU", 0) for node, resources in available_resources_per_node().items()}

    is_client = ray.util.client.ray.is_connected()
    return Counter(ray.get(ray.remote(num_cpus=0)(ask).remote()) if is_client else ask())
