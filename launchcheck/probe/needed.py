"""Which compiled files an import is sure to load. A package may hold others that are optional."""

import ast
import glob
import os
from typing import Iterator, List, Set

_MOST_FILES = 300


def compiled_files(modules: List[str], site: str) -> List[str]:
    """Follows the imports that stand outside any `try`, condition or function, within the folder `site`."""
    waiting = [path for module in modules for path in _files(site, module.split("."))]
    seen: Set[str] = set()
    while waiting and len(seen) < _MOST_FILES:
        path = waiting.pop(0)
        if path in seen:
            continue
        seen.add(path)
        if path.endswith(".py"):
            waiting += _imported_by(path, site, modules[0].partition(".")[0])
    return sorted(path for path in seen if path.endswith(".so"))


def _files(folder: str, parts: List[str]) -> Iterator[str]:
    """The files of a module and of its parent packages."""
    for length in range(1, len(parts) + 1):
        base = glob.escape(os.path.join(folder, *parts[:length]))
        for ending in ("/__init__.py", ".py", ".so", ".*.so"):
            yield from glob.glob(base + ending)


def _imported_by(path: str, site: str, package: str) -> Iterator[str]:
    try:
        with open(path, "rb") as file:
            body = ast.parse(file.read()).body
    except (OSError, SyntaxError, ValueError, RecursionError):
        return
    for node in body:
        if not isinstance(node, (ast.Import, ast.ImportFrom)):
            continue
        level, start = getattr(node, "level", 0), getattr(node, "module", None)
        folder = os.path.normpath(os.path.join(path, *[".."] * level)) if level else site
        for alias in node.names:
            parts = (start.split(".") if start else []) + alias.name.split(".")
            # Other packages are not followed, but this one's compiled part may be a separate top-level module.
            for found in _files(folder, parts):
                if level or parts[0].startswith(package) or found.endswith(".so"):
                    yield found
