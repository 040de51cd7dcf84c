"""Walks the program's statements in the order that they would run, into its own functions and modules.

Nothing of the program is executed. What lies behind a condition, a loop or a `try` is walked too, but as uncertain.
"""

import ast
import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from launchcheck.model.records import replace
from launchcheck.program.expressions import HAS_GPUS, Expressions, attribute
from launchcheck.program.sources import Source, is_main_guard, locate
from launchcheck.program.syntax import (
    class_constants,
    is_called_as_written,
    is_exit,
    is_generator,
    may_leave,
    swallows_errors,
)
from launchcheck.program.values import Known, Outside, Own, Scope, doubted, escape

_MOST_STEPS = 150_000
_DEEPEST_CALL = 12
_MOST_CALLS_OF_ONE = 8


class TooLong(Exception):
    pass


class Walk(Expressions):
    def __init__(self, files: Sequence[Source], folders: Sequence[str]) -> None:
        self._sources = {source.path: source for source in files}
        self._folders = folders
        self._modules: dict[str, Scope] = {}
        self._steps = 0
        self._returns: list[list[Any]] = [[]]
        self.calls: dict[ast.AST, int] = {}
        self.source = files[0]

    def place(self, node: ast.AST) -> str:
        return self.source.place(getattr(node, "lineno", 0))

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
            self.certain = self.certain and not may_leave(node)
        return False

    def _statement(self, node: ast.stmt, scope: Scope) -> bool:
        match node:
            case ast.Expr():
                self._value(node.value, scope)
                return is_exit(node.value)
            case ast.Assign() | ast.AnnAssign() if node.value:
                value = self._value(node.value, scope)
                for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                    self._assign(target, value, scope)
            case ast.AugAssign():
                self._value(node.value, scope)
                self._assign(node.target, None, scope)
            case ast.Return():
                value = self._value(node.value, scope) if node.value else Known(None)
                self._returns[-1].append(value)
            case ast.FunctionDef():
                scope.names[node.name] = Own(node, scope, self.source)
            case ast.ClassDef():
                constants = {name: Known(value, certain=False) for name, value in class_constants(node).items()}
                scope.names[node.name] = Own(node, scope, self.source, constants=constants)
            case ast.Import():
                self._import(node, scope)
            case ast.ImportFrom():
                self._import_from(node, scope)
            case ast.If():
                return self._choose(node, scope)
            case ast.With():
                return self._with(node, scope)
            case ast.Global() | ast.Nonlocal():
                for holder in scope.above():
                    holder.names |= {name: doubted(holder.names[name]) for name in node.names if name in holder.names}
            case ast.Raise() | ast.AsyncFunctionDef():
                pass
            case _:
                self._repeat_or_try(node, scope)
        return isinstance(node, ast.Return | ast.Raise)

    def _repeat_or_try(self, node: ast.AST, scope: Scope) -> None:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.expr) and isinstance(getattr(child, "ctx", None), ast.Store):
                self._assign(child, None, scope)
            elif isinstance(child, ast.expr):
                self._value(child, scope)
            else:
                with self._uncertain():
                    if isinstance(child, ast.stmt):
                        self._statement(child, scope)
                    else:
                        self._repeat_or_try(child, scope)

    def _choose(self, node: ast.If, scope: Scope) -> bool:
        test = self._value(node.test, scope)
        if isinstance(test, Known) and test.certain:
            is_no_condition = is_main_guard(node.test) or test.origin == HAS_GPUS.origin
            with contextlib.nullcontext() if is_no_condition else self._uncertain():
                return self._block(node.body if test.value else node.orelse, scope)
        with self._uncertain():
            return all([self._block(node.body, scope), self._block(node.orelse, scope)])

    def _with(self, node: ast.With, scope: Scope) -> bool:
        for item in node.items:
            self._value(item.context_expr, scope)
            self._assign(item.optional_vars, None, scope)
        if not swallows_errors(node):
            return self._block(node.body, scope)
        with self._uncertain():
            self._block(node.body, scope)
        return False

    def _load(self, name: str, folders: Sequence[str]) -> Scope | None:
        source = self._sources.get(locate(name, folders) or "") if name else None
        return self.module(source) if source else None

    def _import(self, node: ast.Import, scope: Scope) -> None:
        for alias in node.names:
            name = alias.name if alias.asname else alias.name.partition(".")[0]
            own = self._load(alias.name, self._folders)
            if own is None:
                scope.names[alias.asname or name] = Outside(name)
            else:
                scope.names[alias.asname or name] = own if name == alias.name else None

    def _import_from(self, node: ast.ImportFrom, scope: Scope) -> None:
        package = os.path.normpath(os.path.join(self.source.path, *[".."] * node.level))
        folders = [package] if node.level else self._folders
        own = self._load(node.module or "", folders)
        for alias in node.names:
            dotted = ".".join(filter(None, (node.module, alias.name)))
            if alias.name == "*" and own:
                scope.names |= {name: each for name, each in own.names.items() if name[0] != "_"}
            elif alias.name == "*":
                escape(scope)
            elif own and alias.name in own.names:
                scope.names[alias.asname or alias.name] = own.names[alias.name]
            else:
                otherwise = None if own or node.level else Outside(dotted)
                scope.names[alias.asname or alias.name] = self._load(dotted, folders) or otherwise

    def _call(self, node: ast.Call, scope: Scope) -> Any:
        if isinstance(node.func, ast.Attribute):
            owner = self._value(node.func.value, scope)
            callee = attribute(owner, node.func.attr)
            if isinstance(owner, Known) and isinstance(owner.value, list | dict):
                self._assign(node.func.value, None, scope)  # append, pop and the like
        else:
            owner, callee = None, self._value(node.func, scope)
        arguments = [self._value(each, scope) for each in node.args]
        keywords = {each.arg or "**": self._value(each.value, scope) for each in node.keywords}
        if any(isinstance(each, ast.Starred) for each in node.args):
            arguments, keywords = [None], keywords | {"**": None}
        self.calls[node] = self.calls.get(node, 0) + 1
        for given in (*node.args, *(each.value for each in node.keywords)):
            if isinstance(given, ast.Name):
                scope.lend(given.id)
        if isinstance(callee, Outside) and callee.name in ("exec", "globals", "locals"):
            escape(scope, *scope.above())
        may_enter = isinstance(callee, Own) and self.calls.get(callee.node, 0) < _MOST_CALLS_OF_ONE
        if may_enter and len(self._returns) < _DEEPEST_CALL:
            return self.call_own(callee, arguments, keywords)
        return self.observer.call(node, callee, owner, arguments, keywords)

    def call_own(self, own: Own, arguments: list[Any], keywords: Mapping[str, Any]) -> Any:
        if isinstance(own.node, ast.FunctionDef):
            return self._enter(own, arguments, keywords)
        methods = {each.name: replace(own, node=each) for each in own.node.body if isinstance(each, ast.FunctionDef)}
        keeps_defaults = not (own.node.decorator_list and (arguments or keywords))
        instance = Scope({}, Scope({**(own.constants if keeps_defaults else {}), **methods}))
        if "__init__" in methods and not own.node.decorator_list:
            self._enter(replace(methods["__init__"], bound_to=instance), arguments, keywords)
        else:
            escape(*arguments, *keywords.values())
        return instance

    def _enter(self, own: Own, arguments: list[Any], keywords: Mapping[str, Any]) -> Any:
        node = own.node
        assert isinstance(node, ast.FunctionDef)
        self.calls[node] = self.calls.get(node, 0) + 1
        frame = Scope({each.arg: None for each in ast.walk(node.args) if isinstance(each, ast.arg)}, own.scope)
        with self._in(own.source):
            if is_called_as_written(node):
                frame.names |= self._parameters(own, node, arguments, keywords)
            runs_now = is_called_as_written(node) and not is_generator(node)
            self.certain = self.certain and runs_now
            leaves, returned = self._block(node.body, frame), self._returns[-1]
            has_one_result = leaves and returned and all(each == returned[0] for each in returned)
            return returned[0] if runs_now and has_one_result else None

    def _parameters(
        self, own: Own, node: ast.FunctionDef, arguments: list[Any], keywords: Mapping[str, Any]
    ) -> dict[str, Any]:
        positional = [*node.args.posonlyargs, *node.args.args]
        defaults = [
            *zip(positional[::-1], node.args.defaults[::-1], strict=False),
            *zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True),
        ]
        values = {name.arg: self._value(each, own.scope) for name, each in defaults if each and "**" not in keywords}
        if own.bound_to and "staticmethod" not in map(ast.unparse, node.decorator_list):
            arguments = [own.bound_to, *arguments]
        values |= dict(zip((each.arg for each in positional), arguments, strict=False))
        named = {each.arg for each in (*positional, *node.args.kwonlyargs)}
        return values | {name: value for name, value in keywords.items() if name in named}
