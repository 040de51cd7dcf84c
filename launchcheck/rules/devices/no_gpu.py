"""A host on which the job sees no GPU."""

import shlex
from collections.abc import Iterator, Sequence

from launchcheck.analysis.case import Assignment, Case
from launchcheck.model.enums import Device
from launchcheck.model.node import NodeFacts
from launchcheck.model.plan import VISIBLE
from launchcheck.model.words import count
from launchcheck.rules.container.options import gpu_fix
from launchcheck.rules.devices.phrases import (
    RUN_ON_CPU,
    command_with_ranks,
    predicted_table,
    variables_showing,
    visible_setting,
)
from launchcheck.rules.diagnosis import CERTAIN, Diagnosis, Impact, diagnosis, fact


def hidden_by_variable(case: Case) -> Iterator[Diagnosis]:
    """For a job that is checked on the CPU, which the user may not have meant."""
    value = case.plan.env.get(VISIBLE)
    if value is None or case.request.device != Device.AUTO or "SLURM_JOB_ID" in case.plan.env:
        return
    if case.plan.program and VISIBLE in case.plan.program.variables:  # it may show them again
        return
    for node, _ in case.hosts:
        if node.gpus and case.plan.uses("torch"):
            template = "{setting} hides the {gpus} of {hosts}, so the job runs on the CPU"
            headline = fact(template, setting=visible_setting(value), gpus=count(len(node.gpus), "GPU"))
            fixes = [f"unset {VISIBLE}", RUN_ON_CPU]
            yield diagnosis(
                "no-visible-gpu", "devices", CERTAIN, [headline], fixes, impact=Impact.HARMS, hosts=[node.host]
            )


def none_visible(case: Case, node: NodeFacts, assignments: Sequence[Assignment]) -> Diagnosis:
    if node.gpus:
        cause, fix = _why_hidden(case, node, assignments), _show_gpus(case, node, len(assignments))
    elif case.plan.container_run and case.evidence.visit and case.evidence.visit.gpus_outside:
        cause, fix = "The host has GPUs, and the job's container has none.", gpu_fix(case.plan, case.plan.container_run)
    elif node.nvidia_pci_devices or node.driver:
        cause = f"The host has NVIDIA hardware, but no driver shows it to this process (NVML: {node.nvml_error or 'no GPUs'})."
        fix = "make nvidia-smi work here: load the driver, or give the container its GPUs"
    else:
        cause = f"GPUs are expected because of {case.gpu_reason}, and the host has no NVIDIA GPU or driver."
        fix = "run on a host with GPUs"
    doubt = case.mapping_doubt if node.gpus and case.own_visible is not None else case.gpu_doubt
    if node.gpus and assignments:
        doubt = doubt or case.fence_doubt(node, assignments[0].listed, 0)
    return diagnosis(
        "no-visible-gpu",
        "devices",
        CERTAIN,
        [fact("no GPU is visible on {hosts}"), cause],
        [fix, RUN_ON_CPU],
        doubt=doubt,
        details=[predicted_table(assignments)],
        ranks=[assignment.rank.rank for assignment in assignments],
        hosts=[node.host],
    )


def _why_hidden(case: Case, node: NodeFacts, assignments: Sequence[Assignment]) -> str:
    value, reason = case.plan.env.get(VISIBLE), None
    if assignments:
        value, reason = assignments[0].listed, assignments[0].visible.why_fewer
    subject = "CUDA" if value is None else visible_setting(value)
    cause = f"{subject} shows none of the host's {count(len(node.gpus), 'GPU')}"
    return f"{cause}: {reason}." if reason else f"{cause}."


def _show_gpus(case: Case, node: NodeFacts, ranks: int) -> str:
    whole = [gpu for gpu in node.gpus if gpu.mig is None and not gpu.health.lost]
    split = [gpu for gpu in node.gpus if gpu.mig]
    usable = whole or split[:1]  # a process sees only one MIG instance
    if not usable:
        return "have MIG instances made, or MIG turned off"
    if len(usable) < ranks and case.plan.rank_count:
        return f"{variables_showing(usable, node)} {command_with_ranks(case, len(usable))}"
    return f"{variables_showing(usable[:ranks] or usable, node)} {shlex.join(case.plan.argv)}"
