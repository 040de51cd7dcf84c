"""The CPU as a device. `cuda.py` has the same methods, and the ones that only a GPU needs."""

import time
from typing import Any, Callable, Dict

import torch

from .journal import Skip


class Cpu:
    backend = "gloo"
    largest_message_bytes = 64 * 2**20
    matmul_side, matmul_dtype = 128, torch.float32
    matmuls_in_a_sample = 1  # so short that some samples have a core to themselves, even on a busy host

    def __init__(self) -> None:
        self.torch_device = torch.device("cpu")

    def synchronize(self) -> None:
        """Work on the CPU is done when the call returns."""

    def keep_busy(self) -> None:
        """The CPU has no queue to fill."""

    def on_side_stream(self, work: Callable[[], Any]) -> Any:
        return work()

    def time_s(self, work: Callable[[], object]) -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    def time_copies(self) -> Dict[str, float]:
        return {}

    def free_cache(self) -> None:
        """Memory on the CPU is freed with its tensor."""

    def verify_events(self) -> None:
        raise Skip("the job has no GPUs")
