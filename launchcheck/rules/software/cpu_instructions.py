"""Libraries that were built for a newer CPU than a host has."""

import os
from collections.abc import Iterator

from launchcheck.analysis.case import Case
from launchcheck.model.measurements import Library
from launchcheck.rules.diagnosis import INFERRED, Diagnosis, diagnosis


def findings(case: Case) -> Iterator[Diagnosis]:
    nodes = [node for node, _ in case.hosts if "sse2" in node.cpu_flags and "avx512f" not in node.cpu_flags]
    if not nodes:
        return
    first, hosts = nodes[0], [node.host for node in nodes]
    for package in case.packages:
        for library in filter(_always_needs_avx512, package.libraries):
            lines = [
                f"{library.path} holds AVX-512 instructions, which the CPU of {first.host} lacks",
                f"Nothing in it asks what the CPU ({first.cpu_model}) can do, so reaching one ends in SIGILL.",
            ]
            fix = f"rebuild {package.name} on {first.host}, or without -march=native"
            yield diagnosis("cpu-instruction-unsupported", "imports", INFERRED, lines, fix, hosts=hosts)


def _always_needs_avx512(library: Library) -> bool:
    """A name such as _swigfaiss_avx512.so is one of several, among which Python code chooses."""
    return library.needs_avx512 and "avx" not in os.path.basename(library.path).lower()
