"""Walks into the program's own functions and classes, also those that it hands to code that is not followed."""

import ast
import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from launchcheck.program.calls import Call
from launchcheck.program.certainty import methods_of
from launchcheck.program.harmless import Touches, is_known_package, touched_by
from launchcheck.program.sources import Source
from launchcheck.program.statements import Flow, Statements
from launchcheck.program.syntax import runs_later
from launchcheck.program.values import Box, Known, Made, Member, Outside, Own, OwnClass, Scope

_DEEPEST_CALL = 12
_MOST_CALLS_OF_ONE = 8
_BINDINGS = {"staticmethod": "staticmethod", "classmethod": "classmethod", "property": "property", "functools.cached_property": "property"}  # fmt: skip
# Decorators after which a call runs the function, or makes the object, as it is written.
_TRANSPARENT = frozenset({
    "functools.wraps", "abc.abstractmethod", "typing.final", "dataclasses.dataclass", "torch.no_grad", "torch.inference_mode",
    "torch.enable_grad", "torch.distributed.elastic.multiprocessing.errors.record",
})  # fmt: skip
_PLAIN_BASES = ("object", "abc.ABC")
_CALL_FEW_METHODS = ("torch.nn.", "torch.utils.data.")  # bases that call only `forward` and the __special__ ones
_CONSUME_AN_ITERATOR = tuple(map(Outside, ("list", "tuple", "set", "sorted", "next")))
UNKNOWN_ARGUMENTS = {"**": None}


class Functions(Statements):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.returned = []
        self.entered: Counter[ast.AST] = Counter()
        self.speculating = False  # in a method that nothing is seen to call
        self._stack: list[Own] = []
        self._called_back: set[tuple[ast.AST, Scope]] = set()
        self._runs_later: dict[ast.AST, bool] = {}

    @contextlib.contextmanager
    def _in(self, source: Source) -> Iterator[list[Any]]:
        before = (self.source, self.line, self.returned)
        self.source, self.returned = source, []
        try:
            yield self.returned
        finally:
            self.source, self.line, self.returned = before

    def _function(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda, scope: Scope) -> Own:
        defaults = [self._value(each, scope) for each in (*node.args.defaults, *node.args.kw_defaults)]
        return Own(node, scope, self.source, Box(list, defaults))

    def _define(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef, scope: Scope) -> Any:
        decorators = [self._value(each, scope) for each in node.decorator_list]
        value = self._class(node, scope) if isinstance(node, ast.ClassDef) else self._function(node, scope)
        for written, decorator in zip(node.decorator_list[::-1], decorators[::-1], strict=True):
            name = getattr(decorator, "name", None) or getattr(decorator, "maker", "")
            if name in _BINDINGS and isinstance(value, Own):
                value = replace(value, binding=_BINDINGS[name])
            elif name in _TRANSPARENT:
                continue
            elif isinstance(decorator, Own | OwnClass | Scope):
                value = self.apply(written, decorator, [value], {})
            else:
                value = self._lose(decorator, value)
        return value

    def _class(self, node: ast.ClassDef, scope: Scope) -> OwnClass | None:
        bases = [self._value(each, scope) for each in node.bases]
        own = [each for each in bases if isinstance(each, OwnClass)]
        outside = [each.name for each in bases if isinstance(each, Outside)]
        members = self.new_scope({}, scope)
        self._block(node.body, members)
        inherited = [*(own[0].outside_bases if own else ()), *(name for name in outside if name not in _PLAIN_BASES)]
        kind = OwnClass(members, own[0] if own else None, tuple(inherited))
        for name, member in members.names.items():
            if isinstance(member, Own) and member.scope is members:  # a method does not see its class's names
                members.names[name] = replace(member, scope=scope, defined_in=kind)
        for name in outside:
            if "." in name and not is_known_package(name.partition(".")[0]):
                self.touch(Touches.ANYTHING, name)
        special = {"__new__", "__init_subclass__", "__getattribute__", "__setattr__"} & members.names.keys()
        is_first = not own or bases[0] is own[0]
        if node.keywords or special or len(own) > 1 or not is_first or len(own) + len(outside) < len(bases):
            self.forget(kind, *bases, *(self._value(each.value, scope) for each in node.keywords))
            return None
        return kind

    def _call(self, node: ast.Call, scope: Scope) -> Any:
        callee = self._callee(node.func, scope)
        if callee in _CONSUME_AN_ITERATOR:
            self.iterated.update(node.args[:1])
        arguments, complete = self._spread(node.args, scope)
        keywords = {each.arg: self._value(each.value, scope) for each in node.keywords if each.arg}
        for each in (each for each in node.keywords if not each.arg):
            self._lose_contents(self._value(each.value, scope))
            keywords |= UNKNOWN_ARGUMENTS
        if not complete:
            arguments, keywords = [self._lose(*arguments)], keywords | UNKNOWN_ARGUMENTS
        self.line = node.lineno
        if callee in (Outside("exec"), Outside("globals"), Outside("locals")):
            self.forget(scope, scope.module)
        return self.apply(node, callee, arguments, keywords)

    def _callee(self, node: ast.expr, scope: Scope) -> Any:
        match node:
            case ast.Attribute(value=ast.Call(func=ast.Name(id="super"))) if self._stack:
                own = self._stack[-1]
                if own.defined_in and isinstance(own.bound_to, Scope) and own.bound_to.of_class:
                    return self.member(own.bound_to.of_class, node.attr, own.bound_to, own.defined_in.lineage[1:])
                self.forget(own.bound_to, own.defined_in)
        return self._value(node, scope)

    def apply(self, node: ast.AST, callee: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        match callee:
            case Own():
                return self.call_own(callee, arguments, keywords)
            case OwnClass():
                return self._instantiate(callee, arguments, keywords)
            case Scope(of_class=OwnClass() as kind):
                method = self.member(kind, "__call__", callee)
                if isinstance(method, Own):
                    return self.call_own(method, arguments, keywords)
                callee = None  # torch's Module calls `forward`, which is a callback already
        name = callee.name if isinstance(callee, Outside) else ""
        owner, method_name = (callee.owner, callee.name) if isinstance(callee, Member) else (None, "")
        self.run_callbacks()
        value = self.observer.call(Call(node, name, method_name, owner, arguments, keywords))
        self.run_callbacks()
        return Made(callee.maker) if value is None and isinstance(callee, Made) else value

    def _instantiate(self, kind: OwnClass, arguments: list[Any], keywords: dict[str, Any]) -> Scope:
        instance = self.new_scope({})
        instance.of_class = kind
        for base in kind.outside_bases:
            self.touch(touched_by(base), base)
        start = self.member(kind, "__init__", instance)
        if isinstance(start, Own):
            self.call_own(start, arguments, keywords)
        elif arguments or keywords:
            self.forget(instance, *arguments, *keywords.values())
        calls_any = not all(base.startswith(_CALL_FEW_METHODS) for base in kind.outside_bases)
        for method in methods_of(kind, instance):
            name = getattr(method.node, "name", "")
            is_special = name.startswith("__") and name not in ("__init__", "__call__")
            if is_special or (name == "forward" and kind.outside_bases) or (calls_any and name != "__init__"):
                self.callbacks.append(method)
        return instance

    def call_own(self, own: Own, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        if own.node not in self._runs_later:
            self._runs_later[own.node] = runs_later(own.node)
        is_too_much = self.entered[own.node] >= _MOST_CALLS_OF_ONE or len(self._stack) >= _DEEPEST_CALL
        if is_too_much or not self.spend(1):
            return self._lose(own, *arguments, *keywords.values())
        if self._runs_later[own.node]:
            return self._call_back(own, arguments, keywords)
        return self._enter(own, arguments, keywords)

    def run_callbacks(self) -> None:
        """Each is walked once, with nothing known of its arguments or of when it runs."""
        waiting, self.callbacks = self.callbacks, []
        while waiting:
            own = waiting.pop()
            key = (own.node, own.bound_to if isinstance(own.bound_to, Scope) else own.scope)
            if key in self._called_back:
                continue
            self._called_back.add(key)
            if len(self._stack) >= 2 * _DEEPEST_CALL or not self.spend(1):
                self.touch(Touches.ANYTHING, "more code than is followed")
                continue
            before, self.speculating = self.speculating, self.speculating or own.defined_in is not None
            self._call_back(own, [], UNKNOWN_ARGUMENTS)
            self.speculating = before
            waiting += self.callbacks
            self.callbacks = []

    def _call_back(self, own: Own, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        with contextlib.nullcontext() if self.speculating else self.expected(), self.any_number_of_times() as changes:
            self.forget(self._enter(own, arguments, keywords))
        for scope, name in changes:
            scope.volatile.add(name)
        return None

    def _enter(self, own: Own, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        self.entered[own.node] += 1
        frame = self.new_scope(self._parameters(own, arguments, keywords), own.scope)
        self._stack.append(own)
        try:
            with self._in(own.source) as returned:
                if isinstance(own.node, ast.Lambda):
                    return self._value(own.node.body, frame)
                flow = self._block(own.node.body, frame)
        finally:
            self._stack.pop()
        if flow in (Flow.GOES_ON, Flow.MAY_LEAVE):
            returned.append(Known(None))
        return self.one_of(returned) if returned else None

    def _parameters(self, own: Own, arguments: Sequence[Any], keywords: dict[str, Any]) -> dict[str, Any]:
        declared, defaults = own.node.args, own.defaults.items or []
        positional = [each.arg for each in (*declared.posonlyargs, *declared.args)]
        named = [*positional, *(each.arg for each in declared.kwonlyargs)]
        values: dict[str, Any] = dict.fromkeys(named)
        if "**" in keywords:
            self.forget(*defaults)
        else:
            values |= zip(named[len(named) - len(defaults) :], defaults, strict=True)
        given = [own.bound_to, *arguments] if own.bound_to else list(arguments)
        values |= zip(positional, given, strict=False)
        values |= {name: value for name, value in keywords.items() if name in named}
        rest, others = given[len(positional) :], {key: each for key, each in keywords.items() if key not in named}
        if declared.vararg:
            values[declared.vararg.arg] = self._lose(*rest) if "**" in keywords else Box(tuple, rest)
        if declared.kwarg:
            table = Box(dict, list(others.values()), list(map(Known, others)))
            values[declared.kwarg.arg] = self._lose(table) if "**" in keywords else table
        return values
