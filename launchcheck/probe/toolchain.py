"""The compilers that torch would build an extension with. Source: torch/utils/cpp_extension.py of 2.13."""

import contextlib
import importlib.util
import os
import re
import shutil
import subprocess
from typing import Any, Dict, Optional


def describe() -> Dict[str, Any]:
    compiler, home = os.environ.get("CXX", "c++"), _cuda_home()
    return {
        "compiler_name": compiler,
        "has_compiler": bool(shutil.which((compiler.split() or ["c++"])[0])),
        "has_ninja": bool(shutil.which("ninja")),
        "cuda_home": home,
        "nvcc_cuda": _nvcc_cuda(home) if home else None,
        "torch_cuda": _torch_cuda(),
    }


def _cuda_home() -> Optional[str]:
    named, nvcc = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH"), shutil.which("nvcc")
    if named or nvcc:
        return named or os.path.dirname(os.path.dirname(nvcc or ""))
    return "/usr/local/cuda" if os.path.exists("/usr/local/cuda") else None


def _nvcc_cuda(home: str) -> Optional[str]:
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        said = subprocess.run([os.path.join(home, "bin/nvcc"), "--version"], capture_output=True, timeout=10).stdout
        release = re.search(rb"release (\d+\.\d+)", said)
        return release.group(1).decode() if release else None
    return None


def _torch_cuda() -> Optional[str]:
    """Read from its file, since importing torch takes seconds."""
    spec = importlib.util.find_spec("torch")
    with contextlib.suppress(OSError), open(
        os.path.join(os.path.dirname(spec and spec.origin or ""), "version.py")
    ) as file:
        stated = re.search(r"^cuda\b.*= .(\d+\.\d+)", file.read(), re.MULTILINE)
        return stated.group(1) if stated else None
    return None
