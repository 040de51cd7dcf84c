"""Which of the job's packages are installed, found without importing them."""

import importlib.util
from typing import Any, Dict, List


def describe(imports: List[Dict[str, Any]]) -> List[Dict[str, Any]]:
    names = sorted({found["module"].partition(".")[0] for found in imports if not found["file"]})
    return [{"name": name, "found": _installed(name)} for name in names]


def _installed(name: str) -> bool:
    try:
        return importlib.util.find_spec(name) is not None
    except (ImportError, ValueError):
        return True  # already imported, by a hook that left it no spec
