"""The report's line on memory. gpu_memory.py and host_memory.py say what does not fit."""

from collections.abc import Iterator

from launchcheck.analysis.case import Case
from launchcheck.model.enums import CheckStatus
from launchcheck.model.report import Check
from launchcheck.model.stages import Stage
from launchcheck.model.trial import Trial
from launchcheck.model.words import size
from launchcheck.rules.stage_check import stage_check


def checks(case: Case) -> Iterator[Check]:
    predicted = list(_predicted(case))
    if case.trial is None and predicted:
        yield Check("memory", CheckStatus.PASS, "; ".join(predicted))
    else:
        yield stage_check(case, Stage.MEMORY, lambda trial: "; ".join([*_measured(case, trial), *predicted]))


def _predicted(case: Case) -> Iterator[str]:
    request = case.request
    if request.host_memory_bytes and case.hosts and all(node.memory.total_bytes for node, _ in case.hosts):
        yield f"{size(request.host_memory_bytes)} of host memory a rank fits"
    if request.gpu_memory_bytes and case.trial is None:
        gpus = [assignment.gpu for assignments in case.assignments.values() for assignment in assignments]
        if gpus and all(gpu and gpu.memory_total_mib for gpu in gpus):
            yield f"{size(request.gpu_memory_bytes)} fits on each GPU"


def _measured(case: Case, trial: Trial) -> Iterator[str]:
    seen = [rank.memory for rank in trial.ranks if rank.memory]
    wanted = case.request.gpu_memory_bytes
    on_gpus = [
        (memory.gpu_free_bytes, memory.gpu_total_bytes or 0) for memory in seen if memory.gpu_free_bytes is not None
    ]
    if on_gpus:
        free, total = min(on_gpus)
        yield f"at least {size(free)} of {size(total)} free on each GPU" + (
            f", {size(wanted)} allocated" if wanted else ""
        )
    elif wanted:
        yield "--gpu-memory was not tried: no GPU"
    room = min((node.memory.room_bytes or 0 for node, _ in case.hosts), default=0)
    resident = max((memory.resident_bytes for memory in seen), default=0)
    yield f"a rank starts with {size(resident)}" + (f" of the host's {size(room)}" if room else "")
