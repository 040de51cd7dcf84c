"""The actor that holds an agent, and the collecting of its answers."""

from typing import Any, Dict, List, Optional

from launchcheck.model.messages import Lost, Packed, pack
from launchcheck.model.redaction import shortened


def actor_class() -> type:
    class LaunchcheckAgent:
        """Defined here so that it travels by value: a cluster's workers need not have launchcheck installed."""

        def __init__(self, unpack: str, bundle: Optional[str], serves_a_ray_job: bool = False) -> None:
            self._unpacked = {"bundle": bundle}
            exec(unpack, self._unpacked)
            from launchcheck.agent.agent import Agent
            from launchcheck.agent.ray.worker import WorkersAgent

            self._agent = WorkersAgent() if serves_a_ray_job else Agent()

        def handle(self, message: Dict[str, Any]) -> Dict[str, Any]:
            return self._agent.handle_packed(message)

    return LaunchcheckAgent


def holder_class() -> type:
    class LaunchcheckGpu:
        """It keeps one GPU from Ray's other jobs while a rank runs on it."""

        def gpus(self) -> List[str]:
            import ray

            return [str(each) for each in ray.get_gpu_ids()]

    return LaunchcheckGpu


def on_node(kind: Any, node_id: str, **resources: Any) -> Any:
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    return kind.options(
        num_cpus=0, scheduling_strategy=NodeAffinitySchedulingStrategy(node_id, soft=False), **resources
    )


def results(calls: Dict[str, Any], timeout_s: float) -> Dict[str, Packed]:
    import ray

    if not calls:
        return {}
    ready = set(ray.wait(list(calls.values()), num_returns=len(calls), timeout=max(0, timeout_s))[0])
    replies = {}
    for host, call in calls.items():
        try:
            replies[host] = ray.get(call) if call in ready else pack(Lost(f"no answer in {timeout_s:.0f} s"))
        except ray.exceptions.RayError as error:
            replies[host] = pack(Lost(shortened(str(error).strip().splitlines()[-1], 300)))
    return replies
