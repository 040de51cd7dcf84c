"""Merges the two walks of a program that calls torch.cuda.is_available(): one with GPUs, and one without."""

from collections.abc import Sequence
from dataclasses import replace

from launchcheck.model.enums import Device
from launchcheck.model.program import DEVICE_KINDS, PATH_KINDS, Import, Use, UseKind


def merge_uses(on_gpus: Sequence[Use], on_cpu: Sequence[Use]) -> list[Use]:
    """A use of a GPU is taken from the walk with GPUs. Any other is certain only if both walks find it so."""

    def key(use: Use) -> tuple[object, ...]:
        return use.kind, use.value, use.trainer, use.place

    others, own = {key(use): use for use in on_cpu}, set(map(key, on_gpus))
    merged = []
    for use in on_gpus:
        other = others.get(key(use))
        if use.kind in DEVICE_KINDS or use.kind in (UseKind.NCCL, UseKind.VISIBLE, UseKind.TRAINER):
            merged.append(use)
        else:
            certain = use.certain and bool(other and other.certain)
            merged.append(replace(use, certain=certain, only_on=None if other else Device.CUDA))
    return merged + [
        replace(use, only_on=Device.CPU) for use in on_cpu if key(use) not in own and use.kind in PATH_KINDS
    ]


def merge_import(found: Import, other: Import | None) -> Import:
    if other and other.certain:
        return replace(found, after=found.after or other.after)
    return replace(found, after=found.after or "torch.cuda.is_available()")
