"""The walk through a program, from its first line and into the modules that it imports. Nothing of it is executed."""

import ast
import contextlib
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from launchcheck.model.program import Import, Use, UseKind
from launchcheck.program.certainty import Ended
from launchcheck.program.expressions import UNREAD
from launchcheck.program.functions import Functions
from launchcheck.program.harmless import Touches, may_supply
from launchcheck.program.import_path import ImportPath
from launchcheck.program.sources import Source, Sources
from launchcheck.program.values import Known, Outside, Own, OwnClass, Scope

_MOST_STEPS = 40_000  # after these no function is entered, so that the time grows with the source and no faster
_SUBMODULES = ("horovod.torch", "torch.distributed")  # that matter also as `from torch import distributed`


def _parts(node: ast.ImportFrom) -> list[str]:
    return node.module.split(".") if node.module else []


class Walk(Functions):
    notes: list[Use]

    def __init__(self, main: Source, sources: Sources, path: ImportPath) -> None:
        super().__init__(main)
        self.path = path
        self.imports: dict[str, Import] = {}  # all that is not the job's own Python source
        self.notes = []
        self._main, self._sources = main, sources
        self._modules: dict[str, Scope] = {}
        self._steps = 0
        self._known_packages: dict[str, None] = {}  # the installed ones that have been imported, in order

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
        # Before Python 3.9 the main file's path stays as it was typed.
        scope = Scope({"__name__": Known("__main__"), "__file__": Known(self._main.path, not self.path.is_before_3_9)})
        with contextlib.suppress(Ended):
            self._load(packages, self.path.in_front)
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

    def _list(self, node: ast.Import | ast.ImportFrom) -> None:
        for alias in node.names:
            is_from = isinstance(node, ast.ImportFrom)
            start = _parts(node) if isinstance(node, ast.ImportFrom) else []
            parts = [*start, *alias.name.split(".")]
            within = self._folders(getattr(node, "level", 0), parts)
            if not within:
                self._note_import(".".join(start or parts), [alias.name] * is_from)
            for part in parts if within else ():
                path, within = self._sources.locate(part, within)
                if path and path.endswith(".py"):
                    self._sources.of_file(path)

    def _folders(self, level: int, parts: Sequence[str]) -> Sequence[str]:
        """Where an import begins to look. Empty for an installed package."""
        if level:
            return [os.path.normpath(os.path.join(self.source.path, *[".."] * level))]
        return self.path.own_folders(parts)

    def _begin(self, level: int, parts: Sequence[str]) -> Sequence[str]:
        folders = self._folders(level, parts)
        if not level:
            self.path.remember(parts[0], folders)
        return folders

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
        folders = self._begin(0, parts)
        if not folders:
            self._import_installed(alias.name)
            return Outside(alias.name if alias.asname else parts[0])
        module = self._load(parts, folders)
        return module if alias.asname else self._load(parts[:1], folders)

    def _from_module(self, node: ast.ImportFrom, name: str) -> Any:
        parts = _parts(node)
        folders = self._begin(node.level, [*parts, name])
        if not folders:
            self._import_installed(node.module or "", [name])
            return self.observer.named(f"{node.module}.{name}")
        module = self._load(parts, folders) if parts else self._package(folders[0])
        if isinstance(module, Scope) and name not in module.names and any(self._sources.locate(name, module.folders)):
            return self._load([name], module.folders)
        return self.attribute(module, name)

    def _import_all(self, node: ast.ImportFrom, scope: Scope) -> None:
        parts = _parts(node)
        folders = self._begin(node.level, parts)
        module = self._load(parts, folders) if folders else None
        if not folders:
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
        top = module.partition(".")[0]
        if self.path.is_trusted(top):
            self._known_packages[top] = None
        else:
            self.touch(Touches.ANYTHING, f"import {module}")
            if self.path.may_set_variables(top):
                self.observer.lose_variables()

    def _note_import(self, module: str, names: Sequence[str] = (), file: str | None = None) -> None:
        parts = module.split(".")
        wanted = [module] if file else [".".join(parts[:length]) for length in range(1, len(parts) + 1)]
        for name in [*wanted, *(f"{module}.{each}" for each in names if f"{module}.{each}" in _SUBMODULES)]:
            if name.startswith("__"):  # __main__, or an alias that a package has made
                continue
            if name not in self.imports or self.on_main_way > self.imports[name].certain:
                after = self.files_gap or self.import_gap or self._supplier_of(parts[0])
                self.imports[name] = Import(name, self.on_main_way, file, self.place(), after)

    def _supplier_of(self, module: str) -> str | None:
        for package in self._known_packages:
            if may_supply(package, module):
                return f"import {package}, which may bring a copy of {module}"
        return None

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
                    self.notes.append(Use(UseKind.ABSENT_MODULE, name, self.place(), False))
                self.touch(Touches.ANYTHING, f"import {name}")
                return Outside(UNREAD + name)
            is_new = (path or inside[0]) not in self._modules
            module, folders = self._module(name, path, inside), inside
            if isinstance(parent, Scope) and (is_new or part not in parent.names):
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
