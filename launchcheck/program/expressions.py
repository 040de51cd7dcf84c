"""Follows an expression to its value, and what an assignment does with it."""

import abc
import ast
import builtins
import functools
import operator
from collections.abc import Sequence
from typing import Any

from launchcheck.program.access import Access
from launchcheck.program.folding import OPERATORS, computed, decided
from launchcheck.program.harmless import Effect
from launchcheck.program.syntax import never_changes
from launchcheck.program.values import (
    MOST_ITEMS,
    ByRank,
    Container,
    External,
    Function,
    Known,
    Scope,
    unread,
)

_CONTAINER_TYPES = {ast.List: list, ast.Tuple: tuple, ast.Set: set}
_Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
_Display = ast.List | ast.Tuple | ast.Set | ast.Dict | _Comprehension


def _first_that_is(truth: bool, *operands: Any) -> Any:
    return next((each for each in operands if bool(each) is truth), operands[-1])


class Expressions(Access):
    @abc.abstractmethod
    def spend(self, steps: int) -> bool:
        """Counts steps against the budget. False once it is used up."""

    @abc.abstractmethod
    def _call(self, node: ast.Call, scope: Scope) -> Any: ...

    @abc.abstractmethod
    def _function(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda, scope: Scope) -> Function: ...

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
            case ast.Lambda():
                return self._function(node, scope)
            case ast.NamedExpr():
                value = self._value(node.value, scope)
                self._assign(node.target, value, scope)
                return value
        if isinstance(node, _Display):
            return self._display(node, scope)
        return self._operation(node, scope)

    def _values(self, nodes: Sequence[ast.AST | None], scope: Scope) -> list[Any]:
        return [self._value(each, scope) for each in nodes]

    def _display(self, node: _Display, scope: Scope) -> Any:
        """A container that is written out, or a comprehension."""
        match node:
            case ast.List() | ast.Tuple() | ast.Set():
                return self._sequence(node, scope)
            case ast.Dict():
                return self._dict(node, scope)
        return self._comprehension(node, scope)

    def _sequence(self, node: ast.List | ast.Tuple | ast.Set, scope: Scope) -> Any:
        items, complete = self._spread(node.elts, scope)
        if complete and len(items) <= MOST_ITEMS:
            return Container(_CONTAINER_TYPES[type(node)], items)
        return self.unknown_from(*items)

    def _dict(self, node: ast.Dict, scope: Scope) -> Any:
        in_order = self._values([each for pair in zip(node.keys, node.values, strict=True) for each in pair], scope)
        keys, items = in_order[::2], in_order[1::2]
        unpacks_another = None in node.keys
        if unpacks_another or len(items) > MOST_ITEMS:
            return self.unknown_from(*keys, *items)
        return Container(dict, items, keys)

    def _name(self, name: str, scope: Scope) -> Any:
        if holder := scope.holder(name):
            return self.look_up(holder, name)
        if name == "__path__":  # a package may change where its modules are found
            self.record_effect(Effect.ANYTHING, name)
        if hasattr(builtins, name):
            return External(name)
        return unread(name) if self.out_of_order else None  # a callback's names may be defined later

    def _operation(self, node: ast.AST, scope: Scope) -> Any:
        """An expression that evaluates all its operands and then combines them."""
        if isinstance(node, ast.Slice):  # an omitted bound is None, and keeps its position
            return computed(slice, self._values((node.lower, node.upper, node.step), scope))
        if isinstance(node, ast.Compare) and len(node.ops) > 1:  # in a < b < c, c is evaluated only if a < b
            self._values((node.left, node.comparators[0]), scope)
            with self.maybe():
                self._values(node.comparators[1:], scope)
            return None
        operands = [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]
        return self._combine(node, self._values(operands, scope))

    def _combine(self, node: ast.AST, parts: list[Any]) -> Any:
        match node:
            case ast.JoinedStr():
                return computed(lambda *texts: "".join(texts), parts)
            case ast.FormattedValue():
                return computed(str, parts) if node.conversion in (-1, ord("s")) and not node.format_spec else None
            case ast.Compare(ops=[ast.In() | ast.NotIn() as sign]) if parts[1] == External("os.environ"):
                is_set = self.observer.has_variable(parts[0])
                return is_set if isinstance(sign, ast.In) else computed(operator.not_, [is_set])
            case ast.Compare():
                self.observer.see_comparison(parts)
                return computed(OPERATORS[type(node.ops[0])], parts)
            case ast.BinOp(op=ast.Mod()):
                self.observer.see_remainder(node.left, parts[1])
                return self._operate(node.op, parts)
            case ast.BinOp() | ast.UnaryOp():
                return self._operate(node.op, parts)
        return self.unknown_from(*parts)

    def _operate(self, operation: ast.AST, parts: list[Any]) -> Any:
        value = computed(OPERATORS[type(operation)], parts) if type(operation) in OPERATORS else None
        is_text = isinstance(parts[0], Known) and isinstance(parts[0].value, str)
        if value is None and not is_text and not isinstance(operation, ast.Not):
            for part in parts:
                self.escape_contents(part)
        return value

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
        with self.maybe(), self.behind(node.test):
            options = self._values((node.body, node.orelse), scope)
        return self.one_of(options)

    def _short_circuit(self, operands: Sequence[ast.expr], stops_at: bool, scope: Scope) -> Any:
        for place, operand in enumerate(operands[:-1]):
            value = self._value(operand, scope)
            truth = self.decide(operand, value)
            if truth is stops_at:
                return value
            if truth is None:
                with self.maybe():
                    rest = self._values(operands[place + 1 :], scope)
                likely = computed(functools.partial(_first_that_is, stops_at), [value, *rest])
                return likely if isinstance(likely, Known | ByRank) else self.unknown_from(value, *rest)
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
        is_in_order = isinstance(value, Container) and value.kind in (list, tuple) and not value.escaped
        if is_in_order and value.items is not None and len(value.items) <= most:
            return list(value.items)
        self.escape_contents(value)
        return None

    def _comprehension(self, node: _Comprehension, scope: Scope) -> Any:
        first = node.generators[0]
        if not isinstance(node, ast.GeneratorExp):
            self.iterated.add(first.iter)
        iterable, inner = self._value(first.iter, scope), self._comprehension_scope(node, scope)
        if isinstance(node, ast.ListComp) and len(node.generators) == 1 and not first.ifs:
            items = self._items_to_unroll(iterable, MOST_ITEMS)
            if items is not None and self.spend(len(items)):
                results = []
                for item in items:
                    self._assign(first.target, item, inner)
                    results.append(self._value(node.elt, inner))
                return Container(list, results)
            self.escape(*items or ())
        else:
            self.escape_contents(iterable)
        return self._comprehension_of_unknown_items(node, inner)

    def _comprehension_scope(self, node: _Comprehension, outer: Scope) -> Scope:
        """Its loop variables are its own, but `:=` assigns in the enclosing scope."""
        inner = self.new_scope({}, outer.for_inner_scopes)
        assigned = [each.target.id for each in ast.walk(node) if isinstance(each, ast.NamedExpr)]
        inner.declared = {name: outer.declared.get(name, outer) for name in assigned}
        return inner

    def _comprehension_of_unknown_items(self, node: _Comprehension, inner: Scope) -> Any:
        runs_later = isinstance(node, ast.GeneratorExp) and node not in self.iterated
        with self.at_any_time() if runs_later else self.any_number_of_times():
            for loop in node.generators:
                if loop is not node.generators[0]:  # the first iterable has been evaluated in the enclosing scope
                    self.escape_contents(self._value(loop.iter, inner))
                self._assign(loop.target, None, inner)
                self._values(loop.ifs, inner)
            results = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
            return self.unknown_from(*self._values(results, inner))

    def _items_to_unroll(self, iterable: Any, most: int) -> list[Any] | None:
        """None inside another loop or a callback, where the iterable may differ each time."""
        if self.out_of_order:
            self.escape_contents(iterable)
            return None
        return self._items(iterable, most)

    def _assign(self, target: ast.expr | None, value: Any, scope: Scope) -> None:
        match target:
            case ast.Name():
                self.bind(scope.declared.get(target.id, scope), target.id, value)
            case ast.Tuple() | ast.List():
                self._unpack(target.elts, value, scope)
            case ast.Starred():
                self._assign(target.value, None, scope)
            case ast.Attribute():
                self.assign_attribute(self._value(target.value, scope), target.attr, value)
            case ast.Subscript():
                self._assign_item(self._value(target.value, scope), self._value(target.slice, scope), value)

    def _unpack(self, targets: Sequence[ast.expr], value: Any, scope: Scope) -> None:
        items = self._items(value)
        if items is None or len(items) != len(targets) or ast.Starred in map(type, targets):
            self.escape(*items or ())
            items = [None for _ in targets]
        for target, item in zip(targets, items, strict=True):
            self._assign(target, item, scope)
