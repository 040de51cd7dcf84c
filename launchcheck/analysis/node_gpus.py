"""Which of a node's GPUs its check is about, and which of those the driver does not show."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from launchcheck.model.node import Gpu, NodeFacts, PciGpu


@dataclass(frozen=True)
class NodeRequest:
    """What Slurm and the administrator say of the node."""

    allocated: Sequence[str] | None = None  # the job's GPUs, as Slurm's numbers or as UUIDs. None with no job
    minors: Sequence[int] | None = None  # the device files of the job's GPUs, or else of all Slurm's, if known
    excluded: Sequence[str] = ()  # numbers, UUIDs, PCI addresses and names like nvidia1, in lower case
    expected: Sequence[Gpu] = ()  # from --inventory
    confined: bool = False  # a cgroup hides some GPUs
    was_silent: bool = False  # the driver did not answer the check before this one


class Selection(NamedTuple):
    gpus: Sequence[Gpu]
    missing: Sequence[str] = ()


def is_excluded(gpu: Gpu | PciGpu, request: NodeRequest) -> bool:
    names = (str(gpu.index), gpu.uuid, gpu.pci, f"nvidia{gpu.minor}") if isinstance(gpu, Gpu) else (gpu.pci,)
    return any(name.lower() in request.excluded for name in names if name)


def excluded_and_gone(node: NodeFacts, request: NodeRequest) -> int:
    """How many GPUs that the site has set aside the driver no longer lists. Their device files cannot be told."""
    alone = (replace(request, excluded=(name,)) for name in set(request.excluded))
    return sum(not any(is_excluded(gpu, each) for gpu in node.gpus) for each in alone)


def with_addresses(node: NodeFacts) -> NodeFacts:
    """NVML gives no address for a lost GPU, but it counts in the order of the bus."""
    cards = [card for card in node.pci_gpus if card.driver == "nvidia" and card.pci not in node.excluded_pci]
    if len(cards) != len(node.gpus):
        return node
    gpus = [replace(gpu, pci=gpu.pci or card.pci) for gpu, card in zip(node.gpus, cards, strict=True)]
    return replace(node, gpus=tuple(gpus))


def select(node: NodeFacts, request: NodeRequest) -> Selection:
    allocated = request.allocated or ()
    if allocated and not all(name.isdecimal() for name in allocated):
        return _by_uuid(node, allocated)
    if request.minors is not None:
        return _by_device_file(node, request.minors, request.confined)
    # Under a cgroup or with MIG, Slurm's numbers are not the driver's.
    if not allocated or request.confined or any(gpu.mig is not None for gpu in node.gpus):
        return Selection(node.gpus)
    by_number = {str(gpu.index): gpu for gpu in node.gpus}
    missing = [f"GPU {name}" for name in allocated if name not in by_number]
    return Selection([by_number[name] for name in allocated if name in by_number], missing)


def _by_uuid(node: NodeFacts, names: Sequence[str]) -> Selection:
    known = {instance.uuid: gpu for gpu in node.gpus for instance in gpu.mig or ()}
    known |= {gpu.uuid: gpu for gpu in node.gpus}
    missing = [f"GPU {name}" for name in names if name not in known and re.fullmatch(r"(GPU|MIG)-[0-9a-f-]{36}", name)]
    return _allowing_for_the_nameless(node, [known[name] for name in names if name in known], missing)


def _by_device_file(node: NodeFacts, minors: Sequence[int], confined: bool) -> Selection:
    if any(gpu.uuid and gpu.minor is None for gpu in node.gpus):  # this driver does not tell
        return Selection(node.gpus)
    known = {gpu.minor: gpu for gpu in node.gpus}
    missing = [] if confined else [f"/dev/nvidia{minor}" for minor in minors if minor not in known]
    return _allowing_for_the_nameless(node, [known[minor] for minor in minors if minor in known], missing)


def _allowing_for_the_nameless(node: NodeFacts, found: Sequence[Gpu], missing: Sequence[str]) -> Selection:
    """A GPU that does not answer has nothing to be found by, so it may be the missing one."""
    nameless = [gpu for gpu in node.gpus if gpu.uuid is None]
    if missing and nameless:
        return Selection([*dict.fromkeys(found), *nameless])
    return Selection(list(dict.fromkeys(found)), missing)


def cards_without_nvml(node: NodeFacts, request: NodeRequest) -> list[PciGpu]:
    """On the bus and meant for NVIDIA's driver, which does not list them. Where gres.conf names the GPUs, it decides."""
    shown = {gpu.pci for gpu in node.gpus}
    if request.confined or request.minors is not None or None in shown:
        return []
    # A card with no driver may be a display card that is too old for this one.
    models = {card.device_id for card in node.pci_gpus if card.pci in shown}
    return [
        card
        for card in node.pci_gpus
        if card.pci not in (*shown, *node.excluded_pci) and not (card.hidden or is_excluded(card, request))
        if card.driver == "nvidia" or (card.driver is None and card.device_id in models)
    ]
