"""What runs in the job's process before the program's first line, and may change where its paths lead."""

import glob
import os
import re
from collections.abc import Iterator

from launchcheck.model.program import Program
from launchcheck.program.import_path import site_packages
from launchcheck.program.sources import Sources

_LARGEST_HOOK_BYTES = 2**16
_MOVES_PATHS = re.compile(rb"chdir|putenv|dotenv|environ(\[[^\]\n]*\] *=[^=]|\.(update|setdefault|pop))")
# Allocators, and the libraries of compilers, GPUs, MPI and graphics. Any other may stand in for open().
_LEAVES_FILES_ALONE = re.compile(
    r"lib(\w*malloc|[gi]?omp|stdc\+\+|gcc_s|mkl|openblas|cu(da|blas|dnn|pti)|nccl|nvJitLink|mpi|ucx|fabric|GL|ffi|aio)"
)


def what_may_redirect_paths(program: Program, cwd: str, sources: Sources) -> str | None:
    for library in re.split("[: ]", program.surroundings.get("LD_PRELOAD", "")):
        if library and not _LEAVES_FILES_ALONE.match(os.path.basename(library)):
            return f"the preloaded {os.path.basename(library)}"
    for path in _hooks(program, cwd, sources):
        if _MOVES_PATHS.search(sources.disk.beginning(path, _LARGEST_HOOK_BYTES)):
            return os.path.basename(path)
    return None


def _hooks(program: Program, cwd: str, sources: Sources) -> Iterator[str]:
    """The files that Python's `site` runs."""
    env = program.surroundings
    users_python = env.get("HOME", "") + "/.local/bin/python"
    installed = [*site_packages(program.interpreter, sources), *site_packages([users_python], sources)]
    on_the_path = [os.path.join(cwd, entry) for entry in env["PYTHONPATH"].split(":")] if env.get("PYTHONPATH") else []
    for name in ("sitecustomize", "usercustomize"):
        if path := sources.locate(name, [*on_the_path, *installed])[0]:
            yield path
    for folder in installed:
        yield from sources.disk.matching(glob.escape(folder) + "/*.pth")
