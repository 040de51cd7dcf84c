"""Parses the program and the modules beside it, and lists what they import."""

import ast
import glob
import os
import warnings
from collections.abc import Iterator, Sequence

from launchcheck.model.program import Import, Program
from launchcheck.model.records import dataclass, field

_STACK = ("torch", "horovod", "mpi4py")  # never the job's own source, wherever they lie
_SUBMODULES = ("horovod.torch", "torch.distributed")  # that matter also as `from torch import distributed`
_MOST_FILES = 200
_LARGEST_FILE_BYTES = 2**20


@dataclass(frozen=True)
class Source:
    path: str
    tree: ast.Module
    certain: bool  # whether the job is sure to load it
    is_main: bool = False

    def place(self, line: int) -> str:
        return f"{os.path.basename(self.path)}:{line}"


@dataclass
class Sources:
    files: list[Source] = field(default_factory=list)
    imports: dict[str, Import] = field(default_factory=dict)  # all that is not the job's own Python source
    # What it is sure to import from a package of its own that lacks it.
    absent: list[Import] = field(default_factory=list)


def read_sources(program: Program, folders: Sequence[str]) -> Sources:
    """`folders` are where the job's own modules lie."""
    sources = Sources()
    if program.kind == "module":
        entry = locate(program.name + ".__main__", folders) or locate(program.name, folders)
        if entry is None:
            sources.imports[program.name] = Import(program.name, certain=True)
            return sources
    else:
        entry = os.path.join(program.name, "__main__.py") if os.path.isdir(program.name) else program.name
    tree = _parse(program.name) if program.kind == "code" and program.name else _parse_file(entry)
    if tree is None:
        return sources
    sources.files.append(Source("-c" if program.kind == "code" else entry, tree, certain=True, is_main=True))
    seen = {entry: True}
    for source in sources.files:  # grows as it is walked
        for module, roots, certain, may_be_a_name, line in _imports(source, folders):
            is_the_stack = roots is folders and module.partition(".")[0] in _STACK
            path = None if is_the_stack else locate(module, roots)
            if path and path.endswith(".py"):
                if (path not in seen or certain > seen[path]) and len(seen) < _MOST_FILES:
                    seen[path] = certain
                    tree = _parse_file(path)
                    sources.files += [Source(path, tree, certain)] if tree else []
            elif path or (
                roots is folders
                and (module in _SUBMODULES or not may_be_a_name)
                and (is_the_stack or not _is_own(module, folders))
            ):
                known = sources.imports.get(module)
                if known is None or certain > known.certain:
                    sources.imports[module] = Import(module, certain, path, source.place(line))
            elif certain and not may_be_a_name and _package_lacks(module, roots):
                sources.absent.append(Import(module, certain, None, source.place(line)))
    return sources


def _parse(text: str | bytes) -> ast.Module | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None  # the job's Python may be newer than ours


def _parse_file(path: str) -> ast.Module | None:
    try:
        if not os.path.isfile(path) or os.path.getsize(path) > _LARGEST_FILE_BYTES:
            return None
        with open(path, "rb") as file:
            return _parse(file.read())
    except OSError:
        return None


def locate(module: str, folders: Sequence[str]) -> str | None:
    for folder in folders:
        base = os.path.join(folder, *module.split("."))
        compiled = glob.glob(glob.escape(base) + ".*so") if os.path.isdir(os.path.dirname(base)) else []
        for path in (os.path.join(base, "__init__.py"), *sorted(compiled), base + ".py"):
            if os.path.isfile(path):
                return path
    return None


def _is_own(module: str, folders: Sequence[str]) -> bool:
    """A bare folder counts only if it holds the module: an installed package beats a folder of the same name."""
    top = module.partition(".")[0]
    return locate(top, folders) is not None or any(
        glob.glob(os.path.join(glob.escape(folder), *module.split("."), "*.py")) for folder in folders
    )


def _package_lacks(module: str, folders: Sequence[str]) -> bool:
    package, _, name = module.rpartition(".")
    start = locate(package, folders) or ""
    return start.endswith("__init__.py") and not any(
        glob.glob(glob.escape(os.path.join(os.path.dirname(start), name)) + ending) for ending in ("", ".*")
    )


def _imports(source: Source, folders: Sequence[str]) -> Iterator[tuple[str, Sequence[str], bool, bool, int]]:
    """Each module, where to look for it, whether it is sure to be imported, whether it may be a mere name, and its line."""
    for node, certain in statements(source):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from ((name, folders, certain, False, node.lineno) for name in _with_parents(alias.name))
        elif isinstance(node, ast.ImportFrom):
            roots = [os.path.normpath(os.path.join(source.path, *[".."] * node.level))] if node.level else folders
            yield from ((name, roots, certain, False, node.lineno) for name in _with_parents(node.module or ""))
            for alias in node.names:
                yield ".".join(filter(None, (node.module, alias.name))), roots, certain, True, node.lineno


def _with_parents(module: str) -> list[str]:
    parts = module.split(".") if module else []
    return [".".join(parts[:length]) for length in range(1, len(parts) + 1)]


def statements(source: Source) -> Iterator[tuple[ast.stmt, bool]]:
    """Every statement, and whether it is sure to run."""
    functions = {node.name: node for node in source.tree.body if isinstance(node, ast.FunctionDef)}
    called: set[ast.AST] = set()
    later: list[ast.FunctionDef] = list(functions.values())
    queue = [(node, source.certain) for node in source.tree.body]
    while queue or later:
        if not queue:
            function = later.pop()
            queue = [] if function in called else [(node, False) for node in function.body]
            continue
        node, certain = queue.pop(0)
        yield node, certain
        if isinstance(node, ast.FunctionDef) and node in functions.values():
            continue
        for function in _functions_called(node, functions) if certain else ():
            if function not in called:
                called.add(function)
                queue += _until_it_may_return(function.body)
        sure = node.body if isinstance(node, ast.If) and source.is_main and is_main_guard(node.test) else []
        sure = node.body if isinstance(node, ast.ClassDef) else sure
        queue += [(child, certain and child in sure) for child in _child_statements(node)]


def _child_statements(node: ast.AST) -> Iterator[ast.stmt]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child
        elif isinstance(child, ast.ExceptHandler | ast.match_case):
            yield from child.body


def _functions_called(node: ast.stmt, functions: dict[str, ast.FunctionDef]) -> list[ast.FunctionDef]:
    """`main()`, `x = main()` and `sys.exit(main())`."""
    call = node.value if isinstance(node, ast.Expr | ast.Assign) else None
    calls = [call, *call.args] if isinstance(call, ast.Call) else []
    names = [call.func.id for call in calls if isinstance(call, ast.Call) and isinstance(call.func, ast.Name)]
    return [functions[name] for name in names if name in functions]


def _until_it_may_return(body: list[ast.stmt]) -> list[tuple[ast.stmt, bool]]:
    marked, certain = [], True
    for node in body:
        marked.append((node, certain))
        certain = certain and not any(isinstance(inner, ast.Return) for inner in ast.walk(node))
    return marked


def is_main_guard(test: ast.expr) -> bool:
    return isinstance(test, ast.Compare) and ast.unparse(test) in ("__name__ == '__main__'", "'__main__' == __name__")
