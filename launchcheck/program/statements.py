"""Walks statements in the order that they would run. What lies behind an open condition is walked as uncertain."""

import abc
import ast
import contextlib
from collections.abc import Sequence
from enum import Enum
from typing import Any

from launchcheck.model.program import Use
from launchcheck.program.certainty import ProgramEnded
from launchcheck.program.expressions import Expressions
from launchcheck.program.harmless import Effect, is_harmless_manager
from launchcheck.program.syntax import (
    expects_missing_files,
    is_for_ctrl_c,
    lets_errors_through,
    never_changes,
    own_nodes,
    raises_ctrl_c,
    suppresses_missing_files,
)
from launchcheck.program.values import Container, External, ExternalObject, Known, Scope

_MOST_ROUNDS = 4  # of a loop that is walked round by round


class Flow(Enum):
    GOES_ON = "goes on"
    MAY_LEAVE = "may leave"  # by return, break or continue
    LEAVES = "leaves"
    FAILS = "fails"  # by raise


def _either(flows: Sequence[Flow]) -> Flow:
    """A branch that raises is ignored: the job fails in that case too, unless a `try` makes it all uncertain."""
    left = set(flows) - {Flow.FAILS}
    if not left:
        return Flow.FAILS
    return left.pop() if len(left) == 1 else Flow.MAY_LEAVE


def declare(node: ast.Global | ast.Nonlocal, scope: Scope) -> None:
    outer = scope.parent or scope
    for name in node.names:
        if isinstance(node, ast.Global):
            scope.declared[name] = scope.module
        else:
            scope.declared[name] = outer.holder(name) or outer


class Statements(Expressions):
    returned: list[Any]  # by the function that is being walked
    uses: list[Use]  # all that has been recorded so far

    @abc.abstractmethod
    def _define(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef, scope: Scope) -> Any: ...

    @abc.abstractmethod
    def _import(self, node: ast.Import | ast.ImportFrom, scope: Scope) -> None: ...

    @abc.abstractmethod
    def make_uncertain(self, since: int) -> None:
        """Makes the uses from this index on, and all imports, uncertain."""

    def _block(self, body: Sequence[ast.stmt], scope: Scope) -> Flow:
        result = Flow.GOES_ON
        with contextlib.ExitStack() as rest:
            for node in body:
                self.spend(1)
                self.line = node.lineno
                flow = self._statement(node, scope)
                if flow is Flow.LEAVES or flow is Flow.FAILS:
                    return flow if result is Flow.GOES_ON else Flow.LEAVES
                if flow is Flow.MAY_LEAVE and result is Flow.GOES_ON:
                    result = flow
                    rest.enter_context(self.maybe())
        return result

    def _statement(self, node: ast.stmt, scope: Scope) -> Flow:
        match node:
            case ast.If():
                return self._choose(node, scope)
            case ast.For() | ast.AsyncFor():
                return self._for(node, scope)
            case ast.While():
                return self._while(node, scope)
            case ast.With() | ast.AsyncWith():
                return self._with(node, scope)
            case ast.Try():
                return self._try(node, scope)
            case ast.Return():
                self.returned.append(self._value(node.value, scope))
                return Flow.LEAVES
            case ast.Break() | ast.Continue():
                return Flow.LEAVES
            case ast.Raise():
                self.escape(self._value(node.exc, scope))
                if raises_ctrl_c(node):  # the handlers for that are not walked
                    self.end(may_succeed=True)
                return Flow.FAILS
            case ast.Match():
                return self._match(node, scope)
        self._simple(node, scope)
        return Flow.GOES_ON

    def _simple(self, node: ast.stmt, scope: Scope) -> None:
        match node:
            case ast.Expr():
                self._value(node.value, scope)
            case ast.Assert():
                self._assert(node, scope)
            case ast.Assign() | ast.AnnAssign() | ast.AugAssign():
                self._assignment(node, scope)
            case ast.Delete():
                for target in node.targets:
                    self._delete(target, scope)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                self.bind(scope.declared.get(node.name, scope), node.name, self._define(node, scope))
            case ast.Import() | ast.ImportFrom():
                self._import(node, scope)
            case ast.Global() | ast.Nonlocal():
                declare(node, scope)
            case ast.Pass():
                pass
            case _:
                self.record_effect(Effect.ANYTHING, "a statement of a newer Python")

    def _assert(self, node: ast.Assert, scope: Scope) -> None:
        self.asserted = node.test
        with self.maybe() if self.skips_asserts else contextlib.nullcontext():
            self._value(node.test, scope)

    def _assignment(self, node: ast.Assign | ast.AnnAssign | ast.AugAssign, scope: Scope) -> None:
        match node:
            case ast.Assign():
                value = self._value(node.value, scope)
                for target in node.targets:
                    self._assign(target, value, scope)
            case ast.AnnAssign() if node.value:
                self._assign(node.target, self._value(node.value, scope), scope)
            case ast.AugAssign():
                before, operand = self._value(node.target, scope), self._value(node.value, scope)
                if isinstance(before, Container) and before.kind is not tuple:
                    self.change(before)
                elif (
                    isinstance(before, Scope) and before.of_class is None
                ):  # as in `options = vars(args); options |= …`
                    self.patch(before)
                self._assign(node.target, self._operate(node.op, [before, operand]), scope)

    def _delete(self, target: ast.expr, scope: Scope) -> None:
        if not isinstance(target, ast.Subscript):
            self._assign(target, None, scope)
            return
        owner, key = self._value(target.value, scope), self._value(target.slice, scope)
        # No variable can hold None, so that stands for one that is not set.
        self._assign_item(owner, key, Known(None) if owner == External("os.environ") else None)

    def _choose(self, node: ast.If, scope: Scope) -> Flow:
        truth = self.decide(node.test, self._value(node.test, scope))
        if truth is None:
            with self.behind(node.test):
                return self._one_of_the_blocks([node.body, node.orelse], scope)
        if self.gap is None or never_changes(node.test):
            return self._block(node.body if truth else node.orelse, scope)
        with self.expected(), self.maybe():
            return self._block(node.body if truth else node.orelse, scope)

    def _one_of_the_blocks(self, blocks: Sequence[Sequence[ast.stmt]], scope: Scope) -> Flow:
        alternatives, flows = [], []
        for block in blocks:
            with self.alternative() as changes:
                flows.append(self._block(block, scope))
            alternatives.append(changes)
        self.join(alternatives)
        return _either(flows)

    def _match(self, node: ast.Match, scope: Scope) -> Flow:
        self.escape(self._value(node.subject, scope))
        for case in node.cases:
            for part in ast.walk(case.pattern):
                if name := getattr(part, "name", None) or getattr(part, "rest", None):
                    self.escape(scope.names.get(name))
                    self.bind(scope, name, None)
            with self.maybe():
                self._value(case.guard, scope)
        return self._one_of_the_blocks([*(case.body for case in node.cases), []], scope)

    def _for(self, node: ast.For | ast.AsyncFor, scope: Scope) -> Flow:
        self.iterated.add(node.iter)
        over = self._value(node.iter, scope)
        items = self._items_to_unroll(over, _MOST_ROUNDS)
        jumps = items and any(isinstance(each, ast.Break | ast.Continue | ast.Return) for each in own_nodes(node.body))
        if items is not None and not jumps and self.spend(len(items)):
            for item in items:
                self._assign(node.target, item, scope)
                self._block(node.body, scope)
                if over.items is None:  # the body has changed the list, so there may be fewer rounds or more
                    break
            else:
                return self._block(node.orelse, scope)
        self.escape(*items or ())
        returns = len(self.returned)
        with self.any_number_of_times():
            self._assign(node.target, None, scope)
            self._block(node.body, scope)
        return self._after_loop(node.orelse, returns, scope)

    def _while(self, node: ast.While, scope: Scope) -> Flow:
        returns = len(self.returned)
        with self.any_number_of_times():
            self._value(node.test, scope)
            self._block(node.body, scope)
        self.record_effect(Effect.FILES, "a while loop")  # it may wait for another process
        is_endless = isinstance(node.test, ast.Constant) and node.test.value and len(self.returned) == returns
        if is_endless and not self.out_of_order and ast.Break not in map(type, own_nodes(node.body)):
            self.end(may_succeed=True)
        return self._after_loop(node.orelse, returns, scope)

    def _after_loop(self, orelse: Sequence[ast.stmt], returns_before: int, scope: Scope) -> Flow:
        flow = self._one_of_the_blocks([orelse, []], scope)
        return Flow.MAY_LEAVE if len(self.returned) > returns_before else flow

    def _with(self, node: ast.With | ast.AsyncWith, scope: Scope) -> Flow:
        for place, item in enumerate(node.items):
            manager = self._value(item.context_expr, scope)
            self.observer.enter(manager)
            entered = manager if isinstance(manager, ExternalObject) else self.unknown_from(manager)
            self._assign(item.optional_vars, entered, scope)
            if not (isinstance(manager, ExternalObject) and is_harmless_manager(manager.maker)):
                # It may swallow or prevent an error in the body, or in the managers after it.
                rest = ast.copy_location(ast.With(node.items[place + 1 :], node.body), node)
                is_optional = suppresses_missing_files(item.context_expr)
                with self.catching(missing_files=True) if is_optional else contextlib.nullcontext():
                    return self._one_of_the_blocks([[rest], []], scope)
        return self._block(node.body, scope)

    def _try(self, node: ast.Try, scope: Scope) -> Flow:
        uses_before, is_transparent = len(self.uses), lets_errors_through(node)
        try:
            with contextlib.nullcontext() if is_transparent else self.catching(expects_missing_files(node)):
                flow = self._block([*node.body, *node.orelse], scope)
        except ProgramEnded:
            self._clean_up(node, scope, uses_before)
            raise
        handled, last = self._clean_up(node, scope, uses_before)
        if last is not Flow.GOES_ON:
            return Flow.MAY_LEAVE
        return flow if is_transparent else _either([flow, *handled])

    def _clean_up(self, node: ast.Try, scope: Scope, uses_before: int) -> tuple[list[Flow], Flow]:
        """The handlers and the `finally`. If they may exit, an error in the body need not fail the job."""
        before, flows = (self.gap, self.may_have_ended), []
        with self.any_number_of_times():  # they see the names as they were at any point of the body
            for handler in node.handlers:
                if is_for_ctrl_c(handler):
                    continue
                if handler.name:
                    self.bind(scope, handler.name, None)
                flows.append(self._block(handler.body, scope))
            last = self._block(node.finalbody, scope)
        if before != (self.gap, self.may_have_ended):
            self.make_uncertain(uses_before)
        return flows, last
