"""Packages that were built for another torch, CUDA, NCCL or CPU, and version pairs that are known to fail."""

import os
import re
from collections.abc import Iterator

from launchcheck.analysis.case import Case
from launchcheck.catalog.cuda import version
from launchcheck.catalog.known_bad import KNOWN_BAD
from launchcheck.model.enums import Device
from launchcheck.model.measurements import Package, TorchBuild
from launchcheck.rules.diagnosis import (
    INFERRED,
    Diagnosis,
    certain_if,
    diagnosis,
)


def rebuild_command(package: str) -> str:
    """Without --no-deps it could replace the job's torch."""
    variables = "HOROVOD_WITH_PYTORCH=1 " if package == "horovod" else ""
    return f"{variables}pip install --force-reinstall --no-cache-dir --no-deps --no-build-isolation --no-binary {package} {package}"


def findings(case: Case) -> Iterator[Diagnosis]:
    torch = case.evidence.torch
    yield from _for_a_newer_cpu(case)
    yield from _two_runtimes(case)
    if torch is None:
        return
    yield from _known_bad(case, torch)
    for package in case.packages:
        differences = list(_differences(package, torch))
        if differences:
            named = f"{package.name} {package.version}" if package.version else package.name
            lines = [
                f"{named} was built against {differences[0]}",
                *(f"It was also built against {text}." for text in differences[1:]),
            ]
            lines.append("That can work, and it can fail now and then.")
            fix = rebuild_command(package.name) if package.version else f"rebuild {package.name} in this environment"
            yield diagnosis("abi-mismatch", "imports", INFERRED, lines, fix)


def _differences(package: Package, torch: TorchBuild) -> Iterator[str]:
    # Of Horovod's libraries, one for each framework, the job loads torch's.
    libraries = [library for library in package.libraries if package.name != "horovod" or "/torch/" in library.path]
    if package.name == "horovod" and not libraries:
        return
    built = version(package.built_for_torch or "")[:3]
    if built and built != version(torch.version)[: len(built)] and (libraries or package.name == "horovod"):
        yield f"torch {package.built_for_torch}, and torch {torch.version} is loaded"
    linked = [
        library for library in libraries if library.links_torch or package.name == "horovod" or len(libraries) == 1
    ]
    runtimes = [library.cuda for library in linked if library.cuda]
    if torch.cuda and runtimes and not any(_same_runtime(each, torch.cuda) for each in runtimes):
        yield f"CUDA {runtimes[0]}, and torch against CUDA {torch.cuda}"
    own_nccl = next((library.own_nccl for library in linked if library.own_nccl), None)
    if own_nccl and torch.nccl and version(own_nccl)[:2] != version(torch.nccl)[:2]:
        yield f"NCCL {own_nccl}, which it carries inside it, and torch against NCCL {torch.nccl}"


def _same_runtime(one: str, other: str) -> bool:
    """Before CUDA 11 each minor version was a runtime of its own."""
    length = 1 if version(one) >= (11,) else 2
    return version(one)[:length] == version(other)[:length]


def _two_runtimes(case: Case) -> Iterator[Diagnosis]:
    rank = next((rank for rank in case.evidence.results() if rank.runtimes), None)
    if rank is None or case.device == Device.CPU:
        return
    nccl, cudart = ([each for each in rank.runtimes if each.name == name] for name in ("nccl", "cudart"))
    fix = "take the stray one off LD_LIBRARY_PATH and LD_PRELOAD, or rebuild the package that loads it"
    # Wheels bring copies of one CUDA runtime along, and that does no harm.
    for title, copies in (("NCCLs", nccl), ("CUDA runtimes", cudart)):
        differ = (
            len({each.version for each in copies}) > 1
            if copies is nccl
            else any(
                not _same_runtime(each.version, copies[0].version)
                for each in copies
                if each.version and copies[0].version
            )
        )
        if differ:
            lines = [f"two {title} are loaded in one process", *(f"{each.version}: {each.path}" for each in copies)]
            yield diagnosis("abi-mismatch", "imports", INFERRED, lines, fix, hosts=[rank.host])
    if (
        len(nccl) == 1
        and rank.torch
        and rank.torch.nccl
        and (2,) < version(nccl[0].version)[:2] < version(rank.torch.nccl)[:2]
    ):
        lines = [
            f"torch was built against NCCL {rank.torch.nccl}, and the older {nccl[0].version} is loaded",
            nccl[0].path,
        ]
        yield diagnosis("abi-mismatch", "imports", INFERRED, lines, fix, hosts=[rank.host])


def _for_a_newer_cpu(case: Case) -> Iterator[Diagnosis]:
    hosts = [node for node, _ in case.hosts if "sse2" in node.cpu_flags and "avx512f" not in node.cpu_flags]
    for package in case.packages if hosts else ():
        # A name such as _swigfaiss_avx512.so is one of several, among which Python code chooses.
        for library in (
            each for each in package.libraries if each.needs_avx512 and "avx" not in os.path.basename(each.path).lower()
        ):
            lines = [
                f"{library.path} holds AVX-512 instructions, which the CPU of {hosts[0].host} lacks",
                f"Nothing in it asks what the CPU ({hosts[0].cpu_model}) can do, so reaching one ends in SIGILL.",
            ]
            fix = f"rebuild {package.name} on {hosts[0].host}, or without -march=native"
            yield diagnosis(
                "cpu-instruction-unsupported", "imports", INFERRED, lines, fix, hosts=[node.host for node in hosts]
            )


def _known_bad(case: Case, torch: TorchBuild) -> Iterator[Diagnosis]:
    for row in KNOWN_BAD if case.device == Device.CUDA else ():
        if re.match(row.torch, torch.version) and re.match(row.cuda, torch.cuda or ""):
            lines = [
                f"torch {torch.version} with CUDA {torch.cuda} is known to fail",
                row.fault,
                f"Source: {row.source}",
            ]
            basis = certain_if(any(map(case.surely_imports, row.certain_with)) and not case.leaves_gpus_alone)
            yield diagnosis("known-bad-versions", "software", basis, lines, [f"use {good}" for good in row.good])
