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

# Large, and none is an extension of torch's: each picks its own code at run time.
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
    standard = os.path.dirname(os.__file__)
    if not location or not os.path.isabs(location) or (location.startswith(standard) and "-packages" not in location):
        return package
    record = _distribution(name, os.path.dirname(location))
    if record:
        package["version"] = os.path.basename(record)[: -len(".dist-info")].partition("-")[2]
    if name not in _NOT_SEARCHED:
        from_index = record and ("manylinux" in _read(record + "/WHEEL") or "conda" in _read(record + "/INSTALLER"))
        package.update(
            files=_libraries(name, location, record)[:_MOST_LIBRARIES],
            built_on_site=not from_index,
            built_for_torch=_torch_built_for(location, record),
        )
    if package.get("files"):
        own = [each["module"] for each in imports if each["certain"] and each["module"].startswith(name + ".")]
        package["needed_files"] = needed.compiled_files([name, *own], os.path.dirname(location))
    return package


def _read(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def _distribution(name: str, site: str) -> Optional[str]:
    for path in glob.glob(os.path.join(glob.escape(site), "*.dist-info")):
        if re.sub(r"[_.]", "", os.path.basename(path).partition("-")[0].lower()) == name.replace("_", "").lower():
            return path
    return None


def _libraries(name: str, location: str, record: Optional[str]) -> List[str]:
    """Often the compiled part lies beside the package, as flash_attn_2_cuda does beside flash_attn."""
    site = os.path.dirname(location)
    listed = [line.partition(",")[0] for line in _read(record + "/RECORD").splitlines()] if record else []
    if listed:
        paths = [os.path.join(site, path) for path in listed if not path.partition("/")[0].endswith(".libs")]
    else:
        roots = (
            [location, *glob.glob(os.path.join(glob.escape(site), name + "[_A-Z]*"))]
            if os.path.isdir(location)
            else [location]
        )
        walked = (entry for root in roots for entry in itertools.islice(os.walk(root), _MOST_FOLDERS))
        paths = roots + [os.path.join(folder, file) for folder, _, files in walked for file in files]
    return sorted({path for path in paths if path.endswith(".so")})


def _torch_built_for(location: str, record: Optional[str]) -> Optional[str]:
    try:
        return str(json.loads(_read(location + "/metadata.json"))["pytorch"])  # Horovod's
    except (ValueError, KeyError, TypeError):
        pass
    metadata = _read(record + "/METADATA") if record else ""
    pinned = re.search(r"^Requires-Dist: torch ?\(?==([\d.]+\d)(\+\w+)?\)?$", metadata, re.MULTILINE)
    tagged = re.search(r"^Version: .*\+.*(?:torch(\d)\.(\d+)|pt(\d)(\d+))", metadata, re.MULTILINE)
    return pinned.group(1) if pinned else ".".join(filter(None, tagged.groups())) if tagged else None


def versions() -> Dict[str, str]:
    """What hosts are compared by, whether or not the program is seen to import it."""
    found = {"Python": platform.python_version()}
    for name, label in (("torch", "torch"), ("horovod", "Horovod")):
        with contextlib.suppress(ImportError, ValueError):
            spec = importlib.util.find_spec(name)
            folder = os.path.dirname(spec.origin or "") if spec else ""
            stated = re.search(
                r"^__version__ = .([\w.+]+)",
                _read(folder + "/version.py") or _read(folder + "/__init__.py"),
                re.MULTILINE,
            )
            found[label] = stated.group(1) if stated else "unknown" if spec else "none"
    return found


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
