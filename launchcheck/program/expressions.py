"""Follows an expression to its value, and what an assignment does with it."""

import abc
import ast
import builtins
import contextlib
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any, Protocol

from launchcheck.model.records import replace
from launchcheck.program.syntax import is_simple, names_handed_on
from launchcheck.program.values import OPERATORS, Known, Outside, Own, Scope, computed, doubted, escape

_MOST_ITEMS = 64
HAS_GPUS = Known(True, origin="torch.cuda.is_available()")


class Observer(Protocol):
    def call(self, node: ast.Call, callee: Any, owner: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any: ...
    def item(self, owner: Outside, key: Any) -> Any: ...
    def store(self, node: ast.AST, owner: Outside, key: Any, value: Any) -> None: ...


class Expressions(abc.ABC):
    observer: Observer
    certain = True  # whether every run of the program comes this way

    @abc.abstractmethod
    def _call(self, node: ast.Call, scope: Scope) -> Any: ...

    @contextlib.contextmanager
    def _uncertain(self) -> Iterator[None]:
        before, self.certain = self.certain, False
        try:
            yield
        finally:
            self.certain = before

    def _value(self, node: ast.AST, scope: Scope) -> Any:
        match node:
            case ast.Constant():
                return Known(node.value)
            case ast.Name():
                return scope.find(node.id) if scope.has(node.id) or not hasattr(builtins, node.id) else Outside(node.id)
            case ast.Attribute():
                return attribute(self._value(node.value, scope), node.attr)
            case ast.Call():
                return self._call(node, scope)
            case ast.IfExp():
                return self._either(node, scope)
            case ast.BoolOp():
                return self._short_circuit(node, scope)
            case ast.ListComp(generators=[ast.comprehension(target=ast.Name(id=name), ifs=[]) as loop]) if is_simple(
                node.elt, name
            ):
                return self._each(node.elt, name, self._value(loop.iter, scope), scope)
            case ast.Dict():
                return self._table(node, scope)
            case ast.Lambda() | ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                escape(*map(scope.find, names_handed_on(node)))
                return None
        parts = [self._value(child, scope) for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]
        return self._combine(node, parts, scope)

    def _either(self, node: ast.IfExp, scope: Scope) -> Any:
        test = self._value(node.test, scope)
        if isinstance(test, Known) and test.certain:
            chosen = node.body if test.value else node.orelse
            if test.origin == HAS_GPUS.origin:
                return self._value(chosen, scope)
            with self._uncertain():
                return doubted(self._value(chosen, scope))
        with self._uncertain():
            options = [self._value(each, scope) for each in (node.body, node.orelse)]
        on_gpu = [each for each in options if str(getattr(each, "value", "")).startswith("cuda")]
        return doubted(on_gpu[0]) if len(on_gpu) == 1 and None not in options else None

    def _short_circuit(self, node: ast.BoolOp, scope: Scope) -> Any:
        parts = [self._value(node.values[0], scope)]
        with self._uncertain():
            parts += [self._value(each, scope) for each in node.values[1:]]
        passed: list[Any] = []
        for part in parts:
            passed.insert(0, part)
            if not isinstance(part, Known) or bool(part.value) == isinstance(node.op, ast.Or):
                break
        return computed(lambda last, *_: last, passed)

    def _each(self, item: ast.expr, name: str, items: Any, scope: Scope) -> Any:
        if not (isinstance(items, Known) and isinstance(items.value, list) and len(items.value) <= _MOST_ITEMS):
            return None
        parts = [self._value(item, Scope({name: replace(items, value=each)}, scope)) for each in items.value]
        return computed(lambda *values: list(values), parts)

    def _table(self, node: ast.Dict, scope: Scope) -> Any:
        """Its constant entries. They are never certain, as any code may change them."""
        values = [self._value(each, scope) for each in node.values]
        escape(*values)
        entries = {
            key.value: value.value
            for key, value in zip(node.keys, values, strict=True)
            if isinstance(key, ast.Constant) and isinstance(value, Known) and not value.origin
        }
        return Known(entries, certain=False) if all(node.keys) else None

    def _combine(self, node: ast.AST, parts: list[Any], scope: Scope) -> Any:
        if isinstance(node, ast.List | ast.Set | ast.Starred):
            escape(*parts)
        match node:
            case ast.List():
                return computed(lambda *items: list(items), parts)
            case ast.Tuple():
                return computed(lambda *items: items, parts) or tuple(parts)
            case ast.JoinedStr():
                return computed(lambda *texts: "".join(texts), parts)
            case ast.FormattedValue():
                return computed(str, parts) if node.conversion in (-1, ord("s")) else None
            case ast.Subscript() if isinstance(parts[0], Outside):
                return self.observer.item(*parts)
            case ast.Subscript():
                return computed(lambda whole, key: whole[key], parts)
            case ast.NamedExpr():
                self._assign(node.target, parts[1], scope)
                return parts[1]
        operation = node.ops[0] if isinstance(node, ast.Compare) and len(node.ops) == 1 else getattr(node, "op", None)
        return computed(OPERATORS[type(operation)], parts) if type(operation) in OPERATORS else None

    def _assign(self, target: ast.expr | None, value: Any, scope: Scope) -> None:
        match target:
            case ast.Tuple() | ast.List():
                fits = isinstance(value, tuple) and len(value) == len(target.elts)
                for place, each in enumerate(target.elts):
                    self._assign(each, value[place] if fits else None, scope)
            case ast.Name():
                self._bind(scope, target.id, value)
            case ast.Attribute():
                if isinstance(owner := self._value(target.value, scope), Scope):
                    self._bind(owner, target.attr, value)
                elif isinstance(owner, Own):
                    owner.constants.pop(target.attr, None)
            case ast.Subscript():
                owner = self._value(target.value, scope)
                if isinstance(owner, Outside):
                    self.observer.store(target, owner, self._value(target.slice, scope), value)
                elif isinstance(owner, Known):
                    self._assign(target.value, None, scope)
                else:
                    escape(owner)

    def _bind(self, owner: Scope, name: str, value: Any) -> None:
        if not self.certain:  # after a way that may not be taken, the name holds either value
            value = doubted(value) if owner.names.get(name, value) == value else None
        owner.names[name] = value


def attribute(owner: Any, name: str) -> Any:
    if isinstance(owner, Outside):
        return Outside(f"{owner.name}.{name}")
    if isinstance(owner, Scope):
        if name == "__dict__":
            escape(owner)
        found = owner.find(name)
        return replace(found, bound_to=owner) if isinstance(found, Own) and name not in owner.names else found
    if isinstance(owner, Own):
        return owner.constants.get(name)
    if isinstance(owner, Known) and isinstance(owner.value, PurePosixPath) and name in ("parent", "name", "stem"):
        return computed(lambda path: getattr(path, name), [owner])
    return None
