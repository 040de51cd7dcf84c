"""Whether a job that compiles an extension as it starts has the tools for that."""

from collections.abc import Iterator

from launchcheck.analysis.case import Case
from launchcheck.analysis.uses import uses_of
from launchcheck.model.enums import Device
from launchcheck.model.program import Use, UseKind
from launchcheck.model.questions import Toolchain
from launchcheck.rules.diagnosis import OBSERVED, Diagnosis, diagnosis


def findings(case: Case) -> Iterator[Diagnosis]:
    program, tools = case.plan.program, case.evidence.answers.toolchain if case.evidence.answers else None
    if program is None or tools is None:
        return
    for use in uses_of(program, UseKind.COMPILES):
        is_deepspeeds = use.place.startswith("DeepSpeed")
        if (case.device == Device.CUDA or not is_deepspeeds) and (lack := _what_is_lacking(use, tools)):
            lines = [f"{use.place} compiles an extension as the job starts, and {lack[0]}"]
            doubt = "that was looked for here, not on the job's hosts" if case.plan.static_because else None
            yield diagnosis(
                "jit-build-failed", "imports", OBSERVED, lines, lack[1], doubt=doubt or "it may have been built before"
            )
            return


def _what_is_lacking(use: Use, tools: Toolchain) -> tuple[str, str] | None:
    """With the fix."""
    if use.value == "cuda" and tools.torch_cuda:
        toolkit = f"load a CUDA {tools.torch_cuda} toolkit, and export CUDA_HOME with its folder"
        if tools.nvcc_cuda is None:
            return f"there is no nvcc in {tools.cuda_home}/bin" if tools.cuda_home else "no nvcc is found", toolkit
        if tools.nvcc_cuda.partition(".")[0] != tools.torch_cuda.partition(".")[0]:
            return (
                f"the nvcc of {tools.cuda_home} is for CUDA {tools.nvcc_cuda}, where torch has {tools.torch_cuda}",
                toolkit,
            )
    if not tools.has_compiler:
        return f"{tools.compiler_name} is not on PATH", "load a C++ compiler, or export CXX with its path"
    return None if tools.has_ninja else ("ninja is not on PATH", "pip install ninja")
