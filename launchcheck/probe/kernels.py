"""Runs kernels on the device and compares their results with the CPU's."""

from typing import Any, Callable, Dict

import torch

from .journal import WrongValues

# Small whole numbers are exact in float32 and TF32, in any order of summation, so any difference is a fault.
_ROWS = 40_000  # many blocks: mask, sort and scan take another path once the data spans more than one
_KERNELS: Dict[str, Callable[[Any], Any]] = {
    "boolean mask": lambda rows: rows[rows[:, 0] > 2],
    "sort": lambda rows: rows.view(-1).sort()[0],
    "scan": lambda rows: rows.view(-1).cumsum(0),
    # Last, because on a GPU that it has no code for, cuBLAS says only "internal error". torch's own kernels say why.
    "matmul": lambda rows: rows.view(-1)[: 256 * 256].view(256, 256) @ rows.view(-1)[-256 * 256 :].view(256, 256),
}


def verify(device: Any) -> None:
    generator = torch.Generator()
    generator.manual_seed(0)
    rows = torch.randint(0, 8, (_ROWS, 3), generator=generator).float()
    on_device = rows.to(device)
    for name, kernel in _KERNELS.items():
        expected, seen = kernel(rows), kernel(on_device).cpu()
        if seen.shape != expected.shape:
            raise WrongValues(f"{name} gave shape {list(seen.shape)} where the CPU gives {list(expected.shape)}")
        wrong = int((seen != expected).sum())
        if wrong:
            raise WrongValues(f"{name} differs from the CPU's answer in {wrong} of {expected.numel()} values")
