"""The node check of a Slurm prolog or health check. It imports no torch or Ray, and runs no command of Slurm's."""

import glob
import os
from collections.abc import Mapping

from launchcheck.model.node import NodeFacts
from launchcheck.model.plan import VISIBLE
from launchcheck.model.records import replace
from launchcheck.model.report import Finding
from launchcheck.node.facts import read_facts
from launchcheck.node.nvml_reading import NvmlReading
from launchcheck.rules.drain import node_faults
from launchcheck.rules.severity import as_findings


def allocated_gpus(env: Mapping[str, str]) -> list[str] | None:
    """None when there is no job, as in a health check."""
    visible, numbers = env.get(VISIBLE, ""), env.get("SLURM_JOB_GPUS", "")
    if not (visible or numbers or "SLURM_JOB_ID" in env):
        return None
    listed = visible if visible.startswith(("GPU-", "MIG-")) or not numbers else numbers
    return [name.strip() for name in listed.split(",") if name.strip() not in ("", "-1", "NoDevFiles")]


def check_node(env: Mapping[str, str], ignore: tuple[str, ...], nvml_s: float) -> tuple[NodeFacts, list[Finding]]:
    node = read_facts(NvmlReading(env, nvml_s))
    node = replace(node, host=env.get("SLURMD_NODENAME") or node.host)
    confined = not all(os.access(path, os.R_OK) for path in glob.glob("/dev/nvidia[0-9]*"))
    faults = node_faults(node, allocated_gpus(env), confined)
    return node, as_findings(faults, ignore)
