"""Loads the job's compiled extensions as the job will, so that the kernels are verified with them in place."""

import ctypes
import importlib.util
import os
import re
import sys
from typing import Any, Dict, List, Optional

from .journal import ImportFailed, import_package


def load(imports: List[Dict[str, Any]]) -> None:
    for found in imports:
        if found["file"]:
            _load_file(found["module"], found["file"])
        else:
            import_package(found["module"])


def _load_file(module: str, path: str) -> None:
    """By its path, because importing it by name would run the job's own `__init__.py`."""
    in_package = os.path.exists(os.path.join(os.path.dirname(path), "__init__.py"))
    try:
        spec: Any = importlib.util.spec_from_file_location(module, path)
        spec.loader.exec_module(importlib.util.module_from_spec(spec))
    except Exception as error:
        # Inside a package the error may be ours: `__init__.py` may load a dependency first. That cannot explain a
        # missing torch symbol.
        if not in_package or re.search(r"undefined symbol: _ZNK?(2at|3c10|5torch|6caffe2)", str(error)):
            raise ImportFailed(f"import {module}: {type(error).__name__}: {error}") from error


def loaded_runtimes() -> List[Dict[str, Any]]:
    """Every NCCL and CUDA runtime that this process has loaded as a file of its own."""
    with open("/proc/self/maps", encoding=sys.getfilesystemencoding(), errors="replace") as maps:
        paths = sorted({line.split(None, 5)[-1].strip() for line in maps if "libnccl" in line or "libcudart" in line})
    runtimes = []
    for path in paths:
        match = re.match(r"lib(nccl|cudart)(?:-[0-9a-f]+)?\.so\.?([\d.]*)", os.path.basename(path))
        if not match:
            continue
        name, version = match.groups()
        if name == "nccl":
            version = _nccl_version(path) or version
        runtimes.append({"name": name, "path": path, "version": version})
    return runtimes


def _nccl_version(path: str) -> Optional[str]:
    code = ctypes.c_int()
    try:
        ctypes.CDLL(path).ncclGetVersion(ctypes.byref(code))
    except (OSError, AttributeError):
        return None
    return nccl_version_text(code.value)


def nccl_version_text(code: int) -> str:
    major, rest = divmod(code, 10000 if code >= 20000 else 1000)  # NCCL widened its code at 2.9
    return "{}.{}.{}".format(major, *divmod(rest, 100))
