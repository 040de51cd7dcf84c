"""An earlier run on the same hosts."""

from dataclasses import dataclass, field
from typing import Dict, Tuple

from launchcheck.model.measurements import Timing


@dataclass(frozen=True)
class PastRun:
    time: float
    timings: Tuple[Timing, ...]
    versions: Dict[str, str] = field(default_factory=dict)  # "the driver": "550.54.15"
