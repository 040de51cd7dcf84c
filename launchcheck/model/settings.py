"""The options, after flags, variables and files have been merged."""

import math
from typing import Optional, Tuple

from launchcheck.model.records import dataclass


@dataclass(frozen=True)
class Settings:
    level: str = "quick"
    device: str = "auto"
    engine: str = "ray"
    ray_address: Optional[str] = None
    inventory: Optional[str] = None
    timeout: Optional[float] = None  # seconds
    gpu_memory: Optional[int] = None  # bytes
    host_memory: Optional[int] = None  # bytes
    min_busbw: Optional[float] = None  # GB/s
    ignore: Tuple[str, ...] = ()
    stop_on: Tuple[str, ...] = ()
    warn_only: bool = False
    strict: bool = False
    output: Optional[str] = None
    history: bool = True
    rehearse: bool = False
    rehearse_steps: int = 3

    def timeout_s(self, hosts: int = 1) -> float:
        """Isolation takes a round more for twice the hosts, and `full` a round for each host."""
        if self.timeout is not None:
            return self.timeout
        return 120.0 + 30 * math.ceil(math.log2(max(1, hosts))) + (20 * (hosts - 1) if self.level == "full" else 0)
