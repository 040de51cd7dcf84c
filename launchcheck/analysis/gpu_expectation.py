"""Whether the job is meant to run on GPUs."""

import re

from launchcheck.analysis.group import is_a_jax_job
from launchcheck.analysis.uses import uses_of
from launchcheck.model.enums import Device
from launchcheck.model.evidence import Evidence
from launchcheck.model.node import NodeFacts, NvmlError
from launchcheck.model.plan import VISIBLE, Plan
from launchcheck.model.program import DEVICE_KINDS, UseKind

_ASKS_FOR_THE_CPU = re.compile(
    r" (--|\+*)(trainer\.)?(device|accelerator)[ =]cpu( |$)"
    r"| --(cpu|use[-_]cpu|cpu[-_]only|no[-_](cuda|gpu|accel))([ =][Tt]rue)?( --|$)"
)
_NO_GPUS = ("", "-1", "NoDevFiles")
_SLURM_LISTS = ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS")
_SLURM_COUNTS = ("SLURM_GPUS_ON_NODE", "SLURM_GPUS", "SLURM_GPUS_PER_NODE", "SLURM_GPUS_PER_TASK")


def why_gpus_are_expected(evidence: Evidence) -> str | None:
    """The reason in the user's words, or None for a job on the CPU."""
    plan, request = evidence.plan, evidence.request
    if any(map(has_only_other_gpus, evidence.nodes)):
        return None  # ROCm goes by CUDA's names, in torch, in Slurm and in CUDA_VISIBLE_DEVICES
    if request.device != Device.AUTO:
        return "--device cuda" if request.device == Device.CUDA else None
    if plan.ray:  # its count of GPUs may be made up, and this host's say nothing
        has_gpus = evidence.cluster and plan.ray.uses_gpus and any(node.reserved for node in evidence.cluster.nodes)
        return "Ray's GPUs" if has_gpus and any(map(has_nvidia, evidence.nodes)) else None
    if plan.gpu_flag:
        return plan.gpu_flag
    if is_shut_off_from_gpus(evidence):
        return None
    if request.inventory and any(node.gpus for node in evidence.nodes):
        return "--inventory"
    if "SLURM_JOB_ID" in plan.env:
        return _under_slurm(evidence)
    return _by_variable_or_hardware(evidence)


def is_told_to_use_the_cpu(plan: Plan) -> bool:
    """By the program's arguments or by a variable, if the source does not show it to use a GPU anyway."""
    program = plan.program
    if program is None or not plan.ranks:
        return False
    if any(use.certain and not use.guarded for use in uses_of(program, *DEVICE_KINDS, UseKind.NCCL)):
        return False
    launcher_needs_gpus = plan.gpu_flag and not plan.gpus_per_host  # Slurm only grants them
    if _visible_devices(plan) in ("", "-1") and VISIBLE not in program.variables and not launcher_needs_gpus:
        return True
    if is_a_jax_job(plan):
        return program.variables.get("JAX_PLATFORMS", plan.variable(plan.ranks[0], "JAX_PLATFORMS")) == "cpu"
    if "ACCELERATE_USE_CPU" in plan.ranks[0].env:
        return True
    return bool(_ASKS_FOR_THE_CPU.search(" " + " ".join(program.arguments)))


def is_shut_off_from_gpus(evidence: Evidence) -> bool:
    """Whether the job's container has none of the driver's libraries. It still sees the host's devices and variables."""
    if not evidence.plan.is_inside_a_container:
        return False
    nodes = [node for node in evidence.nodes if node.host in evidence.plan.hosts] or evidence.nodes
    has_libcuda = any(rank.driver and rank.driver.path for rank in evidence.results())
    return all(node.nvml_error == NvmlError.NO_LIBRARY for node in nodes) and not has_libcuda


def _visible_devices(plan: Plan) -> str | None:
    """CUDA_VISIBLE_DEVICES as the user set it. Some launchers set it even for a job on the CPU."""
    if plan.traits.sets_visibility or not plan.ranks:
        return plan.env.get(VISIBLE)
    return plan.variable(plan.ranks[0], VISIBLE)


def _under_slurm(evidence: Evidence) -> str | None:
    """A host's GPUs are not the job's unless a variable says so."""
    env = evidence.plan.env
    given = [name for name in _SLURM_LISTS if env.get(name)]
    given += [name for name in _SLURM_COUNTS if env.get(name, "0") != "0"]
    if given:
        return f"{given[0]}={env[given[0]]}"
    for host, variables in evidence.plan.host_env.items() if evidence.plan.cluster_hosts else ():
        if variables.get(VISIBLE, "") not in _NO_GPUS:  # as Slurm has set it for the agent's step
            return f"the allocation's GPUs on {host}"
    if _visible_devices(evidence.plan) is None or not any(node.gpus for node in evidence.nodes):
        return None
    return _by_variable_or_hardware(evidence)


def _by_variable_or_hardware(evidence: Evidence) -> str | None:
    env, listed = evidence.plan.env, _visible_devices(evidence.plan)
    if listed is not None:
        return None if listed.strip() in _NO_GPUS else f"{VISIBLE}={listed}"
    if "PBS_JOBID" in env or "LSB_JOBID" in env:
        return "the scheduler's allocation" if env.get("NGPUS", "0") != "0" or "PBS_GPUFILE" in env else None
    # A pod sees the host's PCI devices and driver even when it was given no GPU.
    in_pod = "KUBERNETES_SERVICE_HOST" in env
    for node in evidence.nodes:
        if node.gpus or (has_nvidia(node) and not in_pod):
            return f"{node.host} has NVIDIA GPUs"
    return None


def has_only_other_gpus(node: NodeFacts) -> bool:
    return bool(node.other_gpus) and not has_nvidia(node)


def has_nvidia(node: NodeFacts) -> bool:
    return bool(node.gpus or node.driver or node.nvidia_pci_devices or node.nvml_error == NvmlError.VERSION_MISMATCH)
