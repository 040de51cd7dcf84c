"""Will torch and the job's CUDA extensions run on these GPUs, under this driver?"""

import os
from collections.abc import Iterator, Sequence

from launchcheck.analysis.case import Assignment, Case
from launchcheck.catalog import cuda
from launchcheck.model.enums import CheckStatus, Device
from launchcheck.model.measurements import Library, Package, TorchBuild
from launchcheck.model.node import Gpu, NodeFacts
from launchcheck.model.report import Check
from launchcheck.model.stages import Stage
from launchcheck.model.words import listed
from launchcheck.rules.diagnosis import (
    Diagnosis,
    Impact,
    Line,
    certain_if,
    diagnosis,
    fact,
)

_MOSTLY_MISSING = 0.25  # some kernels are meant for one GPU only, so a small gap is no fault


def checks(case: Case) -> Iterator[Check]:
    torch = case.evidence.torch
    gpus = [assignment.gpu for assignments in case.assignments.values() for assignment in assignments if assignment.gpu]
    extensions = [package.name for package in case.packages if any(library.gpu_code for library in package.libraries)]
    names = (["torch"] if torch and torch.targets else []) + extensions
    unknown = [gpu.name or f"GPU {gpu.index}" for gpu in gpus if gpu.capability is None]
    if case.device == Device.CPU:
        yield Check("software", CheckStatus.SKIPPED, "the job has no GPUs")
    elif unknown:
        yield Check("software", CheckStatus.SKIPPED, f"the compute capability of {unknown[0]} is not known")
    elif not names or not gpus:
        yield Check("software", CheckStatus.SKIPPED, "no GPU code of the job's was read")
    else:
        capabilities = sorted({f"sm_{gpu.capability}" for gpu in gpus})
        yield Check(
            "software",
            CheckStatus.PASS,
            f"{listed(names)} can run on {listed(capabilities)} with driver {case.hosts[0][0].driver}",
        )


def findings(case: Case) -> Iterator[Diagnosis]:
    torch = case.evidence.torch
    if case.device == Device.CUDA and torch and not torch.cuda and not torch.hip:
        lines = [
            f"torch {torch.version} was built without CUDA, and GPUs are expected",
            f"They are expected because of: {case.gpu_reason}.",
        ]
        fix = "install a CUDA build of torch in the job's environment\nlaunchcheck --device cpu, if the job is to run on the CPU"
        if case.plan.uses("torch"):
            basis = certain_if(not (case.request.inventory or case.leaves_gpus_alone))
            yield diagnosis("no-visible-gpu", "software", basis, lines, fix, hosts=case.plan.hosts)
    for assignments in case.assignments.values():
        node = assignments[0].node
        kernels_ran = bool(case.trial and case.trial.passed(Stage.KERNEL))
        if torch and torch.cuda and not kernels_ran:
            used = case.plan.uses("torch") and not case.leaves_gpus_alone
            yield from _old_driver(case, node, f"torch {torch.version}", torch.cuda, used)
        for gpu in {
            assignment.gpu.capability: assignment.gpu
            for assignment in assignments
            if assignment.gpu and assignment.gpu.capability
        }.values():
            if torch and torch.targets:
                yield from _torch_on(case, assignments, gpu, torch, kernels_ran)
            for package in case.packages:
                yield from _extension_on(case, assignments, gpu, package)


def _driver_cuda(case: Case, node: NodeFacts) -> tuple[cuda.Version | None, bool]:
    """The newest CUDA that the driver runs, and whether a forward-compatibility package is ruled out."""
    view = case.driver_view(node.host)
    code = (view and view.cuda) or node.driver_cuda
    if code:
        return (code // 1000, code % 1000 // 10), bool(view and view.cuda) or "compat" not in case.plan.env.get(
            "LD_LIBRARY_PATH", ""
        )
    consumer = all(any(word in (gpu.name or "") for word in ("GeForce", "TITAN")) for gpu in node.gpus)
    return cuda.cuda_of_driver(node.driver or ""), consumer


def _old_driver(case: Case, node: NodeFacts, what: str, built_with: str, used: bool) -> Iterator[Diagnosis]:
    (offered, sure), wanted = _driver_cuda(case, node), cuda.version(built_with)
    if offered and wanted and not cuda.driver_runs(offered, wanted):
        lines: list[Line] = [
            fact(
                "driver {driver} on {hosts} is too old for {what}, which needs CUDA {cuda}",
                driver=node.driver,
                what=what,
                cuda=built_with,
            ),
            f"The driver runs CUDA {offered[0]}.x and older."
            if offered[0] >= 11
            else f"The driver runs CUDA {cuda.dotted(offered)} and older.",
        ]
        fix = f"install a build for CUDA {cuda.dotted(offered)}\nupdate the driver to {cuda.driver_needed(wanted)} or later"
        doubt = None if sure else "a cuda-compat package on that host could make up for it"
        yield diagnosis("driver-too-old", "software", certain_if(used), lines, fix, doubt=doubt, hosts=[node.host])


def _on_cards_like(case: Case, assignments: Sequence[Assignment], gpu: Gpu) -> tuple[list[int], bool]:
    """The ranks on GPUs of this capability, and whether the job is sure to use one."""
    ranks = [
        assignment.rank.rank
        for assignment in assignments
        if assignment.gpu and assignment.gpu.capability == gpu.capability
    ]
    return ranks, case.is_sure_to_use(
        assignments, [other.index for other in assignments[0].node.gpus if other.capability == gpu.capability]
    )


def _torch_on(
    case: Case, assignments: Sequence[Assignment], gpu: Gpu, torch: TorchBuild, kernels_ran: bool
) -> Iterator[Diagnosis]:
    capability, host = gpu.capability or 0, assignments[0].node.host
    usable = [target for target in torch.targets if cuda.runs_on(target, capability)]
    if any(target.startswith("sm") for target in usable):
        return
    ranks, sure = _on_cards_like(case, assignments, gpu)
    lines = [
        _lacks_code(f"torch {torch.version}", "no machine" if usable else "no", gpu),
        f"It was built with CUDA {torch.cuda} for {' '.join(torch.targets)}.",
        f"The driver will compile {usable[-1]} at the first start, which can take many minutes." if usable else None,
    ]
    fix = f"install a torch build for sm_{capability}: one with {cuda.cuda_for_gpu(capability)}"
    basis = certain_if(sure and not kernels_ran and case.plan.uses("torch"))
    impact = Impact.HARMS if usable else Impact.STOPS
    yield diagnosis("arch-unsupported", "software", basis, lines, fix, impact=impact, ranks=ranks, hosts=[host])


def _lacks_code(name: str, amount: str, gpu: Gpu) -> Line:
    template = "{name} has {amount} code for {gpu} (sm_{capability}) on {hosts}"
    return fact(template, name=name, amount=amount, gpu=gpu.name, capability=gpu.capability)


def _share(library: Library, capability: int, prefix: str = "") -> float:
    """The part of its GPU code, by size, that has a form for this GPU."""
    usable = [
        code
        for code in library.gpu_code
        if any(target.startswith(prefix) and cuda.runs_on(target, capability) for target in code.targets)
    ]
    return sum(code.size_bytes for code in usable) / max(1, sum(code.size_bytes for code in library.gpu_code))


def _extension_on(case: Case, assignments: Sequence[Assignment], gpu: Gpu, package: Package) -> Iterator[Diagnosis]:
    """A package may hold one library for each kind of GPU, so its best one counts."""
    capability, node = gpu.capability or 0, assignments[0].node
    libraries = [library for library in package.libraries if library.gpu_code]
    if not libraries:
        return
    best = max(libraries, key=lambda library: (_share(library, capability), _share(library, capability, "sm")))
    ranks, sure = _on_cards_like(case, assignments, gpu)
    # An optional library can stop the job only by failing to load, and the probe loads it.
    is_needed = package.needed_files is None or any(each.path in package.needed_files for each in libraries)
    used = is_needed and case.surely_imports(package.name) and not case.leaves_gpus_alone
    name = f"{package.name} ({os.path.basename(best.path)})"
    rebuild = f'rebuild {package.name} with TORCH_CUDA_ARCH_LIST="{capability // 10}.{capability % 10}"'
    offered, sure_of_driver = _driver_cuda(case, node)
    share = _share(best, capability)
    if share < _MOSTLY_MISSING:
        targets = sorted({target for code in best.gpu_code for target in code.targets})
        lines = [
            _lacks_code(name, "little" if share else "no", gpu),
            f"{best.path} was built for {' '.join(targets)}.",
        ]
        basis = certain_if(sure and used and not share)
        yield diagnosis("arch-unsupported", "software", basis, lines, rebuild, ranks=ranks, hosts=[node.host])
    elif not _share(best, capability, "sm") and best.ptx_isa and offered and cuda.cuda_of_ptx(best.ptx_isa) > offered:
        lines = [
            fact("driver {driver} on {hosts} cannot compile the PTX of {name}", driver=node.driver, name=name),
            f"For sm_{capability} it has only PTX from CUDA {cuda.dotted(cuda.cuda_of_ptx(best.ptx_isa))}, and the driver reads CUDA {cuda.dotted(offered)}.",
        ]
        basis, fixes = certain_if(sure and used and sure_of_driver), [rebuild, "update the driver"]
        yield diagnosis("driver-too-old", "software", basis, lines, fixes, ranks=ranks, hosts=[node.host])
    elif best.cuda and len({library.cuda for library in libraries}) == 1:
        yield from _old_driver(case, node, name, best.cuda, used)
