"""The walk through a program, from its first line and into the modules that it imports. Nothing of it is executed."""

import ast
import contextlib
import os
import sys
from collections.abc import Sequence
from typing import Any

from launchcheck.model.program import Import, Use
from launchcheck.model.records import replace
from launchcheck.program.certainty import Ended
from launchcheck.program.expressions import UNREAD
from launchcheck.program.functions import Functions
from launchcheck.program.harmless import Touches, is_known_package
from launchcheck.program.sources import Source, Sources
from launchcheck.program.values import Known, Outside, Own, OwnClass, Scope

_MOST_STEPS = 40_000  # after these no function is entered, so that the time grows with the source and no faster
# Never the job's own source, wherever they lie: the stack is installed, and the rest is loaded before the program.
_NEVER_OWN = frozenset({"torch", "horovod", "mpi4py", "os", "io", "abc", "codecs", "stat", "site", *sys.builtin_module_names})  # fmt: skip
_SUBMODULES = ("horovod.torch", "torch.distributed")  # that matter also as `from torch import distributed`


class Walk(Functions):
    notes: list[Use]

    def __init__(self, main: Source, sources: Sources, folders: Sequence[str]) -> None:
        super().__init__(main)
        self.folders = list(folders)  # where the job's own modules lie
        self.imports: dict[str, Import] = {}  # all that is not the job's own Python source
        self.notes = []
        self._main, self._sources = main, sources
        self._modules: dict[str, Scope] = {}
        self._steps = 0

    def spend(self, steps: int) -> bool:
        self._steps += steps
        self._sources.mind_the_time()
        return self._steps < _MOST_STEPS

    def take_back(self, since: int) -> None:
        self.notes[since:] = [replace(use, certain=False) for use in self.notes[since:]]
        self.imports = {name: replace(each, after=each.after or self.place()) for name, each in self.imports.items()}

    def defines(self, name: str) -> bool:
        """Whether a file that has been read so far has a function of this name."""
        return name in self._sources.function_names

    def run(self, packages: Sequence[str]) -> None:
        """`packages` are those that `python -m` imports first."""
        scope = Scope({"__name__": Known("__main__"), "__file__": Known(self._main.path)})
        with contextlib.suppress(Ended):
            self._load(packages, self.folders)
            self._block(self._main.tree.body, scope)
        self.run_callbacks()
        if self.gap:  # what was not followed may call anything, as python-fire does
            self.speculating = True
            own = [each for each in scope.names.values() if isinstance(each, Own) and each.source is self._main]
            self.forget(*(each for each in own if each.node not in self.entered))
            self.forget(*(each for each in scope.names.values() if isinstance(each, OwnClass)))
            self.run_callbacks()

    def list_other_imports(self) -> None:
        """Those on lines that the walk did not come to. None of them is certain."""
        self.may_have_ended, done = True, set()
        while waiting := [each for each in self._sources.files if each not in done]:
            for self.source in waiting:
                done.add(self.source)
                self._sources.mind_the_time()
                for node in self.source.imports:
                    self.line = node.lineno
                    self._list(node)

    def _list(self, node: Any) -> None:
        folders = self._roots(getattr(node, "level", 0))
        is_from = isinstance(node, ast.ImportFrom)
        for alias in node.names:
            parts = [*filter(None, (node.module or "").split(".")), alias.name] if is_from else alias.name.split(".")
            if folders is self.folders and not self._is_own(parts):
                self._note_import(".".join(parts[: len(parts) - is_from]), [alias.name] * is_from)
                continue
            within: Sequence[str] = folders
            for part in parts:
                path, within = self._sources.locate(part, within)
                if path and path.endswith(".py"):
                    self._sources.of_file(path)

    def _roots(self, level: int) -> list[str]:
        return [os.path.normpath(os.path.join(self.source.path, *[".."] * level))] if level else self.folders

    def _is_own(self, parts: Sequence[str]) -> bool:
        """A bare folder counts only if it holds the module: an installed package beats a folder of the same name."""
        folders: Sequence[str] = self.folders
        for part in () if parts[0] in _NEVER_OWN else parts:
            path, folders = self._sources.locate(part, folders)
            if path or is_known_package(parts[0]):
                return bool(path)
        return folders is not self.folders and any(map(self._sources.holds_python, folders))

    def _import(self, node: ast.Import | ast.ImportFrom, scope: Scope) -> None:
        self.run_callbacks()
        for alias in node.names:
            if isinstance(node, ast.Import):
                name = alias.asname or alias.name.partition(".")[0]
                value = self._whole_module(alias)
            elif alias.name == "*":
                self._import_all(node, scope)
                continue
            else:
                name, value = alias.asname or alias.name, self._from_module(node, alias.name)
            self.bind(scope.declared.get(name, scope), name, value)

    def _whole_module(self, alias: ast.alias) -> Any:
        parts = alias.name.split(".")
        if not self._is_own(parts):
            self._import_installed(alias.name)
            return Outside(alias.name if alias.asname else parts[0])
        module = self._load(parts, self.folders)
        return module if alias.asname else self._load(parts[:1], self.folders)

    def _from_module(self, node: ast.ImportFrom, name: str) -> Any:
        parts = node.module.split(".") if node.module else []
        if not node.level and not self._is_own([*parts, name]) and not self._is_own(parts):
            self._import_installed(node.module or "", [name])
            return self.observer.named(f"{node.module}.{name}")
        module = self._load(parts, self._roots(node.level)) if parts else self._package(self._roots(node.level)[0])
        if isinstance(module, Scope) and name not in module.names and any(self._sources.locate(name, module.folders)):
            return self._load([name], module.folders)
        return self.attribute(module, name)

    def _import_all(self, node: ast.ImportFrom, scope: Scope) -> None:
        parts = node.module.split(".") if node.module else []
        is_own = bool(parts) and (node.level or self._is_own(parts))
        module = self._load(parts, self._roots(node.level)) if is_own else None
        if not is_own and not node.level:
            self._import_installed(node.module or "")
        listed = module.names.get("__all__", False) if isinstance(module, Scope) else None
        items = self._items(listed) if listed else None
        if not isinstance(module, Scope) or (listed is not False and items is None):
            self.touch(Touches.ANYTHING, f"from {node.module or '.'} import *")
            self.forget(scope)
            return
        public = [name for name in module.names if not name.startswith("_")]
        for name in public if items is None else [str(getattr(each, "value", "")) for each in items]:
            self.bind(scope, name, self.attribute(module, name))

    def _import_installed(self, module: str, names: Sequence[str] = ()) -> None:
        self._note_import(module, names)
        if not is_known_package(module.partition(".")[0]):
            self.touch(Touches.ANYTHING, f"import {module}")

    def _note_import(self, module: str, names: Sequence[str] = (), file: str | None = None) -> None:
        parts = module.split(".")
        wanted = [module] if file else [".".join(parts[:length]) for length in range(1, len(parts) + 1)]
        for name in [*wanted, *(f"{module}.{each}" for each in names if f"{module}.{each}" in _SUBMODULES)]:
            if name not in self.imports or self.on_main_way > self.imports[name].certain:
                self.imports[name] = Import(
                    name, self.on_main_way, file, self.place(), self.files_gap or self.import_gap
                )

    def _package(self, folder: str) -> Any:
        return self._load([os.path.basename(folder)], [os.path.dirname(folder)])

    def _load(self, parts: Sequence[str], folders: Sequence[str]) -> Any:
        """One of the job's own modules, after the packages that it lies in."""
        module: Any = None
        for length, part in enumerate(parts, 1):
            parent, name = module, ".".join(parts[:length])
            path, inside = self._sources.locate(part, folders)
            if path is None and not inside:
                is_lacking = isinstance(parent, Scope) and "__file__" in parent.names and parent.folders
                is_sure = self.on_main_way and not (self.files_gap or self.import_gap)
                if is_lacking and is_sure and not self._sources.entries(folders[0], part):
                    self.notes.append(Use("absent-module", name, self.place(), False))
                self.touch(Touches.ANYTHING, f"import {name}")
                return Outside(UNREAD + name)
            module, folders = self._module(name, path, inside), inside
            if isinstance(parent, Scope) and part not in parent.names:
                parent.names[part] = module
        return module

    def _module(self, name: str, path: str | None, folders: tuple[str, ...]) -> Any:
        key = path or folders[0]
        if key in self._modules:
            return self._modules[key]
        source = self._sources.of_file(path) if path and path.endswith(".py") else None
        if path and source is None:
            if not path.endswith(".py"):
                self._note_import(name, file=path)
            self.touch(Touches.ANYTHING, f"import {name}")
            return Outside(UNREAD + name)
        self._modules[key] = scope = self.new_scope({"__name__": Known(name)})
        scope.folders = folders
        if source:
            scope.names["__file__"] = Known(source.path)
            with self._in(source):
                self._block(source.tree.body, scope)
        return scope
