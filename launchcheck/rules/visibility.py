"""CUDA_VISIBLE_DEVICES, read as the driver reads it."""

import re
from dataclasses import dataclass

from launchcheck.model.node import Gpu, NodeFacts

VARIABLE = "CUDA_VISIBLE_DEVICES"


@dataclass(frozen=True)
class Visible:
    gpus: tuple[Gpu, ...]  # cuda:0, cuda:1, …
    surprise: str | None = None  # why the value shows less than it seems to


def visible_gpus(node: NodeFacts, value: str | None) -> Visible:
    if value is None:
        return Visible(node.gpus)
    if value.strip() in ("", "-1"):
        return Visible(())
    by_uuid = value.startswith("GPU-")
    chosen: list[Gpu] = []
    surprise = None
    for entry in value.removesuffix(",").split(","):
        gpu, remark = _by_uuid(entry, node.gpus) if by_uuid else _by_number(entry, node.gpus)
        surprise = remark or surprise
        if gpu is None:
            break
        if gpu in chosen:
            return Visible((), f"GPU {gpu.index} is listed twice, which voids the whole list")
        chosen.append(gpu)
    return Visible(tuple(chosen), surprise)


def _by_number(entry: str, gpus: tuple[Gpu, ...]) -> tuple[Gpu | None, str | None]:
    match = re.match(r"([+-]?[0-9]{1,18})(.*)", entry.strip(), re.DOTALL)
    if match is None or int(match[1]) < 0:
        return None, f"the list ends at {entry!r}, which is not a GPU's number"
    if int(match[1]) >= len(gpus):
        return None, f"the list ends at {entry.strip()}: the GPUs here are numbered from 0 to {len(gpus) - 1}"
    return gpus[int(match[1])], f"{entry!r} is read as {int(match[1])}: only commas separate GPUs" if match[2] else None


def _by_uuid(entry: str, gpus: tuple[Gpu, ...]) -> tuple[Gpu | None, str | None]:
    matches = [gpu for gpu in gpus if entry and (gpu.uuid or "").startswith(entry)]
    if len(matches) == 1:
        return matches[0], None
    return None, f"the list ends at {entry!r}, which begins the UUID of {'several GPUs' if matches else 'no GPU'} here"
