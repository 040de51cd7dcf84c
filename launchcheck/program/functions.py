"""Walks into the program's own functions and classes, also those that it hands to code that is not followed."""

import ast
import contextlib
import functools
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from launchcheck.program import hydra_app
from launchcheck.program.calls import MORE_ARGUMENTS, UNKNOWN_ARGUMENTS, Call
from launchcheck.program.harmless import Effect, effect_of, is_known_package
from launchcheck.program.sources import Source
from launchcheck.program.statements import Flow, Statements, declare
from launchcheck.program.syntax import declarations, runs_later
from launchcheck.program.values import (
    Binding,
    Class,
    Container,
    External,
    ExternalObject,
    Function,
    Known,
    Member,
    Scope,
    methods_of,
)

_DEEPEST_CALL = 12
_MOST_CALLS_OF_ONE = 8
_BINDINGS = {
    "staticmethod": Binding.STATIC_METHOD,
    "classmethod": Binding.CLASS_METHOD,
    "property": Binding.PROPERTY,
}
# Decorators after which a call runs the function, or makes the object, as it is written.
_TRANSPARENT = frozenset({
    "functools.wraps", "abc.abstractmethod", "typing.final", "dataclasses.dataclass", "torch.no_grad", "torch.inference_mode",
    "torch.enable_grad", "torch.distributed.elastic.multiprocessing.errors.record",
})  # fmt: skip
_PLAIN_BASES = ("object", "abc.ABC")
_CALL_FEW_METHODS = ("torch.nn.", "torch.utils.data.")  # bases that call only `forward` and the __special__ ones
_CONSUME_AN_ITERATOR = tuple(map(External, ("list", "tuple", "set", "sorted", "next")))
_CLASS_HOOKS = frozenset({"__new__", "__init_subclass__", "__getattribute__", "__setattr__"})


def _new_class(members: Scope, bases: Sequence[Any], enclosing: Scope) -> Class:
    parent = next((each for each in bases if isinstance(each, Class)), None)
    inherited = parent.external_bases if parent else ()
    named = [each.name for each in bases if isinstance(each, External) and each.name not in _PLAIN_BASES]
    kind = Class(members, parent, (*inherited, *named))
    for name, member in members.names.items():
        if isinstance(member, Function) and member.scope is members:  # a method does not see its class's names
            members.names[name] = replace(member, scope=enclosing, defined_in=kind)
    return kind


def _may_be_generated_anew(kind: Class, start: Function) -> bool:
    """A dataclass has an __init__ of its own in place of the one that it inherits."""
    heirs = itertools.takewhile(lambda each: each is not start.defined_in, kind.lineage)
    return any(each.node and each.node.decorator_list for each in heirs)


def _is_simple_inheritance(bases: Sequence[Any]) -> bool:
    """Whether all bases are external, except perhaps the first, which may be the program's own."""
    others = bases[1:] if bases and isinstance(bases[0], Class) else bases
    return all(isinstance(each, External) for each in others)


def _is_called_implicitly(method: str, external_bases: Sequence[str]) -> bool:
    """Whether Python or an external base class may call this method of an instance."""
    if method == "__init__":
        return False
    if method.startswith("__") and method != "__call__":
        return True
    return any(method == "forward" or not base.startswith(_CALL_FEW_METHODS) for base in external_bases)


class Functions(Statements):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.returned = []
        self.entered: Counter[ast.AST] = Counter()
        self.is_importing = False  # at the top level of one of the program's modules
        self._stack: list[Function] = []
        self._called_back: set[tuple[ast.AST, Scope]] = set()
        self._runs_later = functools.cache(runs_later)
        self._declarations = functools.cache(declarations)

    @contextlib.contextmanager
    def _in(self, source: Source) -> Iterator[list[Any]]:
        before = (self.source, self.line, self.returned)
        self.source, self.returned = source, []
        try:
            yield self.returned
        finally:
            self.source, self.line, self.returned = before

    def _function(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda, scope: Scope) -> Function:
        defaults = self._values([*node.args.defaults, *node.args.kw_defaults], scope)
        return Function(node, scope, self.source, Container(list, defaults))

    def _define(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef, scope: Scope) -> Any:
        decorators = self._values(node.decorator_list, scope)
        value: Any = self._class(node, scope) if isinstance(node, ast.ClassDef) else self._function(node, scope)
        for written, decorator in zip(node.decorator_list[::-1], decorators[::-1], strict=True):
            name = getattr(decorator, "name", None) or getattr(decorator, "maker", "")
            if name in _BINDINGS and isinstance(value, Function):
                value = replace(value, binding=_BINDINGS[name])
            elif name in _TRANSPARENT:
                continue
            elif name == hydra_app.DECORATOR and isinstance(decorator, Member):
                # Hydra looks for its configs beside the function, which another decorator may have replaced.
                is_from_elsewhere = isinstance(value, Function) and value.source is not self.source
                app = Known(None) if is_from_elsewhere else decorator.owner
                value = Member(Container(tuple, [app, value]), hydra_app.DECORATED)
            elif isinstance(decorator, Function | Class | Scope):
                value = self.apply(written, decorator, [value], {})
            else:
                value = self.unknown_from(decorator, value)
        return value

    def _class(self, node: ast.ClassDef, scope: Scope) -> Class | None:
        """None for a class with a metaclass, a hook or bases that make its behaviour unknown."""
        bases = self._values(node.bases, scope)
        members = self.new_scope({}, scope.for_inner_scopes)
        members.is_class_body = True
        self._block(node.body, members)
        kind = _new_class(members, bases, scope.for_inner_scopes)
        kind.node = node
        for base in bases:
            if isinstance(base, External) and "." in base.name and not is_known_package(base.name.partition(".")[0]):
                self.record_effect(Effect.ANYTHING, base.name)
        if node.keywords or _CLASS_HOOKS & members.names.keys() or not _is_simple_inheritance(bases):
            self.escape(kind, *bases, *self._values([each.value for each in node.keywords], scope))
            return None
        return kind

    def _call(self, node: ast.Call, scope: Scope) -> Any:
        self.run_callbacks()  # they may change what the arguments are made of
        callee = self._callee(node.func, scope)
        if callee in _CONSUME_AN_ITERATOR:
            self.iterated.update(node.args[:1])
        arguments, complete = self._spread(node.args, scope)
        keywords = {each.arg: self._value(each.value, scope) for each in node.keywords if each.arg}
        unpacked = [each.value for each in node.keywords if not each.arg]
        for mapping in unpacked:
            self.escape_contents(self._value(mapping, scope))
            keywords |= UNKNOWN_ARGUMENTS
        if not complete:
            arguments, keywords = [self.unknown_from(*arguments)], keywords | UNKNOWN_ARGUMENTS
        self.line = node.lineno
        if callee in (External("exec"), External("globals"), External("locals")):
            self.escape(scope, scope.module)
        return self.apply(node, callee, arguments, keywords)

    def _callee(self, node: ast.expr, scope: Scope) -> Any:
        match node:
            case ast.Attribute(value=ast.Call(func=ast.Name(id="super"), args=named)) if self._stack:
                function = self._stack[-1]
                # super(Parent, self) passes over the parent.
                owner = self._value(named[0], scope) if named else function.defined_in
                instance = function.bound_to
                if (
                    function.defined_in
                    and owner is function.defined_in
                    and isinstance(instance, Scope)
                    and instance.of_class
                ):
                    return self.member(instance.of_class, node.attr, instance, function.defined_in.lineage[1:])
                self.escape(function.bound_to, function.defined_in)
        return self._value(node, scope)

    def apply(self, node: ast.AST, callee: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        match callee:
            case Function():
                return self.call_function(callee, arguments, keywords)
            case Class():
                return self._instantiate(callee, arguments, keywords)
            case Scope(of_class=Class() as kind):
                method = self.member(kind, "__call__", callee)
                if isinstance(method, Function):
                    return self.call_function(method, arguments, keywords)
                callee = None  # torch's Module calls `forward`, which is a callback already
        name = callee.name if isinstance(callee, External) else ""
        owner, method_name = (callee.owner, callee.name) if isinstance(callee, Member) else (None, "")
        self.run_callbacks()
        value = self.observer.call(Call(node, name, method_name, owner, arguments, keywords))
        self.run_callbacks()
        return ExternalObject(callee.maker) if value is None and isinstance(callee, ExternalObject) else value

    def _instantiate(self, kind: Class, arguments: list[Any], keywords: dict[str, Any]) -> Scope:
        instance = self.new_scope({})
        instance.of_class = kind
        for base in kind.external_bases:
            self.record_effect(effect_of(base), base)
        start = self.member(kind, "__init__", instance)
        if isinstance(start, Function) and _may_be_generated_anew(kind, start):
            self.escape(start, instance, *arguments, *keywords.values())
        elif isinstance(start, Function):
            self.call_function(start, arguments, keywords)
        elif arguments or keywords:
            self.escape(instance, *arguments, *keywords.values())
        for method in methods_of(kind, instance):
            if _is_called_implicitly(getattr(method.node, "name", ""), kind.external_bases):
                self.callbacks.append(method)
        self.run_callbacks()  # such as __post_init__
        return instance

    def call_function(self, function: Function, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        is_too_much = self.entered[function.node] >= _MOST_CALLS_OF_ONE or len(self._stack) >= _DEEPEST_CALL
        if is_too_much or (self.gap and self.is_importing) or not self.spend(1):
            return self.unknown_from(function, *arguments, *keywords.values())
        if self._runs_later(function.node):
            return self._call_back(function, arguments, keywords)
        return self._enter(function, arguments, keywords)

    def run_callbacks(self) -> None:
        """Each is walked once, with nothing known of its arguments or of when it runs."""
        waiting, self.callbacks = self.callbacks, []
        while waiting:
            function = waiting.pop()
            key = (function.node, function.bound_to if isinstance(function.bound_to, Scope) else function.scope)
            # After a gap nothing is certain any more, and the steps are kept for what the program itself does.
            if key in self._called_back or (self.gap and self.is_importing):
                continue
            self._called_back.add(key)
            is_too_much = self.entered[function.node] >= 3 * _MOST_CALLS_OF_ONE or len(self._stack) >= 2 * _DEEPEST_CALL
            if is_too_much or not self.spend(1):
                self.record_effect(Effect.ANYTHING, "more code than is followed")
                continue
            before, self.speculating = self.speculating, self.speculating or function.defined_in is not None
            self._call_back(function, [], UNKNOWN_ARGUMENTS)
            self.speculating = before
            waiting += self.callbacks
            self.callbacks = []

    def _call_back(self, function: Function, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        with contextlib.nullcontext() if self.speculating else self.expected(), self.at_any_time():
            self.escape(self._enter(function, arguments, keywords))
        return None

    def _enter(self, function: Function, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        self.entered[function.node] += 1
        frame = self.new_scope(self._parameters(function, arguments, keywords), function.scope)
        for node in self._declarations(function.node):  # they count even in a branch that is not taken
            declare(node, frame)
        self._stack.append(function)
        try:
            with self._in(function.source) as returned:
                if isinstance(function.node, ast.Lambda):
                    return self._value(function.node.body, frame)
                flow = self._block(function.node.body, frame)
        finally:
            self._stack.pop()
        if flow in (Flow.GOES_ON, Flow.MAY_LEAVE):
            returned.append(Known(None))
        return self.one_of(returned) if returned else None

    def _parameters(self, function: Function, arguments: Sequence[Any], keywords: dict[str, Any]) -> dict[str, Any]:
        declared, defaults = function.node.args, function.defaults.items or []
        positional = [each.arg for each in (*declared.posonlyargs, *declared.args)]
        named = [*positional, *(each.arg for each in declared.kwonlyargs)]
        values: dict[str, Any] = dict.fromkeys(named)
        if MORE_ARGUMENTS in keywords:
            self.escape(*defaults)
        else:
            values |= zip(named[len(named) - len(defaults) :], defaults, strict=True)
        given = [function.bound_to, *arguments] if function.bound_to else list(arguments)
        values |= zip(positional, given, strict=False)
        by_keyword = named[len(declared.posonlyargs) :]
        values |= {name: value for name, value in keywords.items() if name in by_keyword}
        surplus = {name: value for name, value in keywords.items() if name not in by_keyword}
        return values | self._variadic_parameters(declared, given[len(positional) :], surplus)

    def _variadic_parameters(
        self, declared: ast.arguments, arguments: list[Any], keywords: dict[str, Any]
    ) -> dict[str, Any]:
        """`*args` and `**kwargs`, from the arguments that no named parameter takes."""
        is_complete = MORE_ARGUMENTS not in keywords
        values = {}
        if declared.vararg:
            values[declared.vararg.arg] = Container(tuple, arguments) if is_complete else self.unknown_from(*arguments)
        if declared.kwarg:
            table = Container(dict, list(keywords.values()), list(map(Known, keywords)))
            values[declared.kwarg.arg] = table if is_complete else self.unknown_from(table)
        return values
