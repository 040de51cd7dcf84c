"""Which compiled code a GPU and its driver can run."""

from collections.abc import Sequence
from typing import NamedTuple

from launchcheck.analysis.case import Assignment, Case
from launchcheck.catalog import cuda
from launchcheck.model.measurements import Library
from launchcheck.model.node import NodeFacts


class DriverCuda(NamedTuple):
    newest: cuda.Version | None  # the newest CUDA that the driver runs
    certain: bool  # a forward-compatibility package is ruled out


def driver_cuda(case: Case, node: NodeFacts) -> DriverCuda:
    view = case.driver_view(node.host)
    if view and view.cuda:
        return DriverCuda(_version(view.cuda), certain=True)
    if node.driver_cuda:
        return DriverCuda(_version(node.driver_cuda), certain="compat" not in case.plan.env.get("LD_LIBRARY_PATH", ""))
    # Forward compatibility is not offered for consumer cards.
    consumer = all(any(word in (gpu.name or "") for word in ("GeForce", "TITAN")) for gpu in node.gpus)
    return DriverCuda(cuda.cuda_of_driver(node.driver or ""), certain=consumer)


def _version(code: int) -> cuda.Version:
    """12040 -> (12, 4)"""
    return code // 1000, code % 1000 // 10


class GpuKind(NamedTuple):
    """A host's GPUs of one compute capability."""

    capability: int
    name: str | None  # of one of them
    assignments: Sequence[Assignment]  # all of the host's

    @property
    def node(self) -> NodeFacts:
        return self.assignments[0].node

    @property
    def ranks(self) -> list[int]:
        return [each.rank.rank for each in self.assignments if each.gpu and each.gpu.capability == self.capability]

    def is_surely_used(self, case: Case) -> bool:
        indexes = [gpu.index for gpu in self.node.gpus if gpu.capability == self.capability]
        return case.is_sure_to_use(self.assignments, indexes)


def gpu_kinds(assignments: Sequence[Assignment]) -> list[GpuKind]:
    """Those that a host's ranks are predicted to land on."""
    names = {each.gpu.capability: each.gpu.name for each in assignments if each.gpu and each.gpu.capability}
    return [GpuKind(capability, name, assignments) for capability, name in names.items()]


def is_same_runtime(one: str, other: str) -> bool:
    """Before CUDA 11 each minor version was a runtime of its own."""
    length = 1 if cuda.version(one) >= (11,) else 2
    return cuda.version(one)[:length] == cuda.version(other)[:length]


class CodeShare(NamedTuple):
    """The parts of a library's GPU code, by size, that a GPU can run. The better library sorts higher."""

    any_form: float  # machine code or PTX
    machine_code: float


def code_share(library: Library, capability: int) -> CodeShare:
    any_form = machine_code = 0
    for code in library.gpu_code:
        usable = [target for target in code.targets if cuda.runs_on(target, capability)]
        if usable:
            any_form += code.size_bytes
        if any(target.startswith("sm") for target in usable):
            machine_code += code.size_bytes
    total = max(1, sum(code.size_bytes for code in library.gpu_code))
    return CodeShare(any_form / total, machine_code / total)
