"""Whether the job is meant to run on GPUs."""

from launchcheck.model.enums import Device
from launchcheck.model.evidence import Evidence
from launchcheck.model.node import NodeFacts, NvmlError
from launchcheck.model.plan import VISIBLE

_NO_GPUS = ("", "-1", "NoDevFiles")
_SLURM_LISTS = ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS")
_SLURM_COUNTS = ("SLURM_GPUS_ON_NODE", "SLURM_GPUS", "SLURM_GPUS_PER_NODE", "SLURM_GPUS_PER_TASK")


def why_gpus_are_expected(evidence: Evidence) -> str | None:
    """The reason in the user's words, or None for a job on the CPU."""
    plan, env = evidence.plan, evidence.plan.env
    if evidence.request.device != Device.AUTO:
        return "--device cuda" if evidence.request.device == Device.CUDA else None
    if plan.gpu_flag:
        return plan.gpu_flag
    sets_it = plan.traits.sets_visibility or not plan.ranks
    listed = env.get(VISIBLE) if sets_it else plan.variable(plan.ranks[0], VISIBLE)
    if evidence.request.inventory and any(node.gpus for node in evidence.nodes):
        return "--inventory"
    if "SLURM_JOB_ID" in env:
        given = [name for name in _SLURM_LISTS if env.get(name)] + [
            name for name in _SLURM_COUNTS if env.get(name, "0") != "0"
        ]
        if given:
            return f"{given[0]}={env[given[0]]}"
        if listed is None or not any(node.gpus for node in evidence.nodes):
            return None
    if listed is not None and listed.strip() in _NO_GPUS:
        return None
    if any(node.other_gpus and not has_nvidia(node) for node in evidence.nodes):
        return None  # ROCm reads CUDA_VISIBLE_DEVICES too
    if listed is not None:
        return f"{VISIBLE}={listed}"
    if "PBS_JOBID" in env or "LSB_JOBID" in env:
        return "the scheduler's allocation" if env.get("NGPUS", "0") != "0" or "PBS_GPUFILE" in env else None
    # A pod sees the host's PCI devices and driver even when it was given no GPU.
    in_pod = "KUBERNETES_SERVICE_HOST" in env
    return next(
        (f"{node.host} has NVIDIA GPUs" for node in evidence.nodes if (node.gpus if in_pod else has_nvidia(node))), None
    )


def has_nvidia(node: NodeFacts) -> bool:
    return bool(node.gpus or node.driver or node.nvidia_pci_devices or node.nvml_error == NvmlError.VERSION_MISMATCH)
