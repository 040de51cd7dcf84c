"""Which GPU a rehearsed program has really used, and how much of it."""

from typing import Any, Dict, Tuple

import torch

from . import driver


def after_a_step(device: Any) -> Tuple[Dict[str, Any], Dict[str, int]]:
    ordinal = torch.cuda.current_device() if device is None else device.index
    memory = {
        "gpu_peak_bytes": torch.cuda.max_memory_reserved(ordinal),
        "gpu_total_bytes": torch.cuda.get_device_properties(ordinal).total_memory,
    }
    return driver.describe_device(ordinal), memory
