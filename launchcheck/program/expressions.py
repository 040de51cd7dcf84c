"""Follows an expression to its value, and what an assignment does with it."""

import abc
import ast
import builtins
import functools
import operator
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any, Protocol

from launchcheck.program.calls import Call
from launchcheck.program.certainty import Certainty, bound
from launchcheck.program.syntax import never_changes
from launchcheck.program.values import (
    MOST_ITEMS,
    OPERATORS,
    Box,
    ByRank,
    Device,
    Known,
    Made,
    Member,
    Outside,
    Own,
    OwnClass,
    Scope,
    computed,
    decided,
    doubted,
)

UNREAD = "?"  # begins the name of what comes from code that was not read
_DISPLAYS = {ast.List: list, ast.Tuple: tuple, ast.Set: set}
_Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


def _first_that_is(truth: bool, *operands: Any) -> Any:
    return next((each for each in operands if bool(each) is truth), operands[-1])


def _may_have_a_setter(instance: Scope, name: str) -> bool:
    lineage = instance.of_class.lineage if instance.of_class else []
    return any(not isinstance(each.members.names.get(name, Known(None)), Known) for each in lineage)


class Observer(Protocol):
    """Answers for all that is not the program's own."""

    def named(self, name: str) -> Any: ...
    def call(self, call: Call) -> Any: ...
    def item(self, owner: Outside, key: Any) -> Any: ...
    def store_item(self, owner: Outside, key: Any, value: Any) -> None: ...
    def store(self, name: str, value: Any) -> None: ...
    def has_variable(self, key: Any) -> Any: ...
    def lose_variables(self) -> None: ...


class Expressions(Certainty, abc.ABC):
    observer: Observer

    @abc.abstractmethod
    def _call(self, node: ast.Call, scope: Scope) -> Any: ...

    @abc.abstractmethod
    def _function(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda, scope: Scope) -> Own: ...

    @abc.abstractmethod
    def call_own(self, own: Own, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any: ...

    def _value(self, node: ast.AST | None, scope: Scope) -> Any:
        match node:
            case None:
                return Known(None)
            case ast.Constant():
                return Known(node.value)
            case ast.Name():
                return self._name(node.id, scope)
            case ast.Attribute():
                return self.attribute(self._value(node.value, scope), node.attr)
            case ast.Call():
                return self._call(node, scope)
            case ast.Subscript():
                return self._item(self._value(node.value, scope), self._value(node.slice, scope))
            case ast.IfExp():
                return self._either(node, scope)
            case ast.BoolOp():
                return self._short_circuit(node.values, isinstance(node.op, ast.Or), scope)
            case ast.List() | ast.Tuple() | ast.Set():
                items, complete = self._spread(node.elts, scope)
                is_kept = complete and len(items) <= MOST_ITEMS
                return Box(_DISPLAYS[type(node)], items) if is_kept else self._lose(*items)
            case ast.Dict():
                keys, items = ([self._value(each, scope) for each in part] for part in (node.keys, node.values))
                is_kept = all(node.keys) and len(items) <= MOST_ITEMS
                return Box(dict, items, keys) if is_kept else self._lose(*keys, *items)
            case ast.Lambda():
                return self._function(node, scope)
            case ast.NamedExpr():
                value = self._value(node.value, scope)
                self._assign(node.target, value, scope)
                return value
            case ast.Slice():
                return computed(slice, [self._value(each, scope) for each in (node.lower, node.upper, node.step)])
        if isinstance(node, _Comprehension):
            return self._comprehension(node, scope)
        parts = [self._value(child, scope) for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]
        return self._combine(node, parts)

    def _lose(self, *values: Any) -> Any:
        """The unknown value that these go into."""
        self.forget(*values)
        return None

    def _name(self, name: str, scope: Scope) -> Any:
        if holder := scope.holder(name):
            return holder.get(name)
        if hasattr(builtins, name):
            return Outside(name)
        return Outside(UNREAD + name) if self.out_of_order else None  # a callback's names may be defined later

    def _combine(self, node: ast.AST, parts: list[Any]) -> Any:
        match node:
            case ast.JoinedStr():
                return computed(lambda *texts: "".join(texts), parts)
            case ast.FormattedValue():
                return computed(str, parts) if node.conversion in (-1, ord("s")) and not node.format_spec else None
            case ast.Compare(ops=[ast.In() | ast.NotIn() as sign]) if parts[1] == Outside("os.environ"):
                is_set = self.observer.has_variable(parts[0])
                return is_set if isinstance(sign, ast.In) else computed(operator.not_, [is_set])
            case ast.Compare():
                return computed(OPERATORS[type(node.ops[0])], parts) if len(node.ops) == 1 else None
            case ast.BinOp() | ast.UnaryOp():
                return self._operate(node.op, parts)
        return self._lose(*parts)

    def _operate(self, operation: ast.AST, parts: list[Any]) -> Any:
        value = computed(OPERATORS[type(operation)], parts) if type(operation) in OPERATORS else None
        is_text = isinstance(parts[0], Known) and isinstance(parts[0].value, str)
        if value is None and not is_text and not isinstance(operation, ast.Not):
            for part in parts:
                self._lose_contents(part)
        return value

    def _lose_contents(self, value: Any) -> None:
        """What it holds goes somewhere unknown, and it stays as it is."""
        self.forget(*((*value.keys, *(value.items or ())) if isinstance(value, Box) else [value]))

    def decide(self, test: ast.expr, value: Any) -> bool | None:
        """Which way a condition goes, if that is certain."""
        truth = decided(value) if not self.out_of_order or never_changes(test) else None
        if truth is not None and isinstance(value, Known) and value.origin:
            self.branched_on_input = True
        return truth

    def _either(self, node: ast.IfExp, scope: Scope) -> Any:
        truth = self.decide(node.test, self._value(node.test, scope))
        if truth is not None:
            return self._value(node.body if truth else node.orelse, scope)
        with self.maybe():
            options = [self._value(each, scope) for each in (node.body, node.orelse)]
        return self.one_of(options)

    def _short_circuit(self, operands: Sequence[ast.expr], stops_at: bool, scope: Scope) -> Any:
        for place, operand in enumerate(operands[:-1]):
            value = self._value(operand, scope)
            truth = self.decide(operand, value)
            if truth is stops_at:
                return value
            if truth is None:
                with self.maybe():
                    rest = [self._value(each, scope) for each in operands[place + 1 :]]
                likely = computed(functools.partial(_first_that_is, stops_at), [value, *rest])
                return likely if isinstance(likely, Known | ByRank) else self._lose(value, *rest)
        return self._value(operands[-1], scope)

    def _spread(self, nodes: Sequence[ast.expr], scope: Scope) -> tuple[list[Any], bool]:
        """The values of a list's or a call's items, and whether their number is known."""
        values: list[Any] = []
        complete = True
        for node in nodes:
            value = self._value(node.value if isinstance(node, ast.Starred) else node, scope)
            items = self._items(value) if isinstance(node, ast.Starred) else [value]
            complete = complete and items is not None
            values += items or ()
        return values, complete

    def _items(self, value: Any, most: int = MOST_ITEMS) -> list[Any] | None:
        """What a loop over it gives."""
        is_in_order = isinstance(value, Box) and value.kind in (list, tuple) and not value.exposed
        if is_in_order and value.items is not None and len(value.items) <= most:
            return list(value.items)
        self._lose_contents(value)
        return None

    def _comprehension(self, node: _Comprehension, scope: Scope) -> Any:
        first = node.generators[0]
        if not isinstance(node, ast.GeneratorExp):
            self.iterated.add(first.iter)
        is_plain = isinstance(node, ast.ListComp) and len(node.generators) == 1 and not first.ifs
        items = self._items(self._value(first.iter, scope), MOST_ITEMS if is_plain and not self.out_of_order else -1)
        inner = self.new_scope({}, scope)
        inner.declared = {
            each.target.id: scope.declared.get(each.target.id, scope)
            for each in ast.walk(node)
            if isinstance(each, ast.NamedExpr)
        }
        if items is not None and isinstance(node, ast.ListComp) and self.spend(len(items)):
            results = []
            for item in items:
                self._assign(first.target, item, inner)
                results.append(self._value(node.elt, inner))
            return Box(list, results)
        self.forget(*items or ())
        with self.any_number_of_times():
            for loop in node.generators:
                if loop is not first:
                    self._lose_contents(self._value(loop.iter, inner))
                self._assign(loop.target, None, inner)
                for condition in loop.ifs:
                    self._value(condition, inner)
            results = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
            return self._lose(*(self._value(each, inner) for each in results))

    @abc.abstractmethod
    def spend(self, steps: int) -> bool: ...

    def _item(self, owner: Any, key: Any) -> Any:
        if isinstance(owner, Outside):
            return self.observer.item(owner, key)
        if not isinstance(owner, Box):
            return computed(operator.getitem, [owner, key]) or self._lose(owner, key)
        if owner.items is None or (owner.kind is dict and owner.exposed):
            return None
        if owner.kind is dict and isinstance(key, Known) and all(isinstance(each, Known) for each in owner.keys):
            found = [item for each, item in zip(owner.keys, owner.items, strict=True) if each.value == key.value]
            if found and isinstance(found[-1], Known):
                self.forget(*(() if key.certain else owner.items))
                return doubted(found[-1])  # a table of settings is too easily changed from afar
        elif isinstance(key, Known) and key.certain and owner.kind is not dict and not self.out_of_order:
            if type(key.value) is int and -len(owner.items) <= key.value < len(owner.items):
                return doubted(owner.items[key.value]) if owner.exposed else owner.items[key.value]
            if isinstance(key.value, slice) and computed(operator.getitem, [Known(""), key]):
                return Box(owner.kind, owner.items[key.value], exposed=owner.exposed)
        self._lose_contents(owner)
        value = computed(operator.getitem, [owner, key])
        return None if isinstance(value, Box) else value

    def attribute(self, owner: Any, name: str) -> Any:
        if name in ("__name__", "__doc__", "__version__") and not isinstance(owner, Scope):
            return None
        match owner:
            case Outside():
                return self.observer.named(f"{owner.name}.{name}")
            case Scope(of_class=None) if name in owner.names:
                return owner.get(name)
            case Scope(of_class=None) if "__file__" in owner.names or owner.folders:
                self.forget(owner.names.get("__getattr__"), owner if name == "__dict__" else None)
                return Outside(UNREAD + name)
            case Scope() if name in owner.names:
                return owner.get(name)
            case Scope(of_class=OwnClass() as kind):
                return self.member(kind, name, owner)
            case OwnClass():
                return self.member(owner, name, None)
            case Known(value=PurePosixPath()) if name in ("parent", "parents", "name", "stem", "suffix"):
                return computed(lambda path: tuple(path.parents) if name == "parents" else getattr(path, name), [owner])
            case Known(value=Device()) | ByRank(values=(Device(), *_)) if name in ("type", "index"):
                return computed(lambda device: getattr(device, name), [owner])
            case Member(owner=Made()):
                return Member(owner.owner, name)
            case Member() | Own():
                self.forget(owner)
                return Member(None, name)
        return Member(owner, name)

    def member(self, kind: OwnClass, name: str, instance: Scope | None, lineage: list[OwnClass] | None = None) -> Any:
        is_private = name.startswith("__") and not name.endswith("__")
        if is_private and kind.base:  # Python gives each class a name of its own for it
            return self._lose(kind, instance)
        for ancestor in kind.lineage if lineage is None else lineage:
            if name not in ancestor.members.names:
                continue
            found = ancestor.members.names[name]
            if isinstance(found, Own):
                method = bound(found, instance, kind)
                return self.call_own(method, [], {}) if found.binding == "property" and instance else method
            if not isinstance(found, Known):
                return self._lose(found)  # a descriptor, perhaps
            # A base such as Enum makes something else of a constant, and a dataclass only takes it as a default.
            is_plain = not (kind.outside_bases or (instance and instance.exposed))
            return doubted(found) if is_plain else None
        return Member(instance, name) if instance else self._lose(kind)

    def _assign(self, target: ast.expr | None, value: Any, scope: Scope) -> None:
        match target:
            case ast.Name():
                self.bind(scope.declared.get(target.id, scope), target.id, value)
            case ast.Tuple() | ast.List():
                items = self._items(value)
                if items is None or len(items) != len(target.elts) or ast.Starred in map(type, target.elts):
                    self.forget(*items or ())
                    items = [None] * len(target.elts)
                for each, item in zip(target.elts, items, strict=True):
                    self._assign(each, item, scope)
            case ast.Starred():
                self._assign(target.value, None, scope)
            case ast.Attribute():
                self._assign_attribute(self._value(target.value, scope), target.attr, value)
            case ast.Subscript():
                owner, key = self._value(target.value, scope), self._value(target.slice, scope)
                if isinstance(owner, Outside):
                    self.observer.store_item(owner, key, value)
                else:
                    self.change(owner)
                    self.forget(key, value)

    def _assign_attribute(self, owner: Any, name: str, value: Any) -> None:
        if isinstance(owner, Outside):
            self.observer.store(f"{owner.name}.{name}", value)
        elif isinstance(owner, Scope) and not name.startswith("__") and not _may_have_a_setter(owner, name):
            self.bind(owner, name, value)
        elif isinstance(owner, OwnClass):
            self.forget(owner.members.names.get(name), value)
            self.bind(owner.members, name, None)
        else:
            self.forget(owner, value)

    def change(self, value: Any) -> None:
        """It is changed in place, in a way that is not followed."""
        self.forget(value)
        if isinstance(value, Box):
            value.items = None
