"""The node check of a Slurm prolog or health check. It imports no torch or Ray, and runs no command of Slurm's."""

import glob
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from launchcheck.agent.host.facts import read_facts
from launchcheck.agent.host.files import read_text
from launchcheck.agent.host.nvml_reading import NvmlReading
from launchcheck.analysis.node_gpus import NodeRequest, with_addresses
from launchcheck.model.node import Gpu, NodeFacts, NvmlError
from launchcheck.model.plan import VISIBLE
from launchcheck.model.report import Report
from launchcheck.model.settings import Settings
from launchcheck.rules.devices.drain import node_faults, silent_parts
from launchcheck.rules.verdict import conclude_for_node
from launchcheck.store.silence import SilenceMark

_SLURM_FOLDERS = ("/etc/slurm", "/etc/slurm-llnl", "/run/slurm/conf")  # the last is for configless nodes
# [NODE/]GPU, in lower case. nvidia-smi writes a PCI address with four more zeros than the kernel, and lspci with fewer.
EXCLUSION = re.compile(
    r"(?:(?!dev/)(?P<nodes>[^/]+)/)?(?:/?dev/)?"
    r"(?:(?P<name>[0-9]+|nvidia[0-9]+|gpu-[0-9a-f-]+)|(?:[0-9a-f]*(?P<domain>[0-9a-f]{4}):)?(?P<slot>\w\w:\w\w\.\w))"
)


def allocated_gpus(env: Mapping[str, str]) -> list[str] | None:
    """None when there is no job, as in a health check."""
    visible, numbers = env.get(VISIBLE, ""), env.get("SLURM_JOB_GPUS", "")
    if not (visible or numbers or "SLURM_JOB_ID" in env):
        return None
    listed = visible if visible.startswith(("GPU-", "MIG-")) or not numbers else numbers
    return [name.strip() for name in listed.split(",") if name.strip() not in ("", "-1", "NoDevFiles")]


def has_no_nvidia_gpus(node: NodeFacts) -> bool:
    return node.nvml_error in (NvmlError.NO_LIBRARY, NvmlError.DRIVER_NOT_LOADED) and not node.driver


def node_name(env: Mapping[str, str]) -> str:
    return env.get("SLURMD_NODENAME") or os.uname().nodename


def check_node(env: Mapping[str, str], settings: Settings, nvml_s: float) -> Report:
    """The facts are the one node of the report's evidence."""
    allocated, name = allocated_gpus(env), node_name(env)
    if allocated == []:  # a job with no GPUs is not held up by a look at them
        return conclude_for_node(NodeFacts(os.uname().nodename), (), finished=True)
    mark = SilenceMark(env, name)
    was_silent = mark.is_there()  # asked first, so that the prologs of jobs that start together count as one check
    node = with_addresses(replace(read_facts(env, NvmlReading(env, nvml_s)), host=name))
    minors = _device_files(env, name, allocated)
    request = NodeRequest(
        allocated,
        minors,
        _excluded_here(settings.exclude_gpu, name),
        _expected_gpus(settings.inventory, node, minors) if settings.inventory else (),
        confined=not all(os.access(path, os.R_OK) for path in glob.glob("/dev/nvidia[0-9]*")),
        was_silent=was_silent,
    )
    faults, is_silent = list(node_faults(node, request)), bool(silent_parts(node, request))
    if is_silent or (node.nvml_error is None and all(gpu.health.answered for gpu in node.gpus)):
        mark.update(is_silent)
    finished = bool(faults) or has_no_nvidia_gpus(node) or not (node.nvml_error or is_silent)
    return conclude_for_node(node, faults, finished, settings.ignore)


def _device_files(env: Mapping[str, str], node: str, allocated: Sequence[str] | None) -> Sequence[int] | None:
    """The job's, or all of Slurm's where there is no job or its numbers cannot be followed."""
    folders = [os.path.dirname(env["SLURM_CONF"])] if env.get("SLURM_CONF") else _SLURM_FOLDERS
    text = next(filter(None, (read_text(os.path.join(folder, "gres.conf")) for folder in folders)), None)
    if text is None:
        return None
    from launchcheck.plan.slurm.gres import slurm_gpus

    known = slurm_gpus(text, node.partition(".")[0] if "SLURMD_NODENAME" not in env else node)
    if known is None or (allocated and not known.minors):
        return None
    positions = [str(position) for position in range(len(known.minors))]
    if allocated and known.in_order and set(allocated) <= set(positions):
        return [known.minors[int(name)] for name in allocated]
    return known.minors


def _excluded_here(entries: Sequence[str], node: str) -> list[str]:
    if not entries:
        return []
    from launchcheck.plan.slurm.allocation import expand_hosts

    return [
        entry["name"] or f"{entry['domain'] or '0000'}:{entry['slot']}"
        for entry in filter(None, map(EXCLUSION.fullmatch, entries))
        if entry["nodes"] is None or node.lower().replace("_", "-") in expand_hosts(entry["nodes"])
    ]


def _expected_gpus(path: str, node: NodeFacts, minors: Sequence[int] | None) -> Sequence[Gpu]:
    """A one-host file stands for every node that has NVIDIA's driver or a card for it, unless Slurm uses no GPU there."""
    from launchcheck.workflows.steps.inventory import load_inventory

    inventory = load_inventory(path)
    is_gpu_node = node.driver or any(card.driver in (None, "nvidia") for card in node.pci_gpus)
    if len(inventory) == 1 and is_gpu_node and (minors is None or minors):
        return inventory[0].gpus
    names = {node.host.lower(), *node.names} - {"localhost"}
    return next((each.gpus for each in inventory if each.host.lower() in names and each.names), ())
