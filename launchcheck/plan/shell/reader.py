"""Goes through a script's commands, and notes its launches and what comes before them."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from launchcheck.model.plan import UNKNOWN, ScriptLaunch
from launchcheck.plan.context import Context
from launchcheck.plan.interpreter import is_python
from launchcheck.plan.launchers.table import recognise
from launchcheck.plan.refusals import Refused
from launchcheck.plan.scripts import Script, as_script
from launchcheck.plan.shell import environments
from launchcheck.plan.shell.commands import Likeness, is_a_tool, likeness, may_run_a_program, names_a_launch, only_looks
from launchcheck.plan.shell.conditions import holds
from launchcheck.plan.shell.flow import Jump, Status
from launchcheck.plan.shell.hook_limits import ends_the_hook
from launchcheck.plan.shell.options import flags_are_harmless, shopt_is_harmless
from launchcheck.plan.shell.sourcing import Sourcing
from launchcheck.plan.shell.state import ARGUMENTS, FUNCTION, VALUE, Key
from launchcheck.plan.shell.syntax import Node, descendants, line_of, text_of
from launchcheck.plan.wrappers import unwrap

_LOADS_A_MODULE = re.compile(r"(module|ml|workon|deactivate)( |$)|(conda|mamba|micromamba|pyenv) (de)?activate|spack (load|env)")  # fmt: skip
_CONDAS_HOOK = re.compile(r"""eval\s+"?\$\(\s*'?(\S*?(conda|mamba))'?\s+'?shell[. ]""")
_MAKE_THEIR_OPERANDS = ("mkdir", "touch", "tee")
_EXPRESSIONS = ("binary_expression", "unary_expression", "parenthesized_expression")


@dataclass(frozen=True)
class Planned:
    """The command that looks most like the job."""

    likeness: Likeness
    argv: tuple[str, ...]
    site: tuple[str, int]
    context: Context  # as that line finds it
    limits: tuple[str, ...]
    in_background: bool
    misread: str | None  # where the parser lost its way before it


class Reader(Sourcing):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.planned: Planned | None = None
        self.launches: dict[tuple[str, int], tuple[Likeness, ScriptLaunch]] = {}  # by script and position
        self.nested_by_path: list[str] = []  # bash scripts that it runs by their paths
        self.hidden_launches: list[str] = []  # where another command starts one
        self.traps_exit = self.may_run_a_program = False
        self._out_of_reach: str | None = None
        self._input: str | None = None  # the here-document of the present command

    def shell(self, script: Script) -> Status:
        """A new shell runs it."""
        self.state.put(ARGUMENTS, script.arguments)
        if script.login:
            self._lose_environment("the login files of bash -l")
        if not flags_are_harmless(script.options):
            self._lose_track(f"the shell's {' '.join(script.options)}")
        outer = self._out_of_reach
        self._out_of_reach = outer or (None if script.reads_bash_env else "no plain bash runs that script")
        try:
            start = self.state.get((VALUE, "BASH_ENV")) if script.is_bash else None
            if start and re.search("[$`]", start):
                self._not_followed(None)
            elif start:
                self._source([start], None)
            return self._text(script.name, script.text, script.arguments[0])
        finally:
            self._out_of_reach = outer

    def is_meant_to_succeed(self, node: Node) -> bool:
        if node.type == "list":
            return node.children[1].type == "&&" and all(map(self.is_meant_to_succeed, node.named_children))
        name = node.child_by_field_name("name") if node.type == "command" else None
        is_a_step = name and re.fullmatch(r"cd|pushd|source|\.|conda|mamba|micromamba|module|mkdir", text_of(name))
        return bool(is_a_step) or node.type in ("declaration_command", "variable_assignment")

    def _simple(self, node: Node) -> Status:
        if self._misread and line_of(node) >= self._misread[0]:
            self._misread_before = self._misread_before or self._misread[1]
        if node.type != "redirected_statement" and ends_the_hook(os.fsdecode(node.text[:1000])):
            self._out_of_reach = self._out_of_reach or f"the hook gives way to {self._place(node)}"
        match node.type:
            case "command":
                return self._command(node, [])
            case "redirected_statement":
                return self._redirected(node)
            case "variable_assignment" | "variable_assignments":
                for part in [node] if node.type == "variable_assignment" else node.named_children:
                    self.assignment(part)
                return None if b"$(" in node.text or b"`" in node.text else True
            case "declaration_command":
                return self.declaration(node)
            case "unset_command":
                return self.unset([word for part in node.named_children for word in self.fields(part)])
            case "test_command":
                has_patterns = node.text.startswith(b"[[")
                return holds(list(self._operands(node.children[1:-1], has_patterns)), has_patterns, self._visible_path)
            case "file_redirect":
                return None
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
                name, words = self.value(targets[0]), words + targets[1:]
                is_a_file = any(each.type in (">", ">>", "&>", "&>>", ">|") for each in redirect.children)
                if is_a_file and targets[0].type != "process_substitution" and not self._write(name):
                    self._leave_out(node)
        outer = self.output
        if any(re.match(rb"(1|&)?>", each.text) for each in redirects):
            self.output = None
        self._input = text
        try:
            is_command = body is not None and body.type == "command"
            status = True if body is None else self._command(body, words) if is_command else self.statement(body)
        finally:
            self._input, self.output = None, outer
        for each in following:
            self.one_of(lambda each=each: self.statement(each), lambda: None)  # type: ignore[misc]
        return None if following else status

    def _heredoc(self, parts: Sequence[Node]) -> str:
        start, body = (next((each for each in parts if each.type == kind), None) for kind in ("heredoc_start", "heredoc_body"))  # fmt: skip
        text = text_of(body) if body else ""
        if start is None or re.search(r"""["'\\]""", text_of(start)):
            return text
        return self.in_quotes(text if "$(" in text else text.replace('"', '\\"'))

    def _command(self, node: Node, more_words: Sequence[Node]) -> Status:
        parts = [each for each in node.named_children if "redirect" not in each.type]
        assignments = [each for each in parts if each.type == "variable_assignment"]
        if any(each.type == "file_redirect" for each in node.children):
            self._leave_out(node)
        words = [each for each in (*parts, *more_words) if each.type not in ("variable_assignment", "subshell")]
        if hook := _CONDAS_HOOK.match(text_of(node)):
            self._conda_roots += filter(None, [environments.conda_root_of(self._which(self.in_quotes(hook[1])) or "")])
            return True
        argv = [word for each in words for word in self.fields(each)]
        hidden: dict[Key, object] = {}
        for each in assignments:
            if argv:
                self.hide(hidden, text_of(each.child_by_field_name("name")))
            self.assignment(each, exports=bool(argv))
        try:
            for inner in (each for each in parts if each.type == "subshell"):  # time ( … )
                return self.statement(inner)
            return self._run(node, argv, (VALUE, "PATH") in hidden) if argv else True
        finally:
            self.restore(hidden)

    def _run(self, node: Node, argv: Sequence[str], has_own_path: bool) -> Status:
        name, words = argv[0], argv[1:]
        if function := self.state.get((FUNCTION, name)):
            return self._call(node, function, words)
        if name in ("command", "builtin", "time") and words and not words[0].startswith("-"):
            return self._run(node, words, has_own_path) if name == "time" else self._plain(node, words, has_own_path)
        return self._plain(node, argv, has_own_path)

    def _plain(self, node: Node, argv: Sequence[str], has_own_path: bool) -> Status:
        name, words = argv[0], argv[1:]
        match name:
            case "true" | ":" | "false":
                return name != "false"
            case "exit" | "return" | "break" | "continue":
                return self.jump(name, words)
            case "test" | "[":
                return holds(words[:-1] if name == "[" else words, False, self._visible_path)
            case "set":
                if not flags_are_harmless(words):
                    self._not_followed(node)
                return self.set_options(words)
            case "shift":
                return self.shift(words)
            case "let":
                return self.let(words)
            case "unset":
                return self.unset(words)
            case "read" | "mapfile" | "readarray" | "getopts":
                return self.read(name, words, self._input)
            case "printf" if "-v" in words[:1]:
                return self.read(name, words[1:2], None)
            case "cd" | "pushd" | "popd":
                folder = self.change_folder(name, words)
                if os.path.isdir(folder) or self._is_written(folder):
                    return True
                self._left_out = self._left_out or f"the folder of {self._place(node)} is not there yet"
                return None
            case "source" | "." if words:
                return self._source(words, node)
            case "eval":
                return self._evaluate(node, " ".join(words))
            case "export" | "declare" | "local" | "alias" | "enable" | "coproc":
                self._not_followed(node)
                return None
            case "shopt" if not shopt_is_harmless(words):
                self._not_followed(node)
            case "conda" | "mamba" | "micromamba" if list(words[:1]) == ["activate"]:
                return self._activate_conda(node, words[-1] if words[1:] else "base")
            case "ulimit" if re.fullmatch(r"-[SH]*[a-z] ([0-9]+|unlimited)", " ".join(words)):
                self.limits = [*self.limits[-15:], " ".join(words)]
            case "trap":
                self.looks_at_status |= "ERR" in words[1:]
                self.may_run_a_program |= names_a_launch(" ".join(words).split())
                self.traps_exit |= not {"EXIT", "0"}.isdisjoint(words[1:])
            case "exec" if words:
                self._external(node, argv, has_own_path)
                raise Jump("exit")
            case "command" | "which" | "type" if len(words) == 1 + (name != "which"):
                self.print(self._which(words[-1]) if words[0] in ("-v", "-P", words[-1]) else None)
                return None
            case "exec" | "command":
                return None
        if _LOADS_A_MODULE.match(" ".join(argv[:2])):
            self._lose_environment(self._place(node))
            return None
        return self._external(node, argv, has_own_path)

    def _external(self, node: Node, argv: Sequence[str], has_own_path: bool) -> Status:
        context, inner = self._light_context(), argv
        while wrapper := unwrap(inner, context):
            inner, context = inner[wrapper.command_at :], wrapper.context
        name = os.path.basename(inner[0])
        self.print(self.printed_by(name, inner[1:]))
        if only_looks(inner):
            return None
        operands = [word for word in inner[1:] if not word.startswith("-")]
        if name in _MAKE_THEIR_OPERANDS and all(list(map(self._write, operands))):
            return None
        script = self._nested_script(inner, context)
        if script and list(argv[: len(argv) - len(inner)]) in ([], ["exec"], ["nohup"]):
            return self._nested(script, inner[0])
        found = Likeness.GPU_PROGRAM if script else likeness(inner, context)
        self.may_run_a_program |= may_run_a_program(inner, context)
        if found:
            self._launch(node, argv, found, has_own_path)
        elif not is_python(name) and names_a_launch(inner[1:]):
            self.strangers.append(self._place(node))
            self.hidden_launches.append(self._place(node))
        elif not (name.startswith("-") or is_a_tool(name) or is_python(name) or recognise(inner, context)):
            self.strangers.append(self._place(node))
        if not found and self.planned and self.planned.likeness == Likeness.PYTHON:
            # A plain Python line need not be what the script is for, if other work follows it.
            launch = self.launches[self.planned.site][1]
            self.launches[self.planned.site] = (Likeness.PYTHON, replace(launch, handled=True))
        self._leave_out(node)
        for word in operands[:64]:  # it may be there to make them
            if not os.path.lexists(context.path(word)):
                self._write(word)
            elif name in ("cp", "mv", "ln", "rsync"):
                self._write(os.path.join(operands[-1], os.path.basename(word)))
        return None

    def _nested_script(self, argv: Sequence[str], context: Context) -> Script | None:
        with contextlib.suppress(Refused):
            script = as_script(argv, context) if self.may_call else None
            return script if script and script.was_read and not script.text.lstrip().startswith(UNKNOWN) else None
        return None

    def _nested(self, script: Script, word: str) -> Status:
        def run() -> Status:
            self.state.keep_only_the_environment()
            return self.shell(script)

        outer, self.locals = self.locals, []
        remote = self._out_of_reach
        if script.name == os.path.basename(word) and "/" in word and script.reads_bash_env:
            self.nested_by_path.append(script.name)
        elif word != "bash":
            self._out_of_reach = remote or "its script is not run by the name bash"
        status = self.subshell(run)
        self.locals, self._out_of_reach = outer, remote
        return status

    def _launch(self, node: Node, argv: Sequence[str], found: Likeness, has_own_path: bool) -> None:
        word = argv[1] if argv[0] == "exec" else argv[0]
        is_known = UNKNOWN not in word
        by_path = "it is named by its path" if "/" in word and is_known else None
        site = (self._name, node.start_byte + self._line_shift)
        # A Python line whose errors are thrown away is one that may fail.
        may_fail = (
            found == Likeness.PYTHON
            and re.search(rb"(2|&)> ?/dev/null", node.parent.text[-200:])
            and node.parent.type == "redirected_statement"
        )
        sets_options = any(re.fullmatch("(.*/bin/)?launchcheck", each) for each in argv) or self.state.sets_any(
            "LAUNCHCHECK_"
        )
        launch = ScriptLaunch(
            self._name,
            line_of(node) + self._line_shift,
            word,
            self._out_of_reach or by_path or ("it has a PATH of its own" if has_own_path else None),
            handled=sets_options or bool(may_fail) or not {"tested", "background"}.isdisjoint(self.around),
            conditional=self.is_conditional,
            repeated=site in self.launches or "loop" in self.around,
            piped="pipe" in self.around,
        )
        first = self.launches.get(site, (found, launch))[1]
        self.launches[site] = (found, replace(first, repeated=launch.repeated, handled=first.handled or launch.handled))
        best = self.planned.likeness if self.planned else Likeness.NONE
        if found > best:
            context = replace(
                self._light_context(),
                env=self.state.env,
                left_out=self._left_out,
                unknown_env=self._unknown_env,
                written=frozenset(self._written),
            )
            in_background = "background" in self.around
            self.planned = Planned(found, tuple(argv), site, context, tuple(self.limits), in_background, self._misread_before)  # fmt: skip
