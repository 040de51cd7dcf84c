"""The program's calls that start Ray's workers, JAX's processes or Horovod, or that send through MPI."""

import re
from dataclasses import replace
from typing import Any

from launchcheck.model.program import JaxStart, RayUse
from launchcheck.model.ray_job import GpuDemand
from launchcheck.program.calls import Call
from launchcheck.program.certainty import Certainty
from launchcheck.program.values import Container, Known, count_in, text_of

_SCALING = re.compile(r"ray\.(train|air)\.(config\.)?ScalingConfig")
_NEEDS_A_CLUSTER = re.compile(r"ray\.(remote|get|train|tune|serve)\b.*")
# With any other keyword, ray.init may connect in another way, or start a Ray with resources that it makes up.
_LEAVE_THE_CONNECTION = {"address", "ignore_reinit_error", "log_to_driver", "namespace", "runtime_env", "logging_level"}
_ONLY_ASKS_MPI = re.compile(r"Get_\w+|Is_\w+|Wtime|Init\w*|Finalize|rc")


class Stacks:
    def __init__(self, walk: Certainty) -> None:
        self._walk = walk
        self.ray: RayUse | None = None
        self.jax: JaxStart | None = None
        self.starts_horovod = False
        self.sends_through_mpi = False
        self._has_called_init = False

    def see(self, call: Call) -> None:
        if call.name == "ray.init" and not self._has_called_init:
            self._ray_init(call)
        elif _SCALING.fullmatch(call.name):
            self._scaling_config(call)
        elif _NEEDS_A_CLUSTER.fullmatch(call.name):
            self.ray = self.ray or RayUse(self._walk.place())
        elif call.name == "jax.distributed.initialize":
            self._jax_start(call)
        elif call.name == "horovod.torch.init":
            self.starts_horovod |= self._walk.is_expected
        elif call.name.startswith("mpi4py.") and not _ONLY_ASKS_MPI.fullmatch(call.last_word):
            self.sends_through_mpi = True

    def _is_sure(self, *values: Any) -> bool:
        return self._walk.always_runs and not self._walk.gap and all(getattr(each, "certain", False) for each in values)

    def _ray_init(self, call: Call) -> None:
        self._has_called_init, given = True, call.given("address", 0)
        self.ray = replace(
            self.ray or RayUse(""),
            place=self._walk.place(),
            address="" if getattr(given, "value", True) is None else text_of(given),
            certain=self._is_sure(given) and call.keywords.keys() <= _LEAVE_THE_CONNECTION,
            has_runtime_env="runtime_env" in call.keywords or call.has_unknown_arguments,
        )

    def _scaling_config(self, call: Call) -> None:
        place, workers = self._walk.place(), count_in(call.given("num_workers", default=1)) or None
        use_gpu, each = call.given("use_gpu", default=False), _gpus_of(call.given("resources_per_worker"))
        is_on_cpu = isinstance(use_gpu, Known) and not use_gpu.value and each is not None
        demand = None
        if workers and each is not None and isinstance(use_gpu, Known) and use_gpu.value:
            demand = GpuDemand(workers * (each or 1), f"ScalingConfig ({place})", on_one_host=int(each))
        self.ray = replace(self.ray or RayUse(place), workers=workers, demand=demand, uses_gpus=not is_on_cpu)

    def _jax_start(self, call: Call) -> None:
        given, method = call.given("local_device_ids", 3), call.given("cluster_detection_method", 4)
        items = (given.items or ()) if isinstance(given, Container) else [given]
        devices = tuple(each.value for each in items if isinstance(each, Known) and type(each.value) is int)
        is_followed = given == Known(None) or len(devices) == len(items) > 0
        self.jax = JaxStart(
            self._walk.place(),
            certain=is_followed and self._is_sure(method),
            devices=devices or (() if text_of(method) == "deactivate" else None),
            processes=count_in(call.given("num_processes", 1)) or None,
        )


def _gpus_of(resources: Any) -> float | None:
    """The GPUs that resources_per_worker names; 0 for none, and None where it was not followed."""
    if resources == Known(None):
        return 0
    if not isinstance(resources, Container) or resources.items is None or resources.keys is None:
        return None
    table = dict(zip(map(text_of, resources.keys), resources.items, strict=False))
    value = getattr(table.get("GPU", Known(0)), "value", None)
    return value if isinstance(value, int | float) and 0 <= value < 10**6 else None
