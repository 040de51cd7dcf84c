"""The actor that holds an agent, and the collecting of its answers."""

import time
from typing import Any, Dict, List, Mapping, Optional, Tuple

from launchcheck.model.messages import Lost, Packed, pack
from launchcheck.model.redaction import shortened

_LOOK_S, _FETCH_S = 0.1, 10.0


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


class Calls:
    """The calls to actors that are under way, one for each host. Ray does the waiting."""

    def __init__(self) -> None:
        self._open: Dict[str, Tuple[Any, float, float]] = {}  # the call, when it was made, and how long it may take

    def results(self, calls: Mapping[str, Any], timeout_s: float, waits_for_all: bool = True) -> Dict[str, Packed]:
        """A new call to a host takes the place of one whose answer has not been fetched."""
        import ray

        now = time.monotonic()
        self._open.update({host: (call, now, timeout_s) for host, call in calls.items()})
        awaited = {host: self._open[host][0] for host in (calls if waits_for_all else self._open)}
        if not awaited:
            return {}
        wait_s = max(0, timeout_s) if waits_for_all else _LOOK_S
        # Large answers stay where they are until they are read, one by one: together they might not fit the object store.
        ready = set(ray.wait(list(awaited.values()), num_returns=len(awaited), timeout=wait_s, fetch_local=False)[0])
        replies, now = {}, time.monotonic()
        for host, call in awaited.items():
            _, made, allowed_s = self._open[host]
            if call in ready or waits_for_all or now > made + allowed_s:
                replies[host] = _answer(call) if call in ready else pack(Lost(f"no answer in {allowed_s:.0f} s"))
                del self._open[host]
        return replies


def _answer(call: Any) -> Packed:
    import ray

    try:
        answer: Packed = ray.get(call, timeout=_FETCH_S)
    except ray.exceptions.RayError as error:
        return pack(Lost(shortened(str(error).strip().splitlines()[-1], 300)))
    return answer
