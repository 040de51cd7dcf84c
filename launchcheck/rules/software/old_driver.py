"""A driver that is too old for the CUDA that a package was built with."""

from collections.abc import Iterator

from launchcheck.analysis.case import Case
from launchcheck.analysis.gpu_code import driver_cuda
from launchcheck.catalog import cuda
from launchcheck.model.node import NodeFacts
from launchcheck.rules.diagnosis import Diagnosis, Line, certain_if, diagnosis, fact


def driver_too_old(case: Case, node: NodeFacts, what: str, built_with: str, used: bool) -> Iterator[Diagnosis]:
    driver, wanted = driver_cuda(case, node), cuda.version(built_with)
    offered = driver.newest
    if not (offered and wanted) or cuda.driver_runs(offered, wanted):
        return
    template = "driver {driver} on {hosts} is too old for {what}, which needs CUDA {cuda}"
    newest = f"{offered[0]}.x" if offered[0] >= 11 else cuda.dotted(offered)
    lines: list[Line] = [
        fact(template, driver=node.driver, what=what, cuda=built_with),
        f"The driver runs CUDA {newest} and older.",
    ]
    fix = f"install a build for CUDA {cuda.dotted(offered)}\nupdate the driver to {cuda.driver_needed(wanted)} or later"
    doubt = None if driver.certain else "a cuda-compat package on that host could make up for it"
    yield diagnosis("driver-too-old", "software", certain_if(used), lines, fix, doubt=doubt, hosts=[node.host])
