"""The node check of a Slurm prolog or health check. It imports no torch or Ray, and runs no command of Slurm's."""

import glob
import os
from collections.abc import Mapping
from dataclasses import replace

from launchcheck.agent.host.facts import read_facts
from launchcheck.agent.host.nvml_reading import NvmlReading
from launchcheck.model.node import NodeFacts, NvmlError
from launchcheck.model.plan import VISIBLE
from launchcheck.model.report import Report
from launchcheck.rules.devices.drain import node_faults
from launchcheck.rules.verdict import conclude_for_node


def allocated_gpus(env: Mapping[str, str]) -> list[str] | None:
    """None when there is no job, as in a health check."""
    visible, numbers = env.get(VISIBLE, ""), env.get("SLURM_JOB_GPUS", "")
    if not (visible or numbers or "SLURM_JOB_ID" in env):
        return None
    listed = visible if visible.startswith(("GPU-", "MIG-")) or not numbers else numbers
    return [name.strip() for name in listed.split(",") if name.strip() not in ("", "-1", "NoDevFiles")]


def has_no_nvidia_gpus(node: NodeFacts) -> bool:
    return node.nvml_error in (NvmlError.NO_LIBRARY, NvmlError.DRIVER_NOT_LOADED) and not node.driver


def check_node(env: Mapping[str, str], ignore: tuple[str, ...], nvml_s: float) -> Report:
    """The facts are the one node of the report's evidence."""
    allocated = allocated_gpus(env)
    if allocated == []:  # a job with no GPUs is not held up by a look at them
        return conclude_for_node(NodeFacts(os.uname().nodename), (), finished=True)
    node = read_facts(NvmlReading(env, nvml_s))
    node = replace(node, host=env.get("SLURMD_NODENAME") or node.host)
    confined = not all(os.access(path, os.R_OK) for path in glob.glob("/dev/nvidia[0-9]*"))
    faults = list(node_faults(node, allocated, confined))
    finished = bool(faults) or node.nvml_error is None or has_no_nvidia_gpus(node)
    return conclude_for_node(node, faults, finished, ignore)
