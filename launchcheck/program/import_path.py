"""Where the job's modules are found: which folders are its own, and which hold installed packages."""

import glob
import os
import re
import sys
from collections.abc import Mapping, Sequence

from launchcheck.model.program import Program
from launchcheck.program.harmless import is_known_package
from launchcheck.program.sources import Sources

# Never the job's own source, wherever they lie: the stack is installed, and the rest is loaded before the program.
_NEVER_OWN = frozenset({"torch", "horovod", "mpi4py", "os", "io", "abc", "codecs", "stat", "site", "runpy", "posixpath", "genericpath", "encodings", "zipimport", *sys.builtin_module_names})  # fmt: skip


def _pythonpath(env: Mapping[str, str], cwd: str) -> list[str]:
    """An empty entry is the working directory."""
    entries = env["PYTHONPATH"].split(":") if env.get("PYTHONPATH") else []
    return [os.path.normpath(os.path.join(cwd, entry)) for entry in entries]


def _is_the_jobs_own(folder: str, cwd: str) -> bool:
    """PYTHONPATH may also name whole installations. Only what lies under the working directory is the job's own."""
    return (folder + "/").startswith(cwd.rstrip("/") + "/") and "-packages" not in folder


def site_packages(interpreter: Sequence[str], sources: Sources) -> Sequence[str]:
    if not interpreter:
        return []
    prefix = os.path.dirname(os.path.dirname(interpreter[0]))
    return sources.disk.matching(glob.escape(prefix) + "/lib*/python3*/*-packages")


class ImportPath:
    def __init__(self, program: Program, env: Mapping[str, str], cwd: str, sources: Sources) -> None:
        self._sources, flags = sources, set(program.interpreter[1:])
        entries = [] if flags & {"-I", "-E"} else _pythonpath(env, cwd)
        own = [each for each in entries if _is_the_jobs_own(each, cwd)]
        omits_script_folder = flags & {"-I", "-P"} or env.get("PYTHONSAFEPATH")
        self.in_front = own if omits_script_folder else [program.search_path or cwd, *own]
        self._foreign = [each for each in entries if each not in own]
        self._ahead_of_own = [each for each in entries[: entries.index(own[-1])] if each not in own] if own else []
        self.has_been_extended = False
        self._installed = site_packages(program.interpreter, sources)
        self._cwd = cwd
        self._appended: list[str] = []
        self._installations: dict[str, bool] = {}
        self._loaded: dict[str, Sequence[str]] = {}  # a name that has been imported keeps its meaning

    @property
    def is_before_3_9(self) -> bool:
        return any(re.search(r"/python3\.[0-8]/", folder) for folder in self._installed)

    def add(self, folder: str, index: int | None) -> None:
        """As sys.path.insert, or append for no index."""
        self.has_been_extended = True
        if index is None:
            self._appended.append(folder)
        else:
            self.in_front.insert(index, folder)

    def own_folders(self, parts: Sequence[str]) -> Sequence[str]:
        """Where this module's top package lies if it is the job's own. Empty for an installed one."""
        top = parts[0]
        if top in self._loaded or top in _NEVER_OWN:
            return self._loaded.get(top, ())
        if self._holds(self.in_front, parts):
            may_be_shadowed = self._sources.locate(top, self._ahead_of_own)[0]
            return () if may_be_shadowed and not self._holds(self.in_front[:1], parts) else tuple(self.in_front)
        is_installed = is_known_package(top) or self.installed_file(top)
        return tuple(self._appended) if not is_installed and self._holds(self._appended, parts) else ()

    def checkout_of(self, parts: Sequence[str]) -> Sequence[str]:
        """Where a package lies that is likely to be installed with `pip install -e .`, which is not followed."""
        if not parts or is_known_package(parts[0]) or self.installed_file(parts[0]):
            return ()
        folders = [self._cwd, os.path.join(self._cwd, "src")]
        path, inside = self._sources.locate(parts[0], folders)
        return folders if path and inside else ()

    def remember(self, top: str, folders: Sequence[str]) -> None:
        self._loaded.setdefault(top, folders)

    def _holds(self, folders: Sequence[str], parts: Sequence[str]) -> bool:
        """A bare folder counts only if it holds the module: an installed package beats a folder of the same name."""
        within, is_known = folders, is_known_package(parts[0])
        for part in parts:
            path, inside = self._sources.locate(part, within)
            if path or not inside:
                break
            if is_known and (parts[0] in sys.stdlib_module_names or self.installed_file(parts[0])):
                return False
            within = inside
        return bool(path) or (not is_known and within is not folders and any(map(self._sources.holds_python, within)))

    def installed_file(self, top: str) -> str | None:
        return self._sources.locate(top, [*self._foreign, *self._installed])[0]

    def is_trusted(self, top: str) -> bool:
        """What lies on PYTHONPATH, and was not installed there, is somebody's own, whatever its name."""
        if not is_known_package(top):
            return False
        loose = [folder for folder in self._foreign if not self._is_an_installation(folder)]
        return not any(self._sources.locate(top, loose))

    def _is_an_installation(self, folder: str) -> bool:
        if folder not in self._installations:
            has_records = self._sources.disk.matching(glob.escape(folder) + "/*.dist-info", 1)
            self._installations[folder] = "-packages" in folder or bool(has_records)
        return self._installations[folder]

    def is_installed(self, top: str) -> bool:
        """Otherwise it is the job's own code, in a place where it is not followed."""
        return any(self._sources.locate(top, [*filter(self._is_an_installation, self._foreign), *self._installed]))

    def may_set_variables(self, top: str) -> bool:
        """Going by the first file of an installed package that is not known."""
        path = self.installed_file(top)
        if path is None or not path.endswith(".py"):
            return False
        return bool(re.search(rb"NCCL_|GLOO_|HOROVOD_|CUDA_VISIBLE", self._sources.disk.beginning(path, 2**20)))
