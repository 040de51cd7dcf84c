"""A CUDA GPU as a device: its identity, memory, streams and events."""

import contextlib
from typing import Any, Callable, Dict

import torch

from . import driver
from .journal import WrongValues

_BUSY_CYCLES = 10_000_000  # some milliseconds: long enough for the host to run ahead of the GPU
_EVENT_ROUNDS = 3
_ELEMENTS = 2**18
_COPY_BYTES, _COPY_SAMPLES = 16 * 2**20, 3


class Cuda:
    backend = "nccl"
    largest_message_bytes = 4 * 2**30
    matmul_dtype = torch.float16
    matmuls_in_a_sample = 8

    def __init__(self, ordinal: int) -> None:
        torch.cuda.init()  # without it, a CPU-only torch fails below with an AttributeError and no cause
        torch.cuda.set_device(ordinal)
        self.torch_device = torch.device("cuda", torch.cuda.current_device())
        self.synchronize()  # makes the context, which a busy or prohibited GPU refuses
        self._side = torch.cuda.Stream()

    def identity(self) -> Dict[str, Any]:
        seen = driver.describe_device(self.torch_device.index)
        # torch counts the GPUs by its own reading of CUDA_VISIBLE_DEVICES, and may deny one that it computes on.
        with contextlib.suppress(AssertionError):
            properties = torch.cuda.get_device_properties(self.torch_device)
            seen.update(name=properties.name, capability=properties.major * 10 + properties.minor)
        return seen

    @property
    def matmul_side(self) -> int:
        """Large enough to fill the GPU, and the same for cards of one model."""
        return int(min(4096, 64 * torch.cuda.get_device_properties(self.torch_device).multi_processor_count))

    def memory(self) -> Dict[str, int]:
        read = getattr(torch.cuda, "mem_get_info", driver.memory_info)  # torch has it from 1.11
        free_bytes, total_bytes = read()
        return {"gpu_free_bytes": free_bytes, "gpu_total_bytes": total_bytes}

    def allocate(self, size_bytes: int) -> None:
        self.free_cache()
        block = torch.empty(size_bytes, dtype=torch.uint8, device=self.torch_device)
        # In pieces, because kernels of old builds index with 32 bits.
        for start in range(0, size_bytes, 2**30):
            block[start : start + 2**30].fill_(1)
        self.synchronize()
        del block
        self.free_cache()

    def free_cache(self) -> None:
        torch.cuda.empty_cache()

    def synchronize(self) -> None:
        torch.cuda.synchronize()

    def keep_busy(self) -> None:
        """Queues slow work on the current stream, so that what is queued next is still pending when the call ends."""
        torch.cuda._sleep(_BUSY_CYCLES)

    def on_side_stream(self, work: Callable[[], Any]) -> Any:
        """Queues `work` on the side stream, behind the current stream's work and some delay. Does not wait for it."""
        self._side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._side):
            self.keep_busy()
            return work()

    def time_s(self, work: Callable[[], object]) -> float:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        work()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1000

    def time_copies(self) -> Dict[str, float]:
        on_host = torch.zeros(_COPY_BYTES, dtype=torch.uint8).pin_memory()
        on_gpu = torch.zeros(_COPY_BYTES, dtype=torch.uint8, device=self.torch_device)

        def gbps(target: Any, source: Any) -> float:
            samples = [self.time_s(lambda: target.copy_(source, non_blocking=True)) for _ in range(_COPY_SAMPLES)]
            return _COPY_BYTES / max(min(samples), 1e-9) / 1e9

        return {"to_gpu_gbps": gbps(on_gpu, on_host), "from_gpu_gbps": gbps(on_host, on_gpu)}

    def verify_events(self) -> None:
        data = torch.zeros(_ELEMENTS, device=self.torch_device)
        for turn in range(1, _EVENT_ROUNDS + 1):
            self.keep_busy()
            data.fill_(turn)
            tripled = self._triple_on_side_stream(data)
            torch.cuda.current_stream().wait_event(tripled)
            _expect(data + 1, 3 * turn + 1, "a stream that waited for an event")

            self.keep_busy()
            data.add_(1)
            tripled = self._triple_on_side_stream(data)
            tripled.synchronize()
            if not tripled.query():
                raise WrongValues("an event is still pending after synchronize() returned")
            _expect(data, 9 * turn + 3, "the host, after it synchronized with an event,")

    def _triple_on_side_stream(self, data: Any) -> Any:
        event = torch.cuda.Event()
        self.on_side_stream(lambda: (data.mul_(3), event.record()))
        event.query()  # a pending event has to answer, not raise "device not ready"
        return event


def _expect(data: Any, value: int, reader: str) -> None:
    seen = data.cpu()
    wrong = seen[seen != value]
    if wrong.numel():
        raise WrongValues(f"{reader} read {wrong[0].item():g} where the other stream had written {value}")
