"""What the files of the job's environment show, with nothing imported."""

import os
import re
import sys
from collections.abc import Iterator, Sequence

from launchcheck.model.plan import Plan
from launchcheck.model.program import OtherPython, Program
from launchcheck.model.questions import ImportedName
from launchcheck.plan.launchers.table import launcher_of
from launchcheck.program.import_path import ImportPath, site_packages
from launchcheck.program.sources import Sources

_MOST_NAMES = 50
_MAKES_NAMES = re.compile(rb"(?m)^from \S+ import \*|globals\(\)\[.*\] *=")


def names_not_found(names: Sequence[ImportedName], path: ImportPath, sources: Sources) -> Iterator[ImportedName]:
    """Only these are worth the import that tells whether they are really missing."""
    texts: dict[str, bytes] = {}
    for each in names[:_MOST_NAMES]:
        top, *parts = each.module.split(".")
        file = None if top in sys.stdlib_module_names else path.installed_file(top)
        if file is None:
            continue
        folders: Sequence[str] = [os.path.dirname(file)] if file.endswith("__init__.py") else []
        for part in parts:
            file, folders = sources.locate(part, folders)
        if file is None or not file.endswith(".py"):
            yield from [each] if file is None and not folders else []
            continue
        if file not in texts:
            texts[file] = sources.disk.beginning(file, 2**21)
        is_named = re.search(rb"\b%s\b" % os.fsencode(each.name), texts[file]) or _MAKES_NAMES.search(texts[file])
        if not (is_named or any(sources.locate(each.name, folders))):
            yield each


def other_python(plan: Plan, program: Program, path: ImportPath, sources: Sources) -> OtherPython | None:
    modules = launcher_of(plan).modules
    is_known = os.path.isabs("".join(program.interpreter[:1])) and not (plan.container or plan.script_because)
    if not (modules and is_known) or program.python_word:
        return None
    folders = program.surroundings.get("PATH", "").split(":")
    candidates = (os.path.join(folder, name) for folder in folders for name in ("python", "python3"))
    python = next(filter(sources.disk.is_a_command, candidates), None)
    if python is None or os.path.dirname(python) == os.path.dirname(program.interpreter[0]):
        return None
    packages = site_packages([python], sources)
    wanted = [each.module for each in program.imports if each.certain and "." not in each.module]
    users = site_packages([program.surroundings.get("HOME", "") + "/.local/bin/python"], sources)
    lacking = [
        name
        for name in wanted
        if sources.locate(name, packages)[0] and not (path.installed_file(name) or sources.locate(name, users)[0])
    ]
    return OtherPython(python, tuple(lacking), f"python -m {modules[0]}") if lacking else None
