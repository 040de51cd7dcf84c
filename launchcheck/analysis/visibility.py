"""CUDA_VISIBLE_DEVICES and CUDA_DEVICE_ORDER, read as the driver reads them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from launchcheck.catalog.cuda import version
from launchcheck.model.measurements import DeviceSeen
from launchcheck.model.node import Gpu, MigInstance, NodeFacts

ORDER_VARIABLE = "CUDA_DEVICE_ORDER"


class _Entry(NamedTuple):
    """One item of CUDA_VISIBLE_DEVICES."""

    gpu: Gpu | None  # None ends the list
    remark: str | None = None


@dataclass(frozen=True)
class Visible:
    gpus: tuple[Gpu, ...]  # cuda:0, cuda:1, …; a MIG instance is its GPU with the instance's UUID and memory
    why_fewer: str | None = None  # why the value shows less than it seems to
    order_guessed: bool = False  # the cards differ, and only the driver knows which it takes for the fastest
    count_doubt: str | None = None  # why the driver may show more

    @property
    def plain(self) -> bool:
        """Whether there is nothing to ask the driver."""
        return not (self.why_fewer or self.order_guessed or any(gpu.mig is not None for gpu in self.gpus))


def has_mixed_cards(node: NodeFacts) -> bool:
    return len({gpu.name for gpu in node.gpus if gpu.name}) > 1


def visible_gpus(node: NodeFacts, value: str | None, order: str | None = None) -> Visible:
    by_uuid = (value or "").startswith(("GPU-", "MIG-"))
    guessed = has_mixed_cards(node) and order != "PCI_BUS_ID" and not by_uuid
    # Positions count the GPUs that this process may open, which is how a cgroup or a container renumbers them.
    gpus = sorted(node.gpus, key=lambda gpu: -(gpu.capability or 0)) if guessed else list(node.gpus)
    if value is None:
        return _with_mig(node, gpus, Visible((), None, guessed))
    if value.strip() in ("", "-1"):
        return Visible(())
    chosen: list[Gpu] = []
    why_fewer = None
    for entry in value.removesuffix(",").split(","):
        gpu, remark = _by_uuid(entry, gpus) if by_uuid else _by_number(entry, gpus)
        why_fewer = remark or why_fewer
        if gpu is None:
            break
        if gpu in chosen:
            return Visible((), f"GPU {gpu.index} is listed twice, which voids the whole list")
        chosen.append(gpu)
    return _with_mig(node, chosen, Visible((), why_fewer, guessed))


def as_the_driver_says(node: NodeFacts, predicted: Visible, devices: Sequence[DeviceSeen]) -> Visible:
    """The driver's own list replaces the prediction."""
    gpus = []
    for seen in devices:
        known = find_gpu(node, seen) or Gpu(seen.ordinal, seen.uuid, seen.name, seen.pci, seen.capability)
        instance = next((each for each in known.mig or () if (each.uuid or "")[4:] == (seen.uuid or "?")[4:]), None)
        gpus.append(_instance(known, instance) if instance else known)
    return Visible(tuple(gpus), predicted.why_fewer if len(gpus) == len(predicted.gpus) else None)


def find_gpu(node: NodeFacts, seen: DeviceSeen) -> Gpu | None:
    """By UUID, never by index. A MIG instance has a UUID of its own, and its GPU's PCI address."""
    if seen.uuid:
        for gpu in node.gpus:
            if gpu.uuid == seen.uuid:
                return gpu
    return next((gpu for gpu in node.gpus if seen.pci and gpu.pci == seen.pci), None)


def _by_number(entry: str, gpus: Sequence[Gpu]) -> _Entry:
    match = re.match(r"([+-]?[0-9]{1,18})(.*)", entry.strip(), re.DOTALL)
    if match is None or int(match[1]) < 0:
        return _Entry(None, f"the list ends at {entry!r}, which is not a GPU's number")
    number, rest = int(match[1]), match[2]
    if number >= len(gpus):
        return _Entry(None, f"the list ends at {entry.strip()}: the GPUs here are numbered from 0 to {len(gpus) - 1}")
    return _Entry(gpus[number], f"{entry!r} is read as {number}: only commas separate GPUs" if rest else None)


def _by_uuid(entry: str, gpus: Sequence[Gpu]) -> _Entry:
    if entry.startswith("MIG-"):
        return _by_mig_uuid(entry, gpus)
    lower = entry[:4] + entry[4:].lower()  # the driver takes hexadecimal digits in either case
    matches = [gpu for gpu in gpus if entry and (gpu.uuid or "").startswith(lower)]
    if len(matches) == 1:
        return _Entry(matches[0])
    whose = "several GPUs" if matches else "no GPU"
    return _Entry(None, f"the list ends at {entry!r}, which begins the UUID of {whose} here")


def _by_mig_uuid(entry: str, gpus: Sequence[Gpu]) -> _Entry:
    """nvidia-smi's XML gives instances no UUID, and the older form MIG-GPU-<uuid>/<gi>/<ci> names the GPU."""
    for gpu in gpus:
        for instance in gpu.mig or ():
            if (instance.uuid or entry).startswith(entry) or entry.startswith(f"MIG-{gpu.uuid}/"):
                return _Entry(replace(gpu, mig=(replace(instance, uuid=instance.uuid or entry),)))
    return _Entry(None, f"the list ends at {entry!r}, which is no MIG instance here")


def _with_mig(node: NodeFacts, chosen: Sequence[Gpu], visible: Visible) -> Visible:
    """A process gets one MIG instance, and then nothing else. A GPU in MIG mode with no instance is of no use."""
    for gpu in chosen:
        if not gpu.mig:
            continue
        if len(chosen) > 1:
            why = f"GPU {gpu.index} is split with MIG, and a process sees one instance and nothing else"
            visible = replace(visible, why_fewer=why)
        if (len(chosen) > 1 or len(gpu.mig) > 1) and version(node.driver or "") >= (570,):
            visible = replace(visible, count_doubt="drivers from 570 on may show a process several MIG instances")
        return replace(visible, gpus=(_instance(gpu, gpu.mig[0]),))
    empty = [gpu for gpu in chosen if gpu.mig is not None]
    why_fewer = f"GPU {empty[0].index} is in MIG mode and has no instance" if empty else visible.why_fewer
    return replace(visible, gpus=tuple(gpu for gpu in chosen if gpu.mig is None), why_fewer=why_fewer)


def _instance(gpu: Gpu, instance: MigInstance) -> Gpu:
    gpu = replace(gpu, memory_total_mib=instance.memory_total_mib, memory_free_mib=instance.memory_free_mib)
    return replace(gpu, uuid=instance.uuid or gpu.uuid, mig=(instance,), processes=())
