"""The torch.distributed group: NCCL on GPUs, Gloo on the CPU."""

import datetime
import os
from typing import Any, List

import torch
import torch.distributed as dist

from .journal import Journal


class Group:
    @staticmethod
    def possible(device: Any) -> bool:
        return bool(dist.is_available() and getattr(dist, f"is_{device.backend}_available")())

    def __init__(self, device: Any, journal: Journal, scratch: str, shared: Any, rank: int, size: int) -> None:
        self.device = device
        self.journal = journal
        self.rank = rank
        self.size = size
        patience = datetime.timedelta(days=1)  # torch's timeout does not bound a hang; the agent keeps the deadline
        if shared:
            store = dist.TCPStore(shared["address"], shared["port"], size, rank == shared["server_rank"], patience)
        else:
            store = dist.FileStore(os.path.join(scratch, "store"), size)  # so that the check opens no port for it
        dist.init_process_group(device.backend, store=store, rank=rank, world_size=size, timeout=patience)
        self.gather(0)  # NCCL connects on first use

    def all_reduce(self, tensor: Any, **options: Any) -> Any:
        self.journal.step()
        return dist.all_reduce(tensor, **options)

    def gather(self, number: float) -> List[float]:
        """Every rank's number. It is how ranks agree, so it does not lean on the all-reduce under test."""
        self.journal.step()
        own = torch.tensor([float(number)], device=self.device.place)
        everyone = [torch.zeros(1, device=self.device.place) for _ in range(self.size)]
        dist.all_gather(everyone, own)
        return [float(value) for value in torch.cat(everyone).cpu()]

    def close(self) -> None:
        self.gather(0)  # nobody leaves while another is still receiving
        # Gloo's destructor can deadlock on the interpreter's lock, and holds nothing that outlives the process.
        if self.device.backend == "nccl":
            dist.destroy_process_group()
