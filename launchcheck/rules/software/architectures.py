"""Will torch and the job's CUDA extensions run on these GPUs, under this driver?"""

import os
from collections.abc import Iterator
from typing import NamedTuple

from launchcheck.analysis.case import Case
from launchcheck.analysis.gpu_code import GpuKind, code_share, driver_cuda, gpu_kinds
from launchcheck.catalog import cuda
from launchcheck.model.enums import CheckStatus, Device
from launchcheck.model.measurements import Library, Package, TorchBuild
from launchcheck.model.report import Check
from launchcheck.model.stages import Stage
from launchcheck.model.words import listed
from launchcheck.rules.diagnosis import Diagnosis, Impact, Line, certain_if, diagnosis, fact
from launchcheck.rules.software.old_driver import driver_too_old

_MOSTLY_MISSING = 0.25  # some kernels are meant for one GPU only, so a small gap is no fault


def checks(case: Case) -> Iterator[Check]:
    gpus, names = case.assigned_gpus, _packages_with_gpu_code(case)
    unknown = [gpu.name or f"GPU {gpu.index}" for gpu in gpus if gpu.capability is None]
    if case.device == Device.CPU:
        yield Check("software", CheckStatus.SKIPPED, "the job has no GPUs")
    elif unknown:
        yield Check("software", CheckStatus.SKIPPED, f"the compute capability of {unknown[0]} is not known")
    elif not names or not gpus:
        yield Check("software", CheckStatus.SKIPPED, "no GPU code of the job's was read")
    else:
        capabilities, (node, _) = sorted({f"sm_{gpu.capability}" for gpu in gpus}), case.hosts[0]
        yield Check(
            "software", CheckStatus.PASS, f"{listed(names)} can run on {listed(capabilities)} with driver {node.driver}"
        )


def _packages_with_gpu_code(case: Case) -> list[str]:
    torch = case.evidence.torch
    extensions = [package.name for package in case.packages if _gpu_libraries(package)]
    return ["torch", *extensions] if torch and torch.targets else extensions


def _gpu_libraries(package: Package) -> list[Library]:
    return [library for library in package.libraries if library.gpu_code]


def findings(case: Case) -> Iterator[Diagnosis]:
    torch = case.evidence.torch
    kernels_ran = bool(case.trial and case.trial.passed(Stage.KERNEL))
    for assignments in case.assignments.values():
        if torch and torch.cuda and not kernels_ran:
            used = case.plan.uses("torch") and not case.leaves_gpus_alone
            yield from driver_too_old(case, assignments[0].node, f"torch {torch.version}", torch.cuda, used)
        for kind in gpu_kinds(assignments):
            if torch and torch.targets:
                yield from _torch_on(case, kind, torch, kernels_ran)
            for package in case.packages:
                yield from _extension_on(case, kind, package)


def _torch_on(case: Case, kind: GpuKind, torch: TorchBuild, kernels_ran: bool) -> Iterator[Diagnosis]:
    usable = [target for target in torch.targets if cuda.runs_on(target, kind.capability)]
    if any(target.startswith("sm") for target in usable):
        return
    lines = [
        _lacks_code(f"torch {torch.version}", "no machine" if usable else "no", kind),
        f"It was built with CUDA {torch.cuda} for {' '.join(torch.targets)}.",
        f"The driver will compile {usable[-1]} at the first start, which can take many minutes." if usable else None,
    ]
    fix = f"install a torch build for sm_{kind.capability}: one with {cuda.cuda_for_gpu(kind.capability)}"
    basis = certain_if(kind.is_surely_used(case) and not kernels_ran and case.plan.uses("torch"))
    impact = Impact.HARMS if usable else Impact.STOPS
    yield diagnosis(
        "arch-unsupported", "software", basis, lines, fix, impact=impact, ranks=kind.ranks, hosts=[kind.node.host]
    )


def _lacks_code(name: str, amount: str, kind: GpuKind) -> Line:
    template = "{name} has {amount} code for {gpu} (sm_{capability}) on {hosts}"
    return fact(template, name=name, amount=amount, gpu=kind.name, capability=kind.capability)


class _Extension(NamedTuple):
    package: str
    library: Library  # a package may hold one for each kind of GPU, so this is its best for the GPU in question
    surely_loaded: bool

    @property
    def name(self) -> str:
        return f"{self.package} ({os.path.basename(self.library.path)})"

    def rebuild_for(self, capability: int) -> str:
        return f'rebuild {self.package} with TORCH_CUDA_ARCH_LIST="{capability // 10}.{capability % 10}"'


def _extension_on(case: Case, kind: GpuKind, package: Package) -> Iterator[Diagnosis]:
    libraries = _gpu_libraries(package)
    if not libraries:
        return
    best = max(libraries, key=lambda library: code_share(library, kind.capability))
    extension = _Extension(package.name, best, _is_surely_loaded(case, package))
    share = code_share(best, kind.capability)
    if share.any_form < _MOSTLY_MISSING:
        yield _built_for_other_gpus(case, kind, extension, has_some=share.any_form > 0)
    elif not share.machine_code and (found := _ptx_too_new(case, kind, extension)):
        yield found
    elif best.cuda and len({library.cuda for library in libraries}) == 1:
        yield from driver_too_old(case, kind.node, extension.name, best.cuda, extension.surely_loaded)


def _is_surely_loaded(case: Case, package: Package) -> bool:
    """An optional library can stop the job only by failing to load, and the probe loads it."""
    needed = package.needed_files
    is_needed = needed is None or any(library.path in needed for library in _gpu_libraries(package))
    return is_needed and case.surely_imports(package.name) and not case.leaves_gpus_alone


def _built_for_other_gpus(case: Case, kind: GpuKind, extension: _Extension, has_some: bool) -> Diagnosis:
    targets = sorted({target for code in extension.library.gpu_code for target in code.targets})
    lines = [
        _lacks_code(extension.name, "little" if has_some else "no", kind),
        f"{extension.library.path} was built for {' '.join(targets)}.",
    ]
    basis = certain_if(kind.is_surely_used(case) and extension.surely_loaded and not has_some)
    fix = extension.rebuild_for(kind.capability)
    return diagnosis("arch-unsupported", "software", basis, lines, fix, ranks=kind.ranks, hosts=[kind.node.host])


def _ptx_too_new(case: Case, kind: GpuKind, extension: _Extension) -> Diagnosis | None:
    driver, ptx_isa = driver_cuda(case, kind.node), extension.library.ptx_isa
    if not (ptx_isa and driver.newest) or cuda.cuda_of_ptx(ptx_isa) <= driver.newest:
        return None
    needed, offered = cuda.dotted(cuda.cuda_of_ptx(ptx_isa)), cuda.dotted(driver.newest)
    lines: list[Line] = [
        fact(
            "driver {driver} on {hosts} cannot compile the PTX of {name}", driver=kind.node.driver, name=extension.name
        ),
        f"For sm_{kind.capability} it has only PTX from CUDA {needed}, and the driver reads CUDA {offered}.",
    ]
    basis = certain_if(kind.is_surely_used(case) and extension.surely_loaded and driver.certain)
    fixes = [extension.rebuild_for(kind.capability), "update the driver"]
    return diagnosis("driver-too-old", "software", basis, lines, fixes, ranks=kind.ranks, hosts=[kind.node.host])
