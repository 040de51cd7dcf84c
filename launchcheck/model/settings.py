"""The options, after flags, variables and files have been merged."""

from dataclasses import dataclass
from typing import Optional, Tuple


@dataclass(frozen=True)
class Settings:
    level: str = "quick"
    device: str = "auto"
    engine: str = "ray"
    ray_address: Optional[str] = None
    inventory: Optional[str] = None
    timeout: float = 120.0  # seconds
    gpu_memory: Optional[int] = None  # bytes
    host_memory: Optional[int] = None  # bytes
    min_busbw: Optional[float] = None  # GB/s
    ignore: Tuple[str, ...] = ()
    warn_only: bool = False
    strict: bool = False
    output: Optional[str] = None
