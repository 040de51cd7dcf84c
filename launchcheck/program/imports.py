"""Follows import statements: into the job's own modules, and as far as the name of an installed one."""

import ast
import os
from collections.abc import Sequence
from typing import Any

from launchcheck.model.program import Import, Use, UseKind
from launchcheck.model.questions import ImportedName
from launchcheck.program.functions import Functions
from launchcheck.program.harmless import Effect, may_supply
from launchcheck.program.import_path import ImportPath
from launchcheck.program.sources import Source, Sources
from launchcheck.program.values import Class, External, Function, Known, Scope, unread

# These matter also when they are imported as in `from torch import distributed`.
_SUBMODULES = ("horovod.torch", "torch.distributed", "mpi4py.MPI")


def _parts(node: ast.ImportFrom) -> list[str]:
    return node.module.split(".") if node.module else []


class Imports(Functions):
    def __init__(self, main: Source, sources: Sources, path: ImportPath) -> None:
        super().__init__(main)
        self.path = path
        self.imports: dict[str, Import] = {}  # all that is not the job's own Python source
        self.names: list[ImportedName] = []  # that it always imports from known packages
        self.sources = sources
        self._modules: dict[str, Scope] = {}
        self._package_names: dict[str, str] = {}  # by folder
        self.known_packages: dict[str, None] = {}  # the installed ones that have been imported, in order

    def list_other_imports(self) -> None:
        """Those on lines that the walk did not come to. None of them is certain."""
        self.may_have_ended, done = True, set()
        while waiting := [each for each in self.sources.files if each not in done]:
            for self.source in waiting:
                done.add(self.source)
                self.sources.check_deadline()
                for node in self.source.imports:
                    self.line = node.lineno
                    self._list(node)

    def _list(self, node: ast.Import | ast.ImportFrom) -> None:
        for alias in node.names:
            if isinstance(node, ast.Import):
                parts = alias.name.split(".")
                folders, module, names = self._folders(0, parts), alias.name, []
            else:
                parts = [*_parts(node), alias.name]
                folders, module, names = self._folders(node.level, parts), node.module or alias.name, [alias.name]
            if folders:
                self._parse_own(parts, folders)
            else:
                self._record_import(module, names)

    def _parse_own(self, parts: Sequence[str], folders: Sequence[str]) -> None:
        """Parses a module of the job's and its packages, so that their imports are listed too."""
        for part in parts:
            path, folders = self.sources.locate(part, folders)
            if path and path.endswith(".py"):
                self.sources.of_file(path)

    def _folders(self, level: int, parts: Sequence[str]) -> Sequence[str]:
        """Where an import begins to look. Empty for an installed package."""
        if level:
            return [os.path.normpath(os.path.join(self.source.path, "../" * level))]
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
            return External(alias.name if alias.asname else parts[0])
        module = self._load(parts, folders)
        return module if alias.asname else self._load(parts[:1], folders)

    def _from_module(self, node: ast.ImportFrom, name: str) -> Any:
        parts = _parts(node)
        folders = self._begin(node.level, [*parts, name])
        if not folders and (checkout := self.path.checkout_of(parts)):
            self._import_installed(node.module or "", [name])
            with self.maybe():
                return self._attribute_of(self._load(parts, checkout), name)
        if not folders:
            self._import_installed(node.module or "", [name])
            self._note_name(node.module or "", name)
            return self.observer.named(f"{node.module}.{name}")
        module = self._load(parts, folders, is_relative=node.level > 0) if parts else self._package(folders[0])
        return self._attribute_of(module, name)

    def _attribute_of(self, module: Any, name: str) -> Any:
        if isinstance(module, Scope) and name not in module.names and any(self.sources.locate(name, module.folders)):
            return self._load([name], module.folders, is_relative=True)
        return self.attribute(module, name)

    def _note_name(self, module: str, name: str) -> None:
        if self.always_runs and module.partition(".")[0] in self.known_packages:
            after = self.gap or self.files_gap or self.import_gap
            self.names.append(ImportedName(module, name, self.place(), after and f"it comes after {after}"))

    def _import_all(self, node: ast.ImportFrom, scope: Scope) -> None:
        parts = _parts(node)
        folders = self._begin(node.level, parts)
        module = self._load(parts, folders, is_relative=node.level > 0) if folders else None
        if not folders:
            self._import_installed(node.module or "")
        names = self._exported_names(module)
        if names is None:
            self.record_effect(Effect.ANYTHING, f"from {node.module or '.'} import *")
            self.escape(scope)
            return
        for name in names:
            value = self.attribute(module, name)
            if isinstance(value, Function | Class) and (name in scope.names or scope.would_hide(name)):
                value = self.one_of([value, scope.names.get(name)])  # the module may define it only on a condition
            self.bind(scope, name, value)

    def _exported_names(self, module: Any) -> list[str] | None:
        """What `import *` takes from a module. None if that is unknown."""
        if not isinstance(module, Scope):
            return None
        if "__all__" not in module.names:
            return [name for name in module.names if not name.startswith("_")]
        items = self._items(module.names["__all__"])
        return None if items is None else [str(getattr(each, "value", "")) for each in items]

    def _import_installed(self, module: str, names: Sequence[str] = ()) -> None:
        self._record_import(module, names)
        top = module.partition(".")[0]
        if self.path.is_trusted(top):
            self.known_packages[top] = None
        else:
            self.record_effect(Effect.ANYTHING, f"import {module}")
            if self.path.may_set_variables(top):
                self.observer.lose_variables()
            elif not self.path.is_installed(top):
                self.observer.doubt_network_variables()

    def _record_import(self, module: str, names: Sequence[str] = (), file: str | None = None) -> None:
        parts = module.split(".")
        wanted = [module] if file else [".".join(parts[:length]) for length in range(1, len(parts) + 1)]
        for name in [*wanted, *(f"{module}.{each}" for each in names if f"{module}.{each}" in _SUBMODULES)]:
            if name.startswith("__"):  # __main__, or an alias that a package has made
                continue
            if name not in self.imports or (self.always_runs and not self.imports[name].certain):
                after = self.files_gap or self.import_gap or self._supplier_of(parts[0])
                self.imports[name] = Import(
                    name, self.always_runs, file, self.place(), after, self.observer.has_prepared()
                )

    def _supplier_of(self, module: str) -> str | None:
        for package in self.known_packages:
            if may_supply(package, module):
                return f"import {package}, which may bring a copy of {module}"
        return None

    def _package(self, folder: str) -> Any:
        return self._load([os.path.basename(folder)], [os.path.dirname(folder)])

    def _load(self, parts: Sequence[str], folders: Sequence[str], is_relative: bool = False) -> Any:
        """One of the job's own modules, after the packages that it lies in."""
        module: Any = None
        package = self._package_names.get(folders[0], os.path.basename(folders[0])) + "." if is_relative else ""
        for length, part in enumerate(parts, 1):
            parent, name = module, ".".join(parts[:length])
            path, inside = self.sources.locate(part, folders)
            if path is None and not inside:
                if self._surely_lacks(parent, part, folders):
                    self.uses.append(Use(UseKind.ABSENT_MODULE, name, self.place(), False))
                self.record_effect(Effect.ANYTHING, f"import {name}")
                return unread(name)
            is_new = (path or inside[0]) not in self._modules
            module, folders = self._module(name, package + name, path, inside), inside
            if isinstance(parent, Scope) and (is_new or part not in parent.names):
                parent.names[part] = module
        return module

    def _surely_lacks(self, package: Any, name: str, folders: Sequence[str]) -> bool:
        """Whether a regular package of the job's has no file of this name, not even one that a build would compile."""
        is_regular = isinstance(package, Scope) and "__file__" in package.names and bool(package.folders)
        is_sure = self.always_runs and not (self.files_gap or self.import_gap)
        return is_regular and is_sure and not self.sources.entries(folders[0], name)

    def _module(self, name: str, full_name: str, path: str | None, folders: tuple[str, ...]) -> Any:
        key = path or folders[0]
        if key in self._modules:
            if self.has_left(self._modules[key].branch):  # so it may be only now that the module runs
                self.escape(self._modules[key])
            return self._modules[key]
        source = self.sources.of_file(path) if path and path.endswith(".py") else None
        if path and source is None:
            if not path.endswith(".py"):
                self._record_import(name, file=path)
            self.record_effect(Effect.ANYTHING, f"import {name}")
            return unread(name)
        self._modules[key] = scope = self.new_scope({"__name__": Known(full_name)})
        scope.folders = folders
        self._package_names |= dict.fromkeys(folders, full_name)
        if source:
            # Python keeps any .. of a folder that the program has added to sys.path, and the walk does not.
            scope.names["__file__"] = Known(source.path, not self.path.has_been_extended)
            before, self.is_importing = self.is_importing, True
            with self._in(source):
                self._block(source.tree.body, scope)
                self.run_callbacks()
            self.is_importing = before
        return scope
