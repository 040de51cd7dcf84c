"""Packages that were built against another torch, CUDA or NCCL than the job loads."""

from collections.abc import Iterator, Sequence

from launchcheck.analysis.case import Case
from launchcheck.analysis.gpu_code import is_same_runtime
from launchcheck.catalog.cuda import version
from launchcheck.model.measurements import Library, Package, TorchBuild
from launchcheck.rules.diagnosis import INFERRED, Diagnosis, diagnosis


def rebuild_command(package: str) -> str:
    """Without --no-deps it could replace the job's torch."""
    variables = "HOROVOD_WITH_PYTORCH=1 " if package == "horovod" else ""
    return f"{variables}pip install --force-reinstall --no-cache-dir --no-deps --no-build-isolation --no-binary {package} {package}"


def findings(case: Case) -> Iterator[Diagnosis]:
    torch = case.evidence.torch
    if torch is None:
        return
    for package in case.packages:
        if mismatches := _mismatches(package, torch):
            named = f"{package.name} {package.version}" if package.version else package.name
            lines = [
                f"{named} was built against {mismatches[0]}",
                *(f"It was also built against {text}." for text in mismatches[1:]),
                "That can work, and it can fail now and then.",
            ]
            fix = rebuild_command(package.name) if package.version else f"rebuild {package.name} in this environment"
            yield diagnosis("abi-mismatch", "imports", INFERRED, lines, fix)


def _mismatches(package: Package, torch: TorchBuild) -> list[str]:
    libraries = list(package.libraries)
    if package.name == "horovod":  # it has a library for each framework, and the job loads torch's
        libraries = [library for library in libraries if "/torch/" in library.path]
    if not libraries:
        return []
    if package.name != "horovod" and len(libraries) > 1:
        libraries = [library for library in libraries if library.links_torch]
    found = [_other_torch(package, torch), _other_cuda(libraries, torch), _other_nccl(libraries, torch)]
    return list(filter(None, found))


def _other_torch(package: Package, torch: TorchBuild) -> str | None:
    built = version(package.built_for_torch or "")[:3]
    if built and built != version(torch.version)[: len(built)]:
        return f"torch {package.built_for_torch}, and torch {torch.version} is loaded"
    return None


def _other_cuda(libraries: Sequence[Library], torch: TorchBuild) -> str | None:
    runtimes = [library.cuda for library in libraries if library.cuda]
    if torch.cuda and runtimes and not any(is_same_runtime(each, torch.cuda) for each in runtimes):
        return f"CUDA {runtimes[0]}, and torch against CUDA {torch.cuda}"
    return None


def _other_nccl(libraries: Sequence[Library], torch: TorchBuild) -> str | None:
    own = next((library.own_nccl for library in libraries if library.own_nccl), None)
    if own and torch.nccl and version(own)[:2] != version(torch.nccl)[:2]:
        return f"NCCL {own}, which it carries inside it, and torch against NCCL {torch.nccl}"
    return None
