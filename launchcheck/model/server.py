"""An inference server: how it splits its model, and what that model needs."""

from dataclasses import dataclass
from typing import Optional


@dataclass(frozen=True)
class Server:
    name: str  # vLLM
    model: str  # as it was given
    shards: int  # how many GPUs share one copy of the weights
    weights_bytes: Optional[int] = None  # None unless the model is on this host
    weights_doubt: Optional[str] = None  # why they may take less on the GPUs
    memory_fraction: Optional[float] = None  # of each GPU's memory
    fraction_option: str = ""  # its name
    needs_fraction_free: bool = False  # it does not start with less free
    fraction_doubt: Optional[str] = None
