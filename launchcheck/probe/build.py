"""What the loaded torch was built with. Only a rank may ask: some of these calls spoil a later fork."""

from typing import Any, Dict, Optional

import torch


def describe_torch() -> Dict[str, Any]:
    return {
        "version": str(torch.__version__),
        "cuda": torch.version.cuda,
        "hip": getattr(torch.version, "hip", None),
        "nccl": _nccl_version(),
    }


def _nccl_version() -> Optional[str]:
    try:
        from torch.cuda import nccl

        version = nccl.version()
    except (AttributeError, ImportError, RuntimeError):
        return None
    if isinstance(version, int):  # before torch 1.10; NCCL widened its code at 2.9
        major, rest = divmod(version, 10000 if version >= 20000 else 1000)
        version = (major, *divmod(rest, 100))
    return ".".join(str(part) for part in version[:3])
