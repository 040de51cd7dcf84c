"""What the loaded torch was built with. Call it only in a rank: some of these calls break CUDA after a fork."""

import mmap
import os
import re
from typing import Any, Dict, List, Optional

import torch

from .extensions import nccl_version_text


def describe_torch() -> Dict[str, Any]:
    return {
        "version": str(torch.__version__),
        "cuda": torch.version.cuda,
        "hip": getattr(torch.version, "hip", None),
        "nccl": _nccl_version(),
        "targets": _targets() if torch.version.cuda else [],
    }


def _nccl_version() -> Optional[str]:
    try:
        from torch.cuda import nccl

        version = nccl.version()
    except (AttributeError, ImportError, RuntimeError):
        return None
    return nccl_version_text(version) if isinstance(version, int) else ".".join(map(str, version[:3]))


def _targets() -> List[str]:
    """get_arch_list() is empty on a host with no GPU, such as a login node."""
    if hasattr(torch._C, "_cuda_getArchFlags"):
        return list((torch._C._cuda_getArchFlags() or "").split())
    # torch 1.5 lacks that call, but its library holds nvcc's flags as text. Its fatbins would include cuDNN's targets.
    try:
        path = os.path.join(os.path.dirname(torch.__file__), "lib", "libtorch_cuda.so")
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            start = data.find(b"-gencode;arch=")
            flags = data[start : start + 2000].partition(b"\0")[0] if start >= 0 else b""
    except (OSError, ValueError):
        return []
    return re.findall(r"code=(\w+)", flags.decode(errors="replace"))
