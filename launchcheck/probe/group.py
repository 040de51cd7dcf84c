"""The torch.distributed group: NCCL on GPUs, unless the job takes Gloo; Gloo on the CPU."""

import datetime
import os
from typing import Any, Callable, List

import torch
import torch.distributed as dist

from .cpu import Cpu
from .journal import Journal


class TensorGroup:
    """What bandwidth.py needs of a group whose buffers are tensors."""

    device: Any

    @property
    def largest_message_bytes(self) -> int:
        if not hasattr(self.device, "memory"):
            return int(self.device.largest_message_bytes)
        return int(min(self.device.largest_message_bytes, self.device.memory()["gpu_free_bytes"] // 4))

    def zeros(self, size_bytes: int) -> Any:
        return torch.zeros(size_bytes // 4, device=self.device.torch_device)

    def time_s(self, work: Callable[[], None]) -> float:
        return float(self.device.time_s(work))


class Group(TensorGroup):
    @staticmethod
    def is_available(backend: str) -> bool:
        return bool(dist.is_available() and getattr(dist, f"is_{backend}_available")())

    def __init__(
        self, device: Any, backend: str, journal: Journal, scratch: str, shared: Any, rank: int, size: int
    ) -> None:
        self.device = device if backend == device.backend else Cpu()  # Gloo takes GPU tensors through the host
        self.journal = journal
        self.rank = rank
        self.size = size
        timeout = datetime.timedelta(days=1)  # torch's timeout does not bound a hang; the agent keeps the deadline
        if shared:
            store = dist.TCPStore(shared["address"], shared["port"], size, rank == shared["server_rank"], timeout)
        else:
            store = dist.FileStore(os.path.join(scratch, "store"), size)  # so that the check opens no port for it
        journal.measure("starting_nccl", backend == "nccl")
        dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=timeout)
        self.gather(0)  # NCCL connects on first use
        journal.measure("starting_nccl", False)

    def all_reduce(self, tensor: Any, **options: Any) -> Any:
        self.journal.step()
        return dist.all_reduce(tensor, **options)

    def reduce_in_place(self, tensor: Any) -> None:
        dist.all_reduce(tensor)

    def gather(self, number: float) -> List[float]:
        """Every rank's number. Ranks use it to agree, so it must not depend on the all-reduce under test."""
        self.journal.step()
        own = torch.tensor([float(number)], device=self.device.torch_device)
        everyone = torch.zeros(self.size, device=self.device.torch_device)
        dist.all_gather(list(everyone.split(1)), own)
        return list(everyone.cpu().tolist())

    def close(self) -> None:
        self.gather(0)  # nobody leaves while another is still receiving
        # Destroying a Gloo group can deadlock on the GIL, and the process's exit frees it anyway.
        if self.device.backend == "nccl":
            dist.destroy_process_group()
