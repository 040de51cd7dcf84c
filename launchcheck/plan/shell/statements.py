"""Takes a simple statement apart: its assignments, its redirections and the words of its command."""

import abc
import os
import re
from collections.abc import Iterator, Sequence

from launchcheck.plan.context import Context
from launchcheck.plan.doubts import names_a_pipe
from launchcheck.plan.shell import environments
from launchcheck.plan.shell.conditions import holds
from launchcheck.plan.shell.effects import is_a_log
from launchcheck.plan.shell.flow import Status
from launchcheck.plan.shell.gpu_counts import count_of_gpus, is_a_count_of_gpus
from launchcheck.plan.shell.hook_limits import ends_the_hook
from launchcheck.plan.shell.sourcing import Sourcing
from launchcheck.plan.shell.state import FUNCTION, VALUE, Key
from launchcheck.plan.shell.syntax import Node, descendants, line_of, text_of

_CONDAS_HOOK = re.compile(r"""eval\s+"?\$\(\s*'?(\S*?(conda|mamba))'?\s+'?shell[. ]""")
_TEST_OF_THE_HOST = re.compile(r"""hostname \| grep -q ['"]?(\^?[\w.-]+\$?)['"]?""")
_EXPRESSIONS = ("binary_expression", "unary_expression", "parenthesized_expression")


class Statements(Sourcing):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._out_of_reach: str | None = None
        self._input: str | None = None  # the here-document of the present command

    @abc.abstractmethod
    def _run(self, node: Node, argv: Sequence[str], has_own_path: bool) -> Status: ...

    def is_meant_to_succeed(self, node: Node) -> bool:
        if node.type == "list":
            return node.children[1].type == "&&" and all(map(self.is_meant_to_succeed, node.named_children))
        name = node.child_by_field_name("name") if node.type == "command" else None
        is_a_step = name and re.fullmatch(r"cd|pushd|source|\.|conda|mamba|micromamba|module|mkdir", text_of(name))
        return bool(is_a_step) or node.type in ("declaration_command", "variable_assignment")

    def _simple(self, node: Node) -> Status:
        self._note_limits_of_reading(node)
        self._line = line_of(node)
        match node.type:
            case "command":
                return self._command(node, [])
            case "redirected_statement":
                return self._redirected(node)
            case "variable_assignment" | "variable_assignments":
                return self._assignments(node)
            case "declaration_command":
                return self.declaration(node)
            case "unset_command":
                return self.unset([word for part in node.named_children for word in self.fields(part)])
            case "test_command":
                has_patterns = node.text.startswith(b"[[")
                with self.within(*["unevaluated"] * bool(re.search(rb"&&|\|\|", node.text))):  # a side may be skipped
                    operands = list(self._operands(node.children[1:-1], has_patterns))
                return holds(operands, has_patterns, self._look_at)
            case "file_redirect":
                return None
        return self._unknown_statement(node)

    def _pipeline(self, node: Node) -> Status:
        context, text = self.state.context, " ".join(text_of(node).split())
        if is_a_count_of_gpus(text):
            number = count_of_gpus(text, context, self.state.env)
            if number is not None and context.in_batch_script:
                self.assumptions.append("the job's hosts show only the GPUs that it asks for")
            self.print(None if number is None else f"{number}\n")
            return None
        wanted = _TEST_OF_THE_HOST.fullmatch(text)
        if wanted and context.may_assume and not context.in_batch_script:
            self.assumptions.append(f"the job runs on {context.node.host}")
            return bool(re.search(wanted[1], context.node.host))
        outer = self._writer_in_the_pipe
        status = super()._pipeline(node)
        self._writer_in_the_pipe = outer
        return status

    def _note_limits_of_reading(self, node: Node) -> None:
        """Notes where the parser has lost its way, and where the hook stops working."""
        if self._misread and line_of(node) >= self._misread[0]:
            self._misread_before = self._misread_before or self._misread[1]
        if node.type != "redirected_statement" and ends_the_hook(os.fsdecode(node.text[:1000]), self._function_text):
            self._out_of_reach = self._out_of_reach or f"the hook gives way to {self._place(node)}"

    def _function_text(self, name: str) -> str:
        function = self.state.get((FUNCTION, name))
        return text_of(function.body) if function else ""

    def _assignments(self, node: Node) -> Status:
        for part in [node] if node.type == "variable_assignment" else node.named_children:
            self.assignment(part)
        return None if b"$(" in node.text or b"`" in node.text else True

    def _unknown_statement(self, node: Node) -> Status:
        """Any command inside it may run, or not."""
        self._not_followed(node)
        for inner in (each for each in descendants(node) if each.type == "command"):
            self.one_of(lambda inner=inner: self._command(inner, []), lambda: None)  # type: ignore[misc]
        return None

    def _operands(self, nodes: Sequence[Node], has_patterns: bool) -> Iterator[str]:
        for before, node in zip([None, *nodes], nodes, strict=False):
            if node.type in _EXPRESSIONS:
                yield from self._operands(node.children, has_patterns)
            elif not node.is_named or node.type == "test_operator":
                yield text_of(node)
            elif not has_patterns:
                yield from self.fields(node)
            else:
                yield self.pattern(node) if before and before.type in ("=", "==", "!=") else self.value(node)

    def _redirected(self, node: Node) -> Status:
        body, words, following, text = node.child_by_field_name("body"), [], [], None
        redirects = [each for each in node.named_children if each != body]
        for redirect in redirects:  # the grammar puts what follows a here-document's name inside it
            inner = redirect.named_children
            if redirect.type == "heredoc_redirect":
                text = self._heredoc(inner)
                redirects += [each for each in inner if each.type == "file_redirect"]
                following += [each for each in inner if each.type in ("pipeline", "list", "command")]
                words += redirect.children_by_field_name("argument")
            elif redirect.type == "herestring_redirect":
                self.value(inner[-1])
            elif targets := redirect.children_by_field_name("destination"):
                words += targets[1:]
                self._redirect_to(node, redirect, targets[0])
        status = self._redirected_body(body, words, redirects, text)
        for each in following:
            self.one_of(lambda each=each: self.statement(each), lambda: None)  # type: ignore[misc]
        return None if following else status

    def _redirect_to(self, node: Node, redirect: Node, target: Node) -> None:
        outlasts_its_line = node.text.startswith(b"exec ") and target.text.startswith(b"<(")
        with self.within(*["background"] * outlasts_its_line):
            name = self.value(target)
        writes = any(each.type in (">", ">>", "&>", "&>>", ">|") for each in redirect.children)
        writes |= any(each.type == ">&" for each in redirect.children) and not re.fullmatch("[0-9]*-?", name)
        if not writes and names_a_pipe([name], self._light_context()):  # it waits for the process at the other end
            self._leave_out(node)
        if writes and not (name.startswith("/dev/") or is_a_log(name)):
            self._note_writer(node)
        if writes and target.type != "process_substitution" and not self._write(name):
            self._leave_out(node)

    def _redirected_body(
        self, body: Node | None, words: Sequence[Node], redirects: Sequence[Node], text: str | None
    ) -> Status:
        """`words` are the arguments that follow a redirection, and `text` is the here-document."""
        if body is None:
            self._input = None
            return True
        outer = self.output
        if any(re.match(rb"(1|&)?>", each.text) for each in redirects):
            self.output = None
        self._input = text
        try:
            return self._command(body, words) if body.type == "command" else self.statement(body)
        finally:
            self._input, self.output = None, outer

    def _heredoc(self, parts: Sequence[Node]) -> str:
        start, body = (next((each for each in parts if each.type == kind), None) for kind in ("heredoc_start", "heredoc_body"))  # fmt: skip
        text = text_of(body) if body else ""
        if start is None or re.search(r"""["'\\]""", text_of(start)):
            return text
        with self.within("here-document"):
            return self.in_quotes(text if "$(" in text else text.replace('"', '\\"'))

    def _command(self, node: Node, more_words: Sequence[Node]) -> Status:
        parts = [each for each in node.named_children if "redirect" not in each.type]
        assignments = [each for each in parts if each.type == "variable_assignment"]
        if any(each.type == "file_redirect" for each in node.children):
            self._leave_out(node)
            self.print(None)  # what it prints may go elsewhere
        words = [each for each in (*parts, *more_words) if each.type not in ("variable_assignment", "subshell")]
        if hook := _CONDAS_HOOK.match(text_of(node)):
            root = environments.conda_root_of(self._which(self.in_quotes(hook[1])) or "", self.state)
            self._conda_roots += filter(None, [root])
            return True
        argv = [word for each in words for word in self.fields(each)]
        return self._with_assignments(node, assignments, argv)

    def _with_assignments(self, node: Node, assignments: Sequence[Node], argv: Sequence[str]) -> Status:
        """The assignments in front of a command hold for that command alone."""
        hidden: dict[Key, object] = {}
        for each in assignments:
            if argv:
                self.hide(hidden, text_of(each.child_by_field_name("name")))
            self.assignment(each, exports=bool(argv))
        try:
            for inner in (each for each in node.named_children if each.type == "subshell"):  # time ( … )
                return self.statement(inner)
            return self._run(node, argv, (VALUE, "PATH") in hidden) if argv else True
        finally:
            self.restore(hidden)
