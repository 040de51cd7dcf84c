"""A torch that was built without CUDA, in a job that is meant for GPUs."""

from collections.abc import Iterator

from launchcheck.analysis.case import Case
from launchcheck.analysis.group import does_without_torch
from launchcheck.model.enums import Device
from launchcheck.rules.devices.phrases import RUN_ON_CPU
from launchcheck.rules.diagnosis import Diagnosis, certain_if, diagnosis


def findings(case: Case) -> Iterator[Diagnosis]:
    torch = case.evidence.torch
    if torch is None or torch.cuda or torch.hip or case.device != Device.CUDA or not case.plan.uses("torch"):
        return
    if does_without_torch(case.plan):
        return
    lines = [
        f"torch {torch.version} was built without CUDA, and GPUs are expected",
        f"They are expected because of: {case.gpu_reason}.",
    ]
    fixes = ["install a CUDA build of torch in the job's environment", RUN_ON_CPU]
    basis = certain_if(not (case.request.inventory or case.leaves_gpus_alone))
    yield diagnosis("no-visible-gpu", "software", basis, lines, fixes, hosts=case.plan.hosts)
