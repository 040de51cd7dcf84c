"""The job's packages and their compiled files, found without importing them."""

import contextlib
import glob
import importlib.util
import itertools
import json
import os
import platform
import re
from typing import Any, Dict, List, Optional

from . import needed

# Slow to search, and no need to: none is a torch extension, and each chooses its CPU or GPU code at run time.
_NOT_SEARCHED = frozenset({
    "torch", "tensorflow", "jax", "jaxlib", "numpy", "scipy", "pandas", "sklearn", "matplotlib", "PIL", "cv2",
    "pyarrow", "ray", "triton", "nvidia", "transformers", "mpi4py",
})  # fmt: skip
_MOST_LIBRARIES = 64
_MOST_FOLDERS = 2000


def describe(imports: List[Dict[str, Any]]) -> List[Dict[str, Any]]:
    installed = sorted({found["module"].partition(".")[0] for found in imports if not found["file"]})
    beside = [
        {"name": found["module"], "found": True, "files": [found["file"]], "built_on_site": True}
        for found in imports
        if found["file"]
    ]
    absent = [
        {"name": found["module"], "found": False}
        for found in imports
        if not found["file"] and _is_absent(found["module"])
    ]
    return [_describe(name, imports) for name in installed] + beside + absent


def _is_absent(module: str) -> bool:
    """Whether a package's folder lacks this submodule. Importing the package could still supply it."""
    top, *parts = module.split(".")
    try:
        spec = importlib.util.find_spec(top) if parts else None
    except (ImportError, ValueError):
        return False
    folders = list(spec.submodule_search_locations or ()) if spec else []
    paths = [glob.escape(os.path.join(folder, *parts)) for folder in folders if os.path.isdir(folder)]
    return bool(paths) and not any(glob.glob(path) or glob.glob(path + ".*") for path in paths)


def _describe(name: str, imports: List[Dict[str, Any]]) -> Dict[str, Any]:
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return {"name": name, "found": True}  # already imported, by a hook that left it no spec
    package: Dict[str, Any] = {"name": name, "found": spec is not None}
    location = spec and next(iter(spec.submodule_search_locations or ()), spec.origin)
    if not location or _is_standard_library(location):
        return package
    dist_info = _find_dist_info(name, os.path.dirname(location))
    if dist_info:
        package["version"] = os.path.basename(dist_info)[: -len(".dist-info")].partition("-")[2]
    if name not in _NOT_SEARCHED:
        package.update(
            files=_libraries(name, location, dist_info)[:_MOST_LIBRARIES],
            built_on_site=not _is_prebuilt(dist_info),
            built_for_torch=_torch_built_for(location, dist_info),
        )
    if package.get("files"):
        own = [each["module"] for each in imports if each["certain"] and each["module"].startswith(name + ".")]
        package["needed_files"] = needed.compiled_files([name, *own], os.path.dirname(location))
    return package


def _is_standard_library(location: str) -> bool:
    if not os.path.isabs(location):  # "built-in" or "frozen"
        return True
    return location.startswith(os.path.dirname(os.__file__)) and "-packages" not in location


def _is_prebuilt(dist_info: Optional[str]) -> bool:
    """Whether it came compiled from PyPI or conda."""
    if not dist_info:
        return False
    return "manylinux" in _read(dist_info + "/WHEEL") or "conda" in _read(dist_info + "/INSTALLER")


def _read(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def _find_dist_info(name: str, site: str) -> Optional[str]:
    for path in glob.glob(os.path.join(glob.escape(site), "*.dist-info")):
        if re.sub(r"[_.]", "", os.path.basename(path).partition("-")[0].lower()) == name.replace("_", "").lower():
            return path
    return None


def _libraries(name: str, location: str, dist_info: Optional[str]) -> List[str]:
    """Often the compiled part lies beside the package, as flash_attn_2_cuda does beside flash_attn."""
    site = os.path.dirname(location)
    listed = [line.partition(",")[0] for line in _read(dist_info + "/RECORD").splitlines()] if dist_info else []
    if listed:
        paths = [os.path.join(site, path) for path in listed if not path.partition("/")[0].endswith(".libs")]
    else:
        paths = _files_on_disk(name, location)
    return sorted({path for path in paths if path.endswith(".so")})


def _files_on_disk(name: str, location: str) -> List[str]:
    """For a package with no RECORD: its own files, and those of its neighbours whose names start with its name."""
    roots = [location]
    if os.path.isdir(location):
        roots += glob.glob(os.path.join(glob.escape(os.path.dirname(location)), name + "[_A-Z]*"))
    paths = list(roots)
    for root in roots:
        for folder, _, files in itertools.islice(os.walk(root), _MOST_FOLDERS):
            paths += [os.path.join(folder, file) for file in files]
    return paths


def _torch_built_for(location: str, dist_info: Optional[str]) -> Optional[str]:
    try:
        return str(json.loads(_read(location + "/metadata.json"))["pytorch"])  # Horovod's
    except (ValueError, KeyError, TypeError):
        pass
    metadata = _read(dist_info + "/METADATA") if dist_info else ""
    pinned = re.search(r"^Requires-Dist: torch ?\(?==([\d.]+\d)(\+\w+)?\)?$", metadata, re.MULTILINE)
    tagged = re.search(r"^Version: .*\+.*(?:torch(\d)\.(\d+)|pt(\d)(\d+))", metadata, re.MULTILINE)
    if pinned:
        return pinned.group(1)
    return ".".join(filter(None, tagged.groups())) if tagged else None


def versions() -> Dict[str, str]:
    """The versions that hosts are compared by, whether or not the program imports these packages."""
    found = {"Python": platform.python_version()}
    for name, label in (("torch", "torch"), ("horovod", "Horovod")):
        with contextlib.suppress(ImportError, ValueError):
            found[label] = _version_in_source(name)
    return found


def _version_in_source(name: str) -> str:
    spec = importlib.util.find_spec(name)
    if spec is None:
        return "none"
    folder = os.path.dirname(spec.origin or "")
    source = _read(folder + "/version.py") or _read(folder + "/__init__.py")
    stated = re.search(r"^__version__ = .([\w.+]+)", source, re.MULTILINE)
    return stated.group(1) if stated else "unknown"


def syntax_error(script: str) -> Optional[str]:
    if not os.path.isfile(script):
        return None
    try:
        with open(script, "rb") as file:
            compile(file.read(), script, "exec", dont_inherit=True)
    except SyntaxError as error:
        return f"{os.path.basename(script)}:{error.lineno}: {error.msg}"
    except (OSError, ValueError, RecursionError):
        pass
    return None
