"""Follows lists, branches, loops and functions. Where a condition is not known, it follows every branch."""

import abc
import contextlib
import time
from collections.abc import Callable, Iterator, Sequence

from launchcheck.model.plan import UNKNOWN
from launchcheck.plan.context import Context, unknown
from launchcheck.plan.shell import patterns
from launchcheck.plan.shell.arithmetic import calculate
from launchcheck.plan.shell.conditions import negated
from launchcheck.plan.shell.state import FUNCTION, State, any_words
from launchcheck.plan.shell.syntax import Node, text_of
from launchcheck.plan.shell.words import Words

Status = bool | None  # whether a command succeeds; None when only running it would tell
_MOST_ITERATIONS = 64
_STEPS_FOR_LOOPS = 3_000  # after these, loops and calls are no longer followed one by one
_STEPS_FOR_CALLS = 30_000


class Jump(Exception):
    """exit, fail (an exit that is no success), return, break or continue."""


class OutOfTime(Exception):
    pass


class Flow(Words):
    def __init__(self, context: Context) -> None:
        self.state = State(context)
        self.status: Status = True
        self.steps = 0
        # What surrounds the present line: maybe, loop, tested (its status is), background, pipe.
        self.around: list[str] = []
        self.may_have_jumped: set[str] = set()
        self.output: list[str] | None = None  # inside $(…)

    @abc.abstractmethod
    def _simple(self, node: Node) -> Status: ...

    @abc.abstractmethod
    def _not_followed(self, node: Node) -> None: ...

    @property
    def is_conditional(self) -> bool:
        return "maybe" in self.around or bool(self.may_have_jumped)

    @property
    def may_call(self) -> bool:
        return self.steps < _STEPS_FOR_CALLS and len(self.around) < 40

    @contextlib.contextmanager
    def within(self, *kinds: str) -> Iterator[None]:
        self.around += kinds
        try:
            yield
        finally:
            del self.around[len(self.around) - len(kinds) :]

    def block(self, nodes: Sequence[Node]) -> Status:
        """`nodes` may hold the separators and keywords between the statements."""
        for node, following in zip(nodes, [*nodes[1:], None], strict=False):
            if not node.is_named or node.type == "comment":
                continue
            if following is not None and following.type == "&":
                self.subshell(lambda node=node: self.statement(node), "background")  # type: ignore[misc]
                self.status = True
            else:
                self.status = self.statement(node)
        return self.status

    def statement(self, node: Node) -> Status:
        self.steps += 1
        if time.monotonic() > self.state.context.deadline:
            raise OutOfTime
        if node.text.startswith(b"((") and node.type in ("compound_statement", "test_command", "command"):
            number = calculate(self.in_quotes(text_of(node)[2:-2]), self.state)
            return None if number is None else number != 0
        match node.type:
            case "list":
                return self._list(node)
            case "pipeline":
                return self._pipeline(node)
            case "negated_command":
                with self.within("tested"):
                    return negated(self.block(node.children))
            case "compound_statement" | "do_group" | "program":
                return self.block(node.children)
            case "subshell":
                return self.subshell(lambda: self.block(node.children), "subshell")
        return self._control_statement(node)

    def _control_statement(self, node: Node) -> Status:
        """A branch, a loop or a function's definition. What is none of these is a simple statement."""
        match node.type:
            case "if_statement" | "elif_clause":
                return self._if(node, [each for each in node.children if each.type in ("elif_clause", "else_clause")])
            case "case_statement":
                items = [each for each in node.children if each.type == "case_item"]
                return self._case(self.value(node.child_by_field_name("value")), items)
            case "for_statement":
                return self._for(node)
            case "while_statement" | "c_style_for_statement":
                return self._while(node)
            case "function_definition":
                self.define(text_of(node.child_by_field_name("name")), node.child_by_field_name("body"))
                return True
        return self._simple(node)

    def _pipeline(self, node: Node) -> Status:
        # The parts start together, so tee's file is there for those in front of it too.
        for part in sorted(node.named_children, key=lambda part: not part.text.startswith(b"tee ")):
            self.subshell(lambda part=part: self.statement(part), "pipe")  # type: ignore[misc]
        self.print(None)
        return None

    def define(self, name: str, body: Node) -> None:
        self.state.put((FUNCTION, name), body)

    def print(self, text: str | None) -> None:
        if self.output is not None:
            self.output.append(unknown("output") if text is None or "maybe" in self.around[-1:] else text)

    def subshell(self, work: Callable[[], Status], *kinds: str) -> Status:
        jumped, exports_all = set(self.may_have_jumped), self.state.exports_all
        try:
            with self.state.branch(), self.within(*kinds):
                status = work()
            return status if self.may_have_jumped == jumped else None
        except Jump:
            return None
        finally:
            self.may_have_jumped, self.state.exports_all = jumped, exports_all

    def one_of(self, *ways: Callable[[], object]) -> Status:
        changes, jumps = [], []
        for way in ways:
            try:
                with self.state.branch() as changed, self.within("maybe"):
                    way()
            except Jump as jump:
                jumps.append(str(jump))
                if str(jump) in ("exit", "fail"):  # nothing that follows sees its changes
                    continue
            changes.append(changed)
        self.state.join(changes)
        # A way on which the script fails does not count: the job has not run then either.
        self.may_have_jumped |= set(jumps) - {"fail"}
        if len(jumps) == len(ways):
            raise Jump(next((each for each in jumps if each not in ("exit", "fail")), jumps[0]))
        return None

    def until(self, kinds: Sequence[str], work: Callable[[], Status]) -> tuple[Status, str | None]:
        """Runs a function's or a loop's body, which these jumps leave. Also returns the jump that did."""
        outer, status, ended_by = self.may_have_jumped & set(kinds), None, None
        self.may_have_jumped -= set(kinds)
        try:
            with self.state.branch() as changes:
                status = work()
        except Jump as jump:
            ended_by = str(jump)
        open_ones = self.may_have_jumped & set(kinds)
        if open_ones:
            self.state.join([changes], may_stop_halfway=True)
        else:
            self.state.keep(changes)
        self.may_have_jumped = (self.may_have_jumped - open_ones) | outer
        if ended_by and ended_by not in kinds:
            if not open_ones:
                raise Jump(ended_by)
            self.may_have_jumped |= {ended_by} - {"fail"}
        return (None, "perhaps") if open_ones else (status, ended_by)

    def _list(self, node: Node) -> Status:
        left, right = node.named_children[0], node.named_children[-1]
        goes_on_if = any(each.type == "&&" for each in node.children)
        with self.within("tested"):
            self.status = status = self.statement(left)
        if status is not None:
            return self.statement(right) if status == goes_on_if else status

        def second() -> None:
            self.status = goes_on_if
            self.statement(right)

        # After a command that only looks, or before a last assignment, && is a choice. Elsewhere it says to stop on failure.
        only_assigns = right.type in ("variable_assignment", "declaration_command") and node.parent.type != "list"
        if goes_on_if and self.is_meant_to_succeed(left) and not only_assigns:
            second()
            return None
        return self.one_of(second, lambda: None)

    @abc.abstractmethod
    def is_meant_to_succeed(self, node: Node) -> bool: ...

    def _if(self, node: Node, others: Sequence[Node]) -> Status:
        if node.type == "else_clause":
            return self.block(node.children)
        own = [each for each in node.children if each.type not in ("elif_clause", "else_clause")]
        then = next((place for place, each in enumerate(own) if each.type == "then"), len(own))
        with self.within("tested"):
            status = self.block(own[:then])

        def otherwise() -> Status:
            return self._if(others[0], others[1:]) if others else True

        if status is None:
            return self.one_of(lambda: self.block(own[then:]), otherwise)
        return self.block(own[then:]) if status else otherwise()

    def _case(self, subject: str, items: Sequence[Node]) -> Status:
        ways: list[Callable[[], object]] = []
        for item in items:
            outcomes = [patterns.matches(subject, self.pattern(each)) for each in item.children_by_field_name("value")]
            body = item.children[next((at for at, each in enumerate(item.children) if each.type == ")"), 0) :]
            if any(each.type in (";&", ";;&") for each in body):
                self._not_followed(item)
            matches, is_open = True in outcomes, None in outcomes
            if matches and not ways:
                return self.block(body)
            if matches or is_open:
                ways.append(lambda body=body: self.block(body))  # type: ignore[misc]
            if matches:
                return self.one_of(*ways)
        return self.one_of(*ways, lambda: None) if ways else True

    def _iteration(self, body: Node) -> str | None:
        with self.within("loop"):
            return self.until(("break",), lambda: self.until(("continue",), lambda: self.statement(body))[0])[1]

    def _any_iterations(self, one_iteration: Callable[[], object]) -> Status:
        """The second iteration sees as unknown what the first may have changed."""
        for _ in range(2 if self.steps < _STEPS_FOR_CALLS else 1):
            self.one_of(one_iteration, lambda: None)
        return None

    def _for(self, node: Node) -> Status:
        name, body = text_of(node.child_by_field_name("variable")), node.child_by_field_name("body")
        has_list = any(each.type == "in" for each in node.children)
        words = [word for each in node.children_by_field_name("value") for word in self.fields(each)]
        for count, word in enumerate(words if has_list else self.state.arguments[1:]):
            is_open = UNKNOWN in word or node.children[0].type == "select"
            if is_open or count >= _MOST_ITERATIONS or self.steps > _STEPS_FOR_LOOPS:
                break
            self.state.assign(name, word)
            if ended_by := self._iteration(body):
                if ended_by == "break":
                    return None
                break
        else:
            return None
        self.state.assign(name, unknown(name))
        return self._any_iterations(lambda: self._iteration(body))

    def _while(self, node: Node) -> Status:
        body, goes_on_if = node.child_by_field_name("body"), node.children[0].type != "until"
        start, tests, step = (node.children_by_field_name(name) for name in ("initializer", "condition", "update"))

        def arithmetic(parts: Sequence[Node]) -> Status:
            numbers = [calculate(self.in_quotes(text_of(each)), self.state) for each in parts if each.is_named]
            return True if not numbers else None if numbers[-1] is None else numbers[-1] != 0

        def condition() -> Status:
            with self.within("tested", "loop", "waiting"):
                return self.block(tests) if node.type == "while_statement" else arithmetic(tests)

        def one_iteration() -> str | None:
            ended_by = self._iteration(body)
            arithmetic(step)
            return ended_by

        arithmetic(start)
        for _ in range(_MOST_ITERATIONS):
            status = condition()
            if status is not None and status != goes_on_if:
                return True
            ended_by = "perhaps" if status is None or self.steps > _STEPS_FOR_LOOPS else one_iteration()
            if ended_by == "break":
                return None
            if ended_by:
                break
        return self._any_iterations(lambda: (one_iteration(), condition()))

    def output_of(self, node: Node) -> str:
        outer, self.output = self.output, []
        self.subshell(lambda: self.block(node.children), "tested")
        text, self.output = "".join(self.output).rstrip("\n"), outer
        is_read = any(each.type == "file_redirect" for each in node.children)  # $(< file)
        return (any_words() if is_read else unknown(text_of(node))) if is_read or unknown("output") in text else text
