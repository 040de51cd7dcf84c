"""Walks the program's syntax tree in the order that it would run, with the values that can be followed.

Nothing of the program is executed. What lies behind a condition, a loop or a `try` is walked too, but as uncertain.
"""

import ast
import builtins
import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any, Protocol

from launchcheck.model.records import replace
from launchcheck.program.sources import Source, is_main_guard, locate
from launchcheck.program.values import OPERATORS, Known, Outside, Own, Scope, computed, doubted

_MOST_STEPS = 150_000
_DEEPEST_CALL = 12
_MOST_CALLS_OF_ONE = 8
_PLAIN_DECORATORS = ("record", "no_grad", "staticmethod", "inference_mode")
HAS_GPUS = Known(True, origin="torch.cuda.is_available()")


class TooLong(Exception):
    pass


class Observer(Protocol):
    def call(self, node: ast.Call, callee: Any, owner: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any: ...
    def item(self, owner: Outside, key: Any) -> Any: ...
    def store(self, node: ast.AST, owner: Outside, key: Any, value: Any) -> None: ...


class Walk:
    def __init__(self, files: Sequence[Source], folders: Sequence[str]) -> None:
        self._sources = {source.path: source for source in files}
        self._folders = folders
        self._modules: dict[str, Scope] = {}
        self._steps = 0
        self._returns: list[list[Any]] = [[]]
        self.calls: dict[ast.AST, int] = {}
        self.source = files[0]
        self.certain = True
        self.observer: Observer

    def place(self, node: ast.AST) -> str:
        return self.source.place(getattr(node, "lineno", 0))

    @contextlib.contextmanager
    def _uncertain(self) -> Iterator[None]:
        before, self.certain = self.certain, False
        try:
            yield
        finally:
            self.certain = before

    @contextlib.contextmanager
    def _in(self, source: Source) -> Iterator[None]:
        before, self.source = (self.source, self.certain), source
        self._returns.append([])
        try:
            yield
        finally:
            self._returns.pop()
            self.source, self.certain = before

    def module(self, source: Source) -> Scope:
        if source.path not in self._modules:
            names = {"__name__": Known("__main__" if source.is_main else "module"), "__file__": Known(source.path)}
            self._modules[source.path] = scope = Scope(names)
            with self._in(source):
                self._block(source.tree.body, scope)
        return self._modules[source.path]

    def unreached(self, scope: Scope) -> None:
        """The main file's functions and methods that nothing was seen to call."""
        for own in [each for each in scope.names.values() if isinstance(each, Own) and each.source.is_main]:
            nodes = own.node.body if isinstance(own.node, ast.ClassDef) else [own.node]
            for node in (each for each in nodes if isinstance(each, ast.FunctionDef) and each not in self.calls):
                with self._uncertain():
                    self._enter(replace(own, node=node), [], {"**": None})

    def _block(self, body: Sequence[ast.stmt], scope: Scope) -> bool:
        """Whether it is sure to leave by return, raise or exit."""
        for node in body:
            self._steps += 1
            if self._steps > _MOST_STEPS:
                raise TooLong
            if self._statement(node, scope):
                return True
            if (
                isinstance(node, ast.If | ast.Try | ast.For | ast.While | ast.Match)
                and self.certain
                and _may_leave(node)
            ):
                self.certain = False
        return False

    def _statement(self, node: ast.stmt, scope: Scope) -> bool:
        if isinstance(node, ast.Expr):
            self.value(node.value, scope)
            return _is_exit(node.value)
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            value = self.value(node.value, scope)
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                self._assign(target, value, scope)
        elif isinstance(node, ast.AugAssign):
            self.value(node.value, scope)
            self._assign(node.target, None, scope)
        elif isinstance(node, ast.Return):
            value = self.value(node.value, scope) if node.value else Known(None)
            self._returns[-1].append(value)
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            scope.names[node.name] = Own(node, scope, self.source)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            self._import(node, scope)
        elif isinstance(node, ast.If):
            return self._choose(node, scope)
        elif isinstance(node, ast.With):
            guarded = any(
                "suppress" in ast.unparse(item.context_expr) or "raises" in ast.unparse(item.context_expr)
                for item in node.items
            )
            for item in node.items:
                self.value(item.context_expr, scope)
                self._assign(item.optional_vars, None, scope)
            with self._uncertain() if guarded else contextlib.nullcontext():
                return self._block(node.body, scope) and not guarded
        elif isinstance(node, ast.Global | ast.Nonlocal):
            for holder in _scopes_above(scope):
                holder.names.update({name: doubted(holder.names[name]) for name in node.names if name in holder.names})
        elif not isinstance(node, ast.Raise | ast.AsyncFunctionDef):
            self._repeat_or_try(node, scope)
        return isinstance(node, ast.Return | ast.Raise)

    def _repeat_or_try(self, node: ast.AST, scope: Scope) -> None:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.expr) and isinstance(getattr(child, "ctx", None), ast.Store):
                self._assign(child, None, scope, surely=True)
            elif isinstance(child, ast.expr):
                self.value(child, scope)
            else:
                with self._uncertain():
                    self._statement(child, scope) if isinstance(child, ast.stmt) else self._repeat_or_try(child, scope)

    def _choose(self, node: ast.If, scope: Scope) -> bool:
        test = self.value(node.test, scope)
        if isinstance(test, Known) and test.certain:
            is_no_condition = is_main_guard(node.test) or test.origin == HAS_GPUS.origin
            with contextlib.nullcontext() if is_no_condition else self._uncertain():
                return self._block(node.body if test.value else node.orelse, scope)
        with self._uncertain():
            return all([self._block(node.body, scope), self._block(node.orelse, scope)])

    def _assign(self, target: ast.expr | None, value: Any, scope: Scope, surely: bool = False) -> None:
        if isinstance(target, ast.Tuple | ast.List):
            parts = value if isinstance(value, tuple) and len(value) == len(target.elts) else [None] * len(target.elts)
            for each, part in zip(target.elts, parts, strict=True):
                self._assign(each, part, scope, surely)
            return
        owner = (
            scope
            if isinstance(target, ast.Name)
            else self.value(target.value, scope)
            if isinstance(target, ast.Attribute | ast.Subscript)
            else None
        )
        if isinstance(target, ast.Subscript) and isinstance(owner, Outside):
            self.observer.store(target, owner, self.value(target.slice, scope), value)
        elif isinstance(target, ast.Subscript):
            self._assign(target.value, None, scope) if isinstance(owner, Known) else self.escape(owner)
        elif isinstance(owner, Scope) and isinstance(target, ast.Name | ast.Attribute):
            name = target.id if isinstance(target, ast.Name) else target.attr
            # After a way that may not be taken, the name holds either value.
            either = not (self.certain or surely) and owner.names.get(name, value) != value
            owner.names[name] = None if either else value if self.certain else doubted(value)

    def escape(self, value: Any) -> None:
        """Code that is not followed has it, and may change it."""
        if isinstance(value, Scope):
            value.names.update({name: doubted(each) for name, each in value.names.items() if not name.startswith("__")})
        elif hasattr(value, "whole"):
            value.whole = False

    def _escape_all(self, scope: Scope) -> None:
        for holder in (scope, *_scopes_above(scope)):
            self.escape(holder)

    def _import(self, node: ast.Import | ast.ImportFrom, scope: Scope) -> None:
        level = getattr(node, "level", 0)
        folders = [os.path.normpath(os.path.join(self.source.path, *[".."] * level))] if level else self._folders

        def load(name: str) -> Any:
            source = self._sources.get(locate(name, folders) or "") if name else None
            return self.module(source) if source else None

        for alias in node.names:
            if isinstance(node, ast.Import):
                name = alias.name if alias.asname else alias.name.partition(".")[0]
                loaded = load(alias.name)
                scope.names[alias.asname or name] = (
                    loaded if name == alias.name and loaded else None if loaded else Outside(name)
                )
                continue
            dotted = ".".join(filter(None, (node.module, alias.name)))
            module = load(node.module or "")
            if alias.name == "*":
                self.escape(None if module else scope)
                scope.names.update(
                    {name: each for name, each in (module.names if module else {}).items() if name[0] != "_"}
                )
            elif module and alias.name in module.names:
                scope.names[alias.asname or alias.name] = module.names[alias.name]
            else:
                scope.names[alias.asname or alias.name] = load(dotted) or (None if module or level else Outside(dotted))

    def value(self, node: ast.AST, scope: Scope) -> Any:
        if isinstance(node, ast.Constant):
            return Known(node.value)
        if isinstance(node, ast.Name):
            return scope.find(node.id) if scope.has(node.id) or not hasattr(builtins, node.id) else Outside(node.id)
        if isinstance(node, ast.Attribute):
            return self._attribute(self.value(node.value, scope), node.attr)
        if isinstance(node, ast.Call):
            return self._call(node, scope)
        if isinstance(node, ast.IfExp):
            test = self.value(node.test, scope)
            if isinstance(test, Known) and test.certain:
                with contextlib.nullcontext() if test.origin == HAS_GPUS.origin else self._uncertain():
                    chosen = self.value(node.body if test.value else node.orelse, scope)
                return chosen if test.origin == HAS_GPUS.origin else doubted(chosen)
            with self._uncertain():
                options = [self.value(each, scope) for each in (node.body, node.orelse)]
            on_gpu = [each for each in options if str(getattr(each, "value", "")).startswith("cuda")]
            return doubted(on_gpu[0]) if len(on_gpu) == 1 and None not in options else None
        if isinstance(node, ast.BoolOp):
            parts = [self.value(node.values[0], scope)]
            with self._uncertain():
                parts += [self.value(each, scope) for each in node.values[1:]]
            wanted = isinstance(node.op, ast.Or)
            last = next(
                (
                    place
                    for place, part in enumerate(parts)
                    if not isinstance(part, Known) or bool(part.value) == wanted
                ),
                len(parts) - 1,
            )
            return computed(lambda *passed: passed[0], parts[last::-1])
        if isinstance(node, ast.Lambda | ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp):
            for name in (
                each.id for each in ast.walk(node) if isinstance(each, ast.Name) and _is_handed_on(each, node)
            ):
                self.escape(scope.find(name))
            return None
        return self._combine(
            node,
            [self.value(child, scope) for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)],
            scope,
        )

    def _combine(self, node: ast.AST, parts: list[Any], scope: Scope) -> Any:
        for part in parts if isinstance(node, ast.List | ast.Dict | ast.Set | ast.Starred) else ():
            self.escape(part)
        if isinstance(node, ast.Tuple | ast.List):
            return computed(lambda *items: list(items) if isinstance(node, ast.List) else items, parts) or (
                tuple(parts) if isinstance(node, ast.Tuple) else None
            )
        if isinstance(node, ast.JoinedStr):
            return computed(lambda *texts: "".join(texts), parts)
        if isinstance(node, ast.FormattedValue):
            return computed(str, parts) if node.conversion in (-1, ord("s")) else None
        if isinstance(node, ast.Subscript):
            return (
                self.observer.item(*parts)
                if isinstance(parts[0], Outside)
                else computed(lambda whole, key: whole[key], parts)
            )
        if isinstance(node, ast.NamedExpr):
            self._assign(node.target, parts[1], scope)
            return parts[1]
        operation = node.ops[0] if isinstance(node, ast.Compare) and len(node.ops) == 1 else getattr(node, "op", None)
        return computed(OPERATORS[type(operation)], parts) if type(operation) in OPERATORS else None

    def _attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, Outside):
            return Outside(f"{owner.name}.{name}")
        if isinstance(owner, Scope):
            self.escape(owner if name == "__dict__" else None)
            found = owner.find(name)
            return replace(found, bound_to=owner) if isinstance(found, Own) and name not in owner.names else found
        is_path = (
            isinstance(owner, Known) and isinstance(owner.value, PurePosixPath) and name in ("parent", "name", "stem")
        )
        return computed(lambda path: getattr(path, name), [owner]) if is_path else None

    def _call(self, node: ast.Call, scope: Scope) -> Any:
        owner = self.value(node.func.value, scope) if isinstance(node.func, ast.Attribute) else None
        callee = (
            self._attribute(owner, node.func.attr)
            if isinstance(node.func, ast.Attribute)
            else self.value(node.func, scope)
        )
        arguments = [self.value(each, scope) for each in node.args]
        keywords = {each.arg or "**": self.value(each.value, scope) for each in node.keywords}
        if any(isinstance(each, ast.Starred) for each in node.args):
            arguments, keywords = [None], keywords | {"**": None}
        self.calls[node] = self.calls.get(node, 0) + 1
        if isinstance(callee, Outside) and callee.name in ("exec", "globals", "locals"):
            self._escape_all(scope)
        if isinstance(owner, Known) and isinstance(owner.value, list) and isinstance(node.func, ast.Attribute):
            self._assign(node.func.value, None, scope)  # append, pop and the like
        if (
            isinstance(callee, Own)
            and len(self._returns) < _DEEPEST_CALL
            and self.calls.get(callee.node, 0) < _MOST_CALLS_OF_ONE
        ):
            return self.call_own(callee, arguments, keywords)
        return self.observer.call(node, callee, owner, arguments, keywords)

    def call_own(self, own: Own, arguments: list[Any], keywords: Mapping[str, Any]) -> Any:
        if isinstance(own.node, ast.FunctionDef):
            return self._enter(own, arguments, keywords)
        methods = Scope(
            {each.name: replace(own, node=each) for each in own.node.body if isinstance(each, ast.FunctionDef)}
        )
        instance, start = Scope({}, methods), methods.names.get("__init__")
        if start and not own.node.decorator_list:
            self._enter(replace(start, bound_to=instance), arguments, keywords)
        else:
            for each in (*arguments, *keywords.values()):
                self.escape(each)
        return instance

    def _enter(self, own: Own, arguments: list[Any], keywords: Mapping[str, Any]) -> Any:
        node = own.node
        assert isinstance(node, ast.FunctionDef)
        self.calls[node] = self.calls.get(node, 0) + 1
        decorators = [ast.unparse(each) for each in node.decorator_list]
        plain = all(any(name in each for name in _PLAIN_DECORATORS) for each in decorators)
        positional = [*node.args.posonlyargs, *node.args.args]
        frame = Scope({each.arg: None for each in ast.walk(node.args) if isinstance(each, ast.arg)}, own.scope)
        with self._in(own.source):
            defaults = [
                *zip(positional[::-1], node.args.defaults[::-1], strict=False),
                *zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True),
            ]
            if plain and "**" not in keywords:
                frame.names |= {name.arg: self.value(default, own.scope) for name, default in defaults if default}
            if plain:
                given = [own.bound_to] * bool(own.bound_to and "staticmethod" not in decorators) + arguments
                frame.names |= dict(zip((each.arg for each in positional), given, strict=False))
                frame.names |= {name: value for name, value in keywords.items() if name in frame.names}
            lazy = any(isinstance(each, ast.Yield | ast.YieldFrom) for each in ast.walk(node))
            self.certain = self.certain and plain and not lazy
            leaves, returned = self._block(node.body, frame), self._returns[-1]
            return (
                returned[0]
                if plain and not lazy and leaves and returned and all(each == returned[0] for each in returned)
                else None
            )


def _scopes_above(scope: Scope) -> Iterator[Scope]:
    while scope.parent:
        scope = scope.parent
        yield scope


def _is_exit(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "attr", getattr(node.func, "id", "")) in (
        "exit",
        "_exit",
        "quit",
        "execv",
        "execvp",
        "execvpe",
    )


def _may_leave(node: ast.AST) -> bool:
    """A `raise` does not count: the job has failed then too."""
    return any(
        isinstance(each, ast.Return) or _is_exit(each) or getattr(each, "id", "") == "SystemExit"
        for each in ast.walk(node)
    )


def _is_handed_on(name: ast.Name, within: ast.AST) -> bool:
    """Whether more is done with it than reading an attribute."""
    called = {each.func for each in ast.walk(within) if isinstance(each, ast.Call)}
    return not any(
        isinstance(each, ast.Attribute) and each.value is name and each not in called for each in ast.walk(within)
    )
